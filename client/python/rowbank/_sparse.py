"""A handle to a sparse variable."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from rowbank._arrays import ArrayLike, Floats, Ids, as_ids, empty, is_instance
from rowbank._entries import PatternValues, as_coo
from rowbank._errors import (
    Checking,
    InvalidArgumentError,
    InvalidTypeError,
    OutOfRangeError,
    warn_of_rejected,
)
from rowbank._extension import native
from rowbank._table import Table, together

if TYPE_CHECKING:
    from rowbank import _native


class SparseVariable(Table):
    """A matrix that has values only in a fixed pattern, from `Bank.create_sparse` or `prune`.

    It is a Table of `shape[0]` rows whose `dim` is `shape[1]`, and takes and gives dense rows as
    any table does. Its writes also take `PatternValues`, or COO: a tuple (rows, columns, values),
    a SciPy matrix or a framework's sparse tensor, whose duplicate coordinates are summed.

    Outside the pattern it is always zero. A push ignores a gradient there, and steps every entry
    of each row that it names. The other writes refuse an entry there, and leave alone the entries
    that COO does not name.

    "CSR order" is by row, and within a row by column. The arrays of the pattern are read-only.
    """

    @property
    def shape(self) -> tuple[int, int]:
        return self._fields["rows"], self.dim

    @property
    def nnz(self) -> int:
        """The entries of the pattern, whatever their values."""
        return int(self._fields["nnz"])

    @functools.cached_property
    def indptr(self) -> Ids:
        """Row i has the entries [indptr[i], indptr[i + 1]) of CSR order."""
        rows, starts, _ = self._pattern
        indptr = np.zeros(self.shape[0] + 1, np.int64)
        indptr[rows + 1] = np.diff(starts)
        return _frozen(np.cumsum(indptr, out=indptr))

    @functools.cached_property
    def indices(self) -> Ids:
        """The column of each entry, in CSR order."""
        return _frozen(self._pattern[2].astype(np.int64))

    @functools.cached_property
    def row_indices(self) -> Ids:
        """The row of each entry, in CSR order."""
        rows, starts, _ = self._pattern
        return _frozen(np.repeat(rows, np.diff(starts)))

    def reopen(self) -> None:
        super().reopen()
        for cached in ("_pattern", "indptr", "indices", "row_indices"):  # It may have been pruned.
            self.__dict__.pop(cached, None)

    def positions(self, rows: ArrayLike) -> Ids:
        """Where in CSR order the entries of `rows` lie, one row after another."""
        ids = self._as_rows(rows)
        outside = ids[(ids < 0) | (ids >= self.shape[0])]
        if outside.size:
            raise OutOfRangeError(
                f"table {self.name!r}: id {outside[0]} is out of range [0, {self.shape[0]})"
            )
        present, starts, _ = self._pattern
        first = starts[np.searchsorted(present, ids)]
        lengths = starts[np.searchsorted(present, ids, "right")] - first
        shifts = np.repeat(first - (np.cumsum(lengths) - lengths), lengths)
        positions: Ids = np.arange(len(shifts)) + shifts
        return positions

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
            return self.row_indices.copy(), self._pattern[2].astype(np.int64), self.values()
        ids = self._as_rows(rows)
        starts, columns, values = native.sparse_rows(self._handle(), ids)
        return np.repeat(ids, np.diff(starts)), columns.astype(np.int64), values

    def to_scipy(self, format: Literal["csr", "coo"] = "csr", rows: ArrayLike | None = None) -> Any:
        """As a SciPy `csr_array` or `coo_array`, with its stored zeros.

        With `rows` the result has one row for each of them, as `matrix[rows]` would.
        """
        if format not in ("csr", "coo"):
            raise InvalidArgumentError(f'format must be "csr" or "coo", not {format!r}')
        sparse = importlib.import_module("scipy.sparse")
        if rows is not None:
            ids = self._as_rows(rows)
            starts, columns, values = native.sparse_rows(self._handle(), ids)
            return sparse.csr_array((values, columns, starts), (len(ids), self.dim)).asformat(
                format
            )
        if format == "coo":
            *coordinates, values = self.to_coo()
            return sparse.coo_array((values, tuple(coordinates)), self.shape)
        arrays = (self.values(), self._pattern[2].copy(), self.indptr.copy())
        return sparse.csr_array(arrays, self.shape)

    def to_dense(self) -> Floats:
        """The whole matrix, with zeros outside the pattern."""
        dense = np.zeros(self.shape, np.float32)
        dense[self.row_indices, self._pattern[2]] = self.values()
        return dense

    def assign(self, ids: ArrayLike, values: ArrayLike | None = None) -> None:
        """Sets entries. A dense row must be zero outside the pattern."""
        self._write(native.sparse_assign, super().assign, ids, values)

    def scatter_add(self, ids: ArrayLike, values: ArrayLike | None = None) -> None:
        """Adds to entries. A dense row must be zero outside the pattern."""
        self._write(native.sparse_scatter_add, super().scatter_add, ids, values)

    def scatter_sub(self, ids: ArrayLike, values: ArrayLike | None = None) -> None:
        """Subtracts from entries. A dense row must be zero outside the pattern."""
        self._write(native.sparse_scatter_sub, super().scatter_sub, ids, values)

    def scan(self) -> Iterator[tuple[Ids, Floats]]:
        """Not for a sparse variable, whose rows may be too wide: use `to_coo`."""
        raise InvalidArgumentError(
            f"table {self.name!r} is a sparse variable: read it with to_coo() or to_scipy()"
        )

    def __repr__(self) -> str:
        return (
            f"<rowbank.SparseVariable {self.name!r} shape={self.shape} nnz={self.nnz} "
            f"at {self._origin['address']}>"
        )

    @functools.cached_property
    def _pattern(self) -> _native._Pattern:
        """The rows that have entries, where each starts, and the columns."""
        return native.sparse_pattern(self._handle())

    def _as_rows(self, rows: ArrayLike) -> Ids:
        with Checking(self.name):
            return as_ids(rows, "rows").reshape(-1)

    def _entries(self, given: Any) -> _native._Update | None:
        if isinstance(given, PatternValues):
            return given.rows, None, given.values, None
        if is_instance(given, "torch", "Tensor") and given.is_sparse and given.sparse_dim() == 1:
            return None  # Its rows are dense.
        with Checking(self.name, write=True):
            coo = as_coo(given)
            if coo is None:
                return None
            if coo.values is None:
                raise InvalidTypeError("values must be real numbers, not None")
            return coo.rows, coo.columns, coo.values, coo.shape

    def _write(
        self,
        write_entries: Callable[[_native.Table, _native._Update], _native._Rejected],
        write_rows: Callable[[Any, Any], None],
        ids: Any,
        values: Any,
    ) -> None:
        entries = self._entries(together(ids, values))
        if entries is None:
            write_rows(ids, values)
        else:
            warn_of_rejected(write_entries(self.bank._handle_for_write(self), entries))


def class_of(fields: dict[str, Any]) -> type[Table]:
    """The kind of handle for a table with this spec."""
    return Table if fields.get("nnz") is None else SparseVariable


def _frozen(array: Ids) -> Ids:
    array.flags.writeable = False
    return array
