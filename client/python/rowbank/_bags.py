"""Groups of ids, each of which a lookup pools into one row."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias, get_args

import numpy as np

from rowbank._arrays import ArrayLike, Ids, as_floats, as_ids, is_narrow_jax_array
from rowbank._columns import flattened
from rowbank._errors import InvalidArgumentError
from rowbank._extension import native
from rowbank._keys import as_ids_or_keys

Mode: TypeAlias = Literal["sum", "mean", "sqrtn", "max"]


class Bags:
    """Ids or string keys in groups, each of which is pooled into one row.

    With `offsets`, `ids` is flat and each offset tells where a bag starts; the last bag runs to the
    end. Without them, the last axis of `ids` holds the bags. Those may differ in length, in a list
    of lists or in a column of Arrow, pandas or Polars. `weights` has the shape of `ids`.

        sum    sum(w * row)
        mean   sum(w * row) / sum(w)
        sqrtn  sum(w * row) / sqrt(sum(w * w))
        max    the largest value of each column; takes no weights

    The table's padding id is left out of its bag, and an empty bag gives zeros.
    """

    __slots__ = ("_ids", "_may_be_truncated", "_mode", "_offsets", "_shape", "_weights")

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
        self._may_be_truncated = is_narrow_jax_array(ids)
        if offsets is None and (ragged := flattened(ids, "ids", only_ragged=True)):
            ids, lengths = ragged
            offsets = np.cumsum(lengths) - lengths
            weights = None if weights is None else _ragged_weights(weights, lengths)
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

    def _encoded(self, copy: bool = False) -> native._Bags:
        if not copy:
            return self._offsets, self._weights, self._mode
        weights = None if self._weights is None else self._weights.copy()
        return self._offsets.copy(), weights, self._mode


def _ragged_weights(weights: ArrayLike, lengths: Ids) -> ArrayLike:
    flat = flattened(weights, "weights", only_ragged=False)
    if flat is None or not np.array_equal(flat[1], lengths):
        raise InvalidArgumentError("weights must have a list for each bag, as long as its ids")
    return flat[0]
