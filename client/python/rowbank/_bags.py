"""Pooled lookups, and the backward pass of a lookup."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np

from rowbank._arrays import ArrayLike, Floats, as_floats, as_ids, as_rows, empty
from rowbank._errors import Checking, InvalidArgumentError
from rowbank._keys import Names, as_ids_or_keys, keys_in
from rowbank._slices import IndexedSlices

if TYPE_CHECKING:
    from rowbank import _native
    from rowbank._table import Table

Mode: TypeAlias = Literal["sum", "mean", "sqrtn", "max"]


class Bags:
    """Ids or string keys in groups, each of which is pooled into one row.

    With `offsets`, `ids` is flat and each offset tells where a bag starts; the last bag runs to the
    end. Without them, the last axis of `ids` holds the bags. `weights` has the shape of `ids`.

        sum    sum(w * row)
        mean   sum(w * row) / sum(w)
        sqrtn  sum(w * row) / sqrt(sum(w * w))
        max    the largest value of each column; takes no weights

    The table's padding id is left out of its bag, and an empty bag gives zeros.
    """

    __slots__ = ("_ids", "_mode", "_offsets", "_shape", "_weights")

    def __init__(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        mode: Mode = "sum",
    ) -> None:
        if mode not in get_args(Mode):
            raise InvalidArgumentError(f"mode must be one of {get_args(Mode)}, not {mode!r}")
        self._mode = mode
        self._ids = as_ids_or_keys(ids, "ids")
        if offsets is None:
            if self._ids.ndim < 2:
                raise InvalidArgumentError(
                    f"ids of shape {self._ids.shape} need offsets; without them, each row of "
                    "two-dimensional ids is a bag"
                )
            self._shape = self._ids.shape[:-1]
            self._offsets = np.arange(math.prod(self._shape), dtype=np.int64) * self._ids.shape[-1]
        else:
            self._offsets = as_ids(offsets, "offsets")
            self._shape = self._offsets.shape
            if self._ids.ndim != 1 or self._offsets.ndim != 1:
                raise InvalidArgumentError(
                    "ids and offsets must both be one-dimensional, not of shapes "
                    f"{self._ids.shape} and {self._offsets.shape}"
                )
        self._weights = None if weights is None else as_floats(weights, "weights")
        if self._weights is not None and self._weights.shape != self._ids.shape:
            raise InvalidArgumentError(
                f"weights must have the ids' shape {self._ids.shape}, not {self._weights.shape}"
            )

    def _encoded(self, copy: bool = False) -> _native._Bags:
        if not copy:
            return self._offsets, self._weights, self._mode
        weights = None if self._weights is None else self._weights.copy()
        return self._offsets.copy(), weights, self._mode


class SavedLookup:
    """The result of a lookup with what its backward pass needs, from `Bank.lookup_saved`.

    Its methods send nothing, and use the rows as they were at the lookup.
    """

    __slots__ = ("_ids", "_pooled", "_shape", "table", "values")

    table: Table
    values: Floats
    """What the lookup returns."""

    def __init__(
        self, table: Table, values: Floats, ids: Names, pooled: _native.PooledLookup | None
    ) -> None:
        self.table = table
        self.values = values
        self._shape = values.shape[:-1]
        self._ids = ids
        self._pooled = pooled

    def row_gradients(self, gradient: ArrayLike) -> IndexedSlices:
        """From the gradient of `values`, the gradient of the table: what to push.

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
        """From the gradient of `values`, the gradient of the bags' weights, in the ids' shape."""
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
