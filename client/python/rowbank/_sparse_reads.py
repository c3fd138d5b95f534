"""Reads a sparse variable's pattern and values, in the forms of NumPy and SciPy."""

from __future__ import annotations

import functools
import importlib
from typing import Any, Literal

import numpy as np

from rowbank._arrays import ArrayLike, Floats, Ids, as_ids, empty
from rowbank._csr import CsrPattern
from rowbank._errors import Checking, InvalidArgumentError, OutOfRangeError
from rowbank._extension import native
from rowbank._handle import Handle
from rowbank._table_reads import TableReads


class SparseReads(TableReads):
    """The part of a SparseVariable that a dense table lacks."""

    @property
    def shape(self) -> tuple[int, int]:
        return self._fields["rows"], self.dim

    @property
    def nnz(self) -> int:
        """The entries of the pattern, whatever their values."""
        return int(self._fields["nnz"])

    @property
    def indptr(self) -> Ids:
        """Row i has the entries [indptr[i], indptr[i + 1]) of CSR order."""
        return self._pattern.indptr

    @property
    def indices(self) -> Ids:
        """The column of each entry, in CSR order."""
        return self._pattern.indices

    @property
    def row_indices(self) -> Ids:
        """The row of each entry, in CSR order."""
        return self._pattern.row_indices

    def positions(self, rows: ArrayLike) -> Ids:
        """Where in CSR order the entries of `rows` lie, one row after another."""
        ids = self._as_rows(rows)
        outside = ids[(ids < 0) | (ids >= self.shape[0])]
        if outside.size:
            raise OutOfRangeError(
                f"table {self.name!r}: id {outside[0]} is out of range [0, {self.shape[0]})"
            )
        return self._pattern.positions(ids)

    def values(self, rows: ArrayLike | None = None) -> Floats:
        """The value of each entry in CSR order, or of those of `rows`, one row after another."""
        if rows is not None:
            return native.sparse_rows(self._handle(), self._as_rows(rows))[2]
        values = empty(self.nnz)
        native.sparse_values(self._handle(), values)
        return values

    def to_coo(self, rows: ArrayLike | None = None) -> tuple[Ids, Ids, Floats]:
        """The (rows, columns, values) of every entry, or of those of `rows`."""
        if rows is None:
            return (
                self.row_indices.copy(),
                self._pattern.columns.astype(np.int64),
                self._values_at_one_moment(),
            )
        ids = self._as_rows(rows)
        starts, columns, values = native.sparse_rows(self._handle(), ids)
        return np.repeat(ids, np.diff(starts)), columns.astype(np.int64), values

    def to_scipy(self, format: Literal["csr", "coo"] = "csr", rows: ArrayLike | None = None) -> Any:
        """Converts to a SciPy `csr_array` or `coo_array`, and keeps the stored zeros.

        With `rows` the result has one row for each of them, as `matrix[rows]` would.
        """
        if format not in ("csr", "coo"):
            raise InvalidArgumentError(f'format must be "csr" or "coo", not {format!r}')
        sparse = importlib.import_module("scipy.sparse")
        if rows is not None:
            ids = self._as_rows(rows)
            starts, columns, values = native.sparse_rows(self._handle(), ids)
            selected = sparse.csr_array((values, columns, starts), (len(ids), self.dim))
            return selected.asformat(format)
        if format == "coo":
            *coordinates, values = self.to_coo()
            return sparse.coo_array((values, tuple(coordinates)), self.shape)
        arrays = (self._values_at_one_moment(), self._pattern.columns.copy(), self.indptr.copy())
        return sparse.csr_array(arrays, self.shape)

    def to_dense(self) -> Floats:
        """The whole matrix, with zeros outside the pattern."""
        dense = np.zeros(self.shape, np.float32)
        dense[self.row_indices, self._pattern.columns] = self._values_at_one_moment()
        return dense

    def _become(self, present: Handle) -> None:
        super()._become(present)
        self.__dict__.pop("_pattern", None)  # It may have been pruned.

    @functools.cached_property
    def _pattern(self) -> CsrPattern:
        return CsrPattern(self._handle(), self.shape[0])

    def _as_rows(self, rows: ArrayLike) -> Ids:
        with Checking(self.name):
            return as_ids(rows, "rows").reshape(-1)

    def _values_at_one_moment(self) -> Floats:
        return self._at_one_moment(SparseReads.values)
