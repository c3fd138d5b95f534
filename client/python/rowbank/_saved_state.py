"""The state and the step of a table's optimizer, as a framework's checkpoint holds them."""

from __future__ import annotations

import contextlib
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowbank import _saved_rows
from rowbank._arrays import Floats
from rowbank._bank import SparseVariable, Table
from rowbank._builder import Builder, Portion, Temporary
from rowbank._contents import Contents
from rowbank._entries import PatternValues
from rowbank._errors import InvalidArgumentError, PermissionDeniedError
from rowbank._keys import as_names, as_texts
from rowbank._placement import Placement
from rowbank._saved_rows import Arrays, as_bytes, from_bytes
from rowbank._scan import read_batches
from rowbank._spec import Optimizer, TableInfo, encode_optimizer, keep_same_state, state_widths

_HEADER = np.dtype([("step", "<i8"), ("pushes", "<u4"), ("time", "<u4")])
_BACKUP_FILES = ("backup.json", "table-0000.rows")


@dataclass
class SavedState:
    """Has the state in `arrays`, or else says in `extras` where it is.

    Attributes:
        arrays: The parts of the state by name. A bounded table's have a row for every id.
        extras: What the frameworks' optimizers have no place for. See docs/internals/formats.md.
    """

    step: int
    arrays: dict[str, Floats] = field(default_factory=dict)
    extras: Arrays = field(default_factory=dict)

    @property
    def description(self) -> dict[str, Any]:
        described: dict[str, Any] = (
            from_bytes(self.extras["description"]) if "description" in self.extras else {}
        )
        return described


def save(placement: Placement) -> SavedState:
    table = placement.table
    table.bank.flush()
    info = table.describe()
    if not state_widths(info.optimizer, table.dim) and not _needs_headers(info):
        return SavedState(info.step)
    if not _saved_rows.is_inline(table):
        reference = _saved_rows.snapshot_of(placement, reuse=True)
        return SavedState(
            info.step, extras={"description": _saved_rows.describe(placement, reference)}
        )
    return table._at_one_moment(lambda kept: as_arrays(placement, kept))


def as_arrays(placement: Placement, table: Table) -> SavedState:
    """Reads the state from `table`, which is the layer's own or a snapshot of it."""
    info = table.describe()
    widths, needs_headers = state_widths(info.optimizer, table.dim), _needs_headers(info)
    if not widths and not needs_headers:
        return SavedState(info.step)
    if isinstance(table, SparseVariable):
        with tempfile.TemporaryDirectory() as directory:
            table.bank.backup(directory, snapshot=table.snapshot, tables=table.name)
            files = {name: np.fromfile(Path(directory, name), np.uint8) for name in _BACKUP_FILES}
        return SavedState(
            info.step,
            extras=files | {"description": _saved_rows.describe(placement, {"name": table.name})},
        )

    layout = _layout(table, info.optimizer)
    batches = list(read_batches(table._handle(), layout.itemsize // 4, as_stored=True))
    names: NDArray[Any] = np.concatenate(
        [np.empty(0, np.int64 if table.keys == "integer" else object), *(one for one, _ in batches)]
    )
    rows = np.concatenate(
        [np.empty(0, layout), *(one.reshape(-1).view(layout) for _, one in batches)]
    )
    del batches
    order = np.argsort(names)
    saved = SavedState(info.step)
    for name, width in widths.items():
        if table.rows is None:
            saved.arrays[name] = rows[name][order]
        else:
            saved.arrays[name] = np.full(
                (table.rows, width), _initial(info.optimizer, name), np.float32
            )
            saved.arrays[name][names] = rows[name]
    if table.keys == "string":
        saved.extras["keys"] = as_bytes(names[order].tolist())
    elif table.rows is None or needs_headers:
        saved.extras["ids"] = names[order]
    if needs_headers:
        saved.extras |= {"headers": rows["header"][order], "writes": rows["writes"][order]}
    return saved


class WithState(Contents):
    """A table's present values under `rule`, with a saved state or else with a fresh one."""

    def __init__(self, rule: Optimizer, saved: SavedState | None = None) -> None:
        self._rule = rule
        self._saved = saved or SavedState(0)
        self._source: Table | None = None

    @contextlib.contextmanager
    def prepared(self, current: Table) -> Iterator[Contents]:
        saved, bank = self._saved, current.bank
        description = (
            _saved_rows.read_description(current, saved.extras["description"])
            if "description" in saved.extras
            else {}
        )
        if "snapshot" in description:
            self._source = _saved_rows.open_snapshot(current, description)
        elif _BACKUP_FILES[0] in saved.extras:
            temporary = Temporary(bank, current.name)
            with tempfile.TemporaryDirectory() as directory:
                for name in _BACKUP_FILES:
                    saved.extras[name].tofile(Path(directory, name))
                names = [(description["name"], temporary.name, True)]
                self._source = bank._restore(directory.encode(), True, names)[temporary.name]
            temporary.holds(self._source)
        self._check(current)
        yield self

    def spec_changes(self, current: Table, keep_state: bool) -> dict[str, Any]:
        return {"optimizer": encode_optimizer(self._rule)}

    def fill(self, builder: Builder, current: Table, keep_state: bool) -> int:
        if isinstance(current, SparseVariable):
            builder.copy(self._source or current, Portion.WHOLE)
            builder.table.assign(PatternValues(current.values()))
            return self._saved.step
        builder.copy(current, Portion.VALUES)
        if self._source is not None:
            builder.copy(self._source, Portion.STATE)
        elif self._saved.arrays or "headers" in self._saved.extras:
            self._load_arrays(builder)
        return self._saved.step

    def _check(self, table: Table) -> None:
        saved, source, widths = self._saved, self._source, state_widths(self._rule, table.dim)
        if source is not None:
            fits = keep_same_state(source.optimizer, self._rule)
            fits = fits and source._fields["nnz"] == table._fields["nnz"]
            found = f"that of {source.optimizer}"
        else:
            is_empty = not (saved.step or saved.arrays)
            count = table.rows if table.rows or is_empty else len(self._names(table))
            shapes = {name: array.shape for name, array in saved.arrays.items()}
            fits = is_empty or shapes == {name: (count, width) for name, width in widths.items()}
            found = str(shapes or "empty")
        if not fits:
            raise InvalidArgumentError(
                f"table {table.name!r} learns by {self._rule}, but the optimizer's saved state for "
                f"it is {found}. Load the state of an optimizer of the same kind, or none"
            )

    def _names(self, table: Table) -> NDArray[Any]:
        extras = self._saved.extras
        if "keys" in extras:
            return as_texts(from_bytes(extras["keys"]))
        if "ids" in extras:
            return extras["ids"]
        changed = [
            (array != _initial(self._rule, name)).any(axis=1)
            for name, array in self._saved.arrays.items()
        ]
        ids = np.flatnonzero(np.any(changed, axis=0))
        return np.compress(ids != table.padding_id, ids)

    def _load_arrays(self, builder: Builder) -> None:
        table, saved = builder.table, self._saved
        names = self._names(table)
        rows = np.zeros(len(names), _layout(table, self._rule))
        for name, array in saved.arrays.items():
            rows[name] = array if table.rows is None else array[names]
        if "headers" in saved.extras:
            rows["header"] = saved.extras["headers"]
            if saved.extras["writes"].shape == rows["writes"].shape:
                rows["writes"] = saved.extras["writes"]
        else:
            rows["header"] = saved.step, 0, int(time.time())
        builder.load_state(as_names(table.keys, names), rows.view(np.uint8))


def start_training(
    placement: Placement,
    rule: Optimizer | None,
    saved: SavedState | None,
    goes_on: bool,
    *,
    all_ranks_will: bool = False,
) -> None:
    """Gives a table the rule and the state with which it is about to be stepped.

    Args:
        rule: None keeps the table's own.
        saved: A state that has been loaded.
        goes_on: Without one, whether to keep the table's state rather than start afresh.
    """
    table = placement.table
    info = table.describe()
    wanted = rule or info.optimizer
    if _needs_rebuilding(placement, info.step, wanted, saved, goes_on):
        placement.replace_state(WithState(wanted, saved), all_ranks_will=all_ranks_will)
    elif rule is not None and not placement.keeps_state and rule != info.optimizer:
        # It is for show, as each push has its settings.
        with contextlib.suppress(PermissionDeniedError):
            table.alter(lr=rule.lr, weight_decay=vars(rule)["weight_decay"])
    placement.start_training()


def _needs_rebuilding(
    placement: Placement, step: int, wanted: Optimizer, saved: SavedState | None, goes_on: bool
) -> bool:
    present = placement.table.optimizer
    if not keep_same_state(present, wanted):
        return True
    if saved is not None:
        origin = saved.description.get("origin")
        if origin is not None:
            return bool(origin != placement.state_origin)
        return bool(saved.arrays or saved.extras or saved.step != step or state_widths(wanted, 1))
    if goes_on:
        return False
    accumulators = (getattr(one, "initial_accumulator_value", 0) for one in (present, wanted))
    return len(set(accumulators)) > 1 or bool(step and state_widths(wanted, 1))


def _needs_headers(info: TableInfo) -> bool:
    return bool(info.dtype != "float32" or info.expire_after_steps or info.expire_after_seconds)


def _initial(rule: Optimizer, part: str) -> np.float32:
    return np.float32(getattr(rule, "initial_accumulator_value", 0) if part != "linear" else 0)


def _layout(table: Table, rule: Optimizer) -> np.dtype[Any]:
    """Returns the fields of a stored row, as docs/internals/formats.md has them."""
    is_half = table.dtype != "float32"
    values = ("values", "<u4", ((table.dim + 1) // 2 if is_half else table.dim,))
    state = [(name, "<f4", (width,)) for name, width in state_widths(rule, table.dim).items()]
    return np.dtype([("header", _HEADER), values, *state, ("writes", "<u4", (int(is_half),))])
