"""A sparse variable's pattern, as the arrays of the CSR format."""

import functools

import numpy as np

from rowbank._arrays import Ids
from rowbank._extension import native


class CsrPattern:
    """Fetches the pattern once. It holds nothing for empty rows until `indptr` is asked for."""

    def __init__(self, handle: native.Table, row_count: int) -> None:
        self._row_count = row_count
        # The rows that have entries, where each starts, and every entry's column as an int32.
        self._rows, self._starts, self.columns = native.sparse_pattern(handle)

    @functools.cached_property
    def indptr(self) -> Ids:
        indptr = np.zeros(self._row_count + 1, np.int64)
        indptr[self._rows + 1] = np.diff(self._starts)
        return _read_only(np.cumsum(indptr, out=indptr))

    @functools.cached_property
    def indices(self) -> Ids:
        return _read_only(self.columns.astype(np.int64))

    @functools.cached_property
    def row_indices(self) -> Ids:
        return _read_only(np.repeat(self._rows, np.diff(self._starts)))

    def positions(self, rows: Ids) -> Ids:
        """Returns where in CSR order the entries of `rows` lie, one row after another."""
        first = self._starts[np.searchsorted(self._rows, rows)]
        lengths = self._starts[np.searchsorted(self._rows, rows, "right")] - first
        shifts = np.repeat(first - (np.cumsum(lengths) - lengths), lengths)
        positions: Ids = np.arange(len(shifts)) + shifts
        return positions


def _read_only(array: Ids) -> Ids:
    array.flags.writeable = False
    return array
