"""One lookup: what the step receives of it, and what the host keeps for the push."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

import jax

from rowbank._arrays import Floats, as_floats
from rowbank._bank import Bank, Table
from rowbank._errors import Checking, InvalidArgumentError, InvalidTypeError
from rowbank._keys import Names
from rowbank.jax._features import features_of, inside_transformation, reserve
from rowbank.jax._layout import Layout
from rowbank.jax._rows import Rows


class Stage(enum.Enum):
    """LOOKED_UP moves to PUSHED, directly or through CUT_SHORT."""

    LOOKED_UP = enum.auto()
    CUT_SHORT = enum.auto()  # The Bank has taken the push, and applies the rest at its next flush.
    PUSHED = enum.auto()


class Lookup:
    """The result of `Tables.lookup`. It stays on the host, where it remembers the ids for the push.

    Attributes:
        rows: The `Rows` of each table that was asked for: the argument to differentiate by.
        indices: The request, with `Indices` in place of ids and `BagIndices` in place of `Bags`.
    """

    rows: dict[str, Rows]
    indices: dict[str, Any]

    def __init__(
        self,
        bank: Bank,
        tables: Mapping[str, Table],
        requests: Mapping[str, Any],
        ragged_sizes: Mapping[str, dict[str, int]],
        ragged_size: int | None,
        epoch: tuple[Any, ...],
    ) -> None:
        self._epoch = epoch
        self._stage = Stage.LOOKED_UP
        self._layouts: dict[str, Layout] = {}
        indices = {}
        for name, table in tables.items():
            with Checking(table.name):
                features, structure = features_of(table, requests[name])
                reserve(features, ragged_sizes[name], ragged_size)
                layout = self._layouts[name] = Layout(table, features)
            pairs = zip(features, layout.positions, strict=True)
            indices[name] = structure.unflatten([one.indices(at, name) for one, at in pairs])
        found = bank.lookup([(tables[name], one.names) for name, one in self._layouts.items()])
        rows: dict[str, Any] = {
            name: Rows(self._layouts[name].spread(values), name, table.frozen)  # type: ignore[arg-type]
            for (name, table), values in zip(tables.items(), found, strict=True)
        }
        self.rows, self.indices = jax.device_put((rows, indices))
        # A jitted function would keep these rows as constants, and never see them change.
        if any(isinstance(one.values, jax.core.Tracer) for one in self.rows.values()):
            raise inside_transformation("lookup")
        self._frozen = {name for name, one in rows.items() if one.frozen}

    def __repr__(self) -> str:
        return f"<rowbank.jax.Lookup of {list(self._layouts)}>"

    def _gradients(self, grads: Any) -> dict[str, tuple[Names, Floats]]:
        """Checks the gradient of `rows`, and returns it by id. One that is all zeros is empty."""
        if not isinstance(grads, Mapping) or not grads:
            raise InvalidTypeError(
                "expected the gradient of lookup.rows, which is a dict with the keys "
                f"{list(self._layouts)}, not {'an empty' if grads == {} else 'a'} "
                f"{type(grads).__name__}"
            )
        for name, gradient in grads.items():
            self._check(name, gradient)
        arrays = {name: one.values for name, one in grads.items() if name not in self._frozen}
        gradients, moves = {}, False
        for name, array in jax.device_get(arrays).items():
            layout = self._layouts[name]
            with Checking(name):
                values, is_nonzero = layout.collect(as_floats(array, "the gradient"))
            gradients[name], moves = (layout.names, values), moves or is_nonzero
        return gradients if moves else {}

    def _check(self, name: str, gradient: Any) -> None:
        if name not in self._layouts:
            raise InvalidArgumentError(
                f"there is a gradient for {name!r}, but this lookup has {list(self._layouts)}"
            )
        if not isinstance(gradient, Rows):
            raise InvalidTypeError(
                f"expected the gradient of lookup.rows[{name!r}], which is a Rows, not a "
                f"{type(gradient).__name__}"
            )
        if gradient.table != name:
            raise InvalidArgumentError(f"the gradient for {name!r} is that of {gradient.table!r}")
        if isinstance(gradient.values, jax.core.Tracer):
            raise inside_transformation("push")
