"""A layer's rows: the table that has them, and how they are saved and loaded."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowbank import _saved_rows, _saved_state
from rowbank._arrays import ArrayLike, Floats, as_floats
from rowbank._bank import SparseVariable, Table
from rowbank._contents import Contents, DenseRows, fingerprint_of
from rowbank._errors import (
    Checking,
    FailedPreconditionError,
    InvalidArgumentError,
    LiveRowsWarning,
    PermissionDeniedError,
)
from rowbank._placement import Placement, find
from rowbank._saved_rows import VALUES, Arrays
from rowbank._saved_state import SavedState
from rowbank._spec import TableInfo, check_fits, state_widths
from rowbank.keras import _packing

# What a packed weight calls the arrays of `_saved_rows`: "values", "values.ids", and so on.
_STEM = "values"
_UNKNOWN_STEP = -1
# By a table's name: the last weight that a new layer over it was given, by whom, and that occasion.
_last_given: dict[str, tuple[tuple[str, object], object]] = {}


class Rows:
    """The rows of one layer, or of the layers of a copy that share a table.

    A layer that is made from a config has no table until it is loaded or used.

    Attributes:
        placement: Where the rows are.
        base_rate: For a table with its own rule, the Keras rate at which it learns at its own.
        loaded_state: That rule's state from a checkpoint, which the next step sends to the servers.
        was_loaded: Whether a checkpoint has been loaded since the last step.
    """

    def __init__(
        self,
        placement: Placement,
        initial: Callable[[], Contents] | None = None,
        home: str | None = None,
    ) -> None:
        self.placement = placement
        self.base_rate: float | None = None
        self.loaded_state: SavedState | None = None
        self.was_loaded = False
        self._initial = initial
        self._home = home  # The named table whose place it may take, if it is loaded from a file.
        self._last_load: object = None
        self._lock = threading.Lock()

    @property
    def table(self) -> Table:
        if self._initial is not None:
            with self._lock:
                if self._initial is not None:
                    self.placement.load(self._initial())
                    self._initial = None
        return self.placement.table

    @property
    def info(self) -> TableInfo:
        """The table's spec, which is known before there is a table."""
        return self.placement.table._info

    @property
    def is_made(self) -> bool:
        return self._initial is None

    def made(self) -> Placement:
        _ = self.table
        return self.placement

    def save(self) -> Floats:
        """Returns the matrix of a bounded table within the size limit, or else a packed vector."""
        arrays = _saved_rows.save(self.made())
        self.placement.was_saved = True
        if len(arrays) == 1 and arrays[VALUES].ndim == 2:
            return arrays[VALUES]
        return _packing.pack({_STEM + suffix: one for suffix, one in arrays.items()})

    def load(
        self,
        saved: ArrayLike,
        *,
        occasion: object = None,
        caller: object = None,
        is_file: bool = False,
    ) -> None:
        """Loads what `save` returned, or a matrix.

        A Keras file gives all its layers one `occasion`. Any other load may name its `caller`.
        """
        placement, name = self.placement, self.placement.name
        with Checking(name, write=True):
            array = as_floats(saved, "the weight")
            if array.ndim == 2 and not len(array):
                raise InvalidArgumentError(
                    "this weight holds no rows. Give what get_weights() returned, or a matrix"
                )
        arrays = {VALUES: array}
        if _packing.is_packed(array):
            unpacked = _packing.unpack(name, array)
            arrays = {key.removeprefix(_STEM): one for key, one in unpacked.items()}
            if VALUES not in arrays:
                raise InvalidArgumentError(f"table {name!r}: this is not the weight of a layer")
        home = self._home if occasion else None
        occasion = occasion or self._occasion_of(arrays, caller)
        if self._last_load == (occasion, placement.version):
            return  # Another layer with these very rows has just loaded them.
        placement.meet(occasion, loading=True)
        try:
            _saved_rows.load(placement, arrays)
        except PermissionDeniedError:
            # Such a token can make no copy, but the named table may have these very rows.
            if self.is_made or not self._open_home():
                raise
            _saved_rows.load(placement, arrays)
        self._initial = None
        if home and placement.is_temporary:
            placement.wait_for(home)
        self._home = None
        self._last_load = occasion, placement.version
        self.was_loaded |= is_file

    def write(self, values: ArrayLike) -> None:
        """Sets rows 0, 1, ... as a model does when it is built. It spares earlier training."""
        placement = self.made()
        table = placement.table
        with Checking(table.name, write=True):
            matrix = as_floats(values, "the matrix")
            _saved_rows.check_finite(matrix, "the matrix's numbers")
            too_long = table.rows is not None and len(matrix) > table.rows
            if matrix.ndim != 2 or matrix.shape[1] != table.dim or too_long:
                raise InvalidArgumentError(
                    f"the matrix must have shape ({table.rows or 'any'}, {table.dim}), not "
                    f"{matrix.shape}"
                )
        if isinstance(table, SparseVariable):
            placement.spare_earlier_run()
            placement.change("write to", lambda: self.table.assign(np.arange(len(matrix)), matrix))
            return
        placement.initialize(DenseRows(matrix))
        self.keep_padding_row(matrix)

    def keep_padding_row(self, matrix: Floats) -> None:
        padding = self.info.padding_id
        if padding is not None and 0 <= padding < len(matrix):
            self.placement.set_padding_row(matrix[padding])

    def save_state(self, *, on_servers: bool = True) -> Floats:
        """Packs the state of a table with its own rule, less what is on the servers if so asked."""
        state = self.loaded_state
        if state is None and on_servers:
            state = _saved_state.save(self.made())
        arrays: Arrays = {} if state is None else _packing.state_as_arrays(state)
        if self.base_rate is not None:
            arrays["base_rate"] = np.array(self.base_rate)
        return _packing.pack(arrays | {"rule": self._kind_of_state()})

    def load_state(self, packed: NDArray[Any]) -> None:
        """Passes over the state of another rule, as Keras does with that of another optimizer."""
        arrays = _packing.unpack(self.placement.name, packed)
        fits = np.array_equal(arrays["rule"], self._kind_of_state())
        self.loaded_state = (
            _packing.state_from_arrays(arrays) if fits and "step" in arrays else None
        )
        self.base_rate = float(arrays["base_rate"]) if "base_rate" in arrays else None

    def load_empty_weight(self) -> None:
        """Takes what 0.1.0 left in a tf.train.Checkpoint, which names no table and no step."""
        table, remedy = self.table, "assign the other variables from tf.train.load_variable()"
        if not (table._resumes and table.describe().rows_stored):
            raise FailedPreconditionError(
                f"the checkpoint holds no rows, and cannot tell whether table {table.name!r} has "
                "those that it was saved with. To go on from a table's stored rows, open it with "
                f"resume=True. To load the rest alone, {remedy}"
            )
        self.load_reference([*table._key], _UNKNOWN_STEP, remedy)

    def load_reference(self, key: list[int], step: int, remedy: str) -> None:
        """Takes what 0.1.0 saved in the place of the rows."""
        table = self.table
        reference = {"key": key} | ({} if step == _UNKNOWN_STEP else {"step": step})
        warnings.warn(
            _saved_rows.check_unmoved(table, reference, remedy), LiveRowsWarning, stacklevel=2
        )
        table._earlier_steps = 0

    def _kind_of_state(self) -> NDArray[np.uint8]:
        rule = self.info.optimizer
        return _saved_rows.as_bytes([rule._name, state_widths(rule, self.info.dim)])

    def _occasion_of(self, arrays: Arrays, caller: object) -> object:
        """Layers over one table stay tied if one caller gives them equal weights, one by one."""
        if self.placement.committed:
            return object()
        table, values = self.placement.table, arrays[VALUES]
        key, fingerprint = table.name, fingerprint_of(values)
        if _saved_rows.is_reference(arrays):  # Each layer has taken a snapshot of its own.
            fingerprint = str(
                _saved_rows.read_description(table, values.view(np.uint8)).get("origin")
            )
        if _last_given.get(key, ("",))[0] != (fingerprint, caller):
            _last_given[key] = (fingerprint, caller), object()
        return _last_given[key][1]

    def _open_home(self) -> bool:
        table = self.placement.table
        if self._home is None or (named := find(table.bank, self._home)) is None:
            return False
        check_fits(table._info, named._info, "the table of that name on the servers")
        self.placement.open(named)
        return True
