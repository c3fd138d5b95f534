"""The backward pass of a lookup."""

from __future__ import annotations

from typing import Any

from rowbank._arrays import ArrayLike, Floats, as_rows, empty
from rowbank._errors import Checking, InvalidArgumentError
from rowbank._extension import native
from rowbank._handle import Handle
from rowbank._keys import Names, keys_in
from rowbank._slices import IndexedSlices


class SavedLookup:
    """The result of a lookup with what its backward pass needs, from `Bank.lookup_saved`.

    Its methods send nothing, and use the rows as they were at the lookup.
    """

    __slots__ = ("_ids", "_pooled", "_shape", "table", "values")

    table: Any
    """The Table that was looked up."""
    values: Floats
    """What the lookup returns."""

    def __init__(
        self, table: Handle, values: Floats, ids: Names, pooled: native.PooledLookup | None
    ) -> None:
        self.table = table
        self.values = values
        self._shape = values.shape[:-1]
        self._ids = ids
        self._pooled = pooled

    def row_gradients(self, gradient: ArrayLike) -> IndexedSlices:
        """Turns the gradient of `values` into the gradient of the table, which can be pushed.

        For bags it names each id once, and not the padding id. For plain ids it is `gradient`
        itself, not a copy, under those ids.
        """
        table = self.table
        rows = self._as_gradient(gradient)
        shape = None if table.rows is None else (table.rows, table.dim)
        if self._pooled is None:
            return IndexedSlices(rows, self._ids, shape)
        ids = self._pooled.ids()
        out = empty(len(ids), table.dim)
        self._pooled.row_gradients(rows, out)
        return IndexedSlices(out, ids, shape)._among(keys_in(self._ids))

    def weight_gradients(self, gradient: ArrayLike) -> Floats:
        """Turns the gradient of `values` into that of the bags' weights, in the ids' shape."""
        if self._pooled is None:
            raise InvalidArgumentError(
                f"table {self.table.name!r}: only a lookup of Bags has weights"
            )
        out = empty(*self._ids.shape)
        self._pooled.weight_gradients(self._as_gradient(gradient), out)
        return out

    def _as_gradient(self, gradient: ArrayLike) -> Floats:
        with Checking(self.table.name):
            return as_rows(gradient, self._shape, self.table.dim, "the gradient")
