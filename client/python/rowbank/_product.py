"""The product of a sparse and a dense matrix in NumPy, and its backward pass."""

from __future__ import annotations

import numpy as np

from rowbank._arrays import ArrayLike, Floats, Ids, as_floats, as_ids, empty
from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError
from rowbank._extension import native
from rowbank._matrix import as_shape, check_indices, check_inside, check_product, check_table
from rowbank._slices import IndexedSlices


def spmm(
    indices: ArrayLike, values: ArrayLike, shape: ArrayLike, dense: ArrayLike | Table
) -> Floats:
    """A sparse matrix times a dense matrix, a vector or a table, in float32.

    Args:
        indices: (rows, columns) of the entries, in any order. Entries at one place add up.
        values: One for each entry.
        shape: The sparse matrix's (rows, columns).
        dense: Of a table, only the rows that the entries' columns name are looked up.
    """
    return SavedProduct(indices, values, shape, dense).values


class SavedProduct:
    """`spmm` of the same arguments, with what its backward pass needs.

    Its methods send nothing. It refers to the arrays that it was given, so leave those unchanged.
    """

    __slots__ = ("_columns", "_dense", "_entries", "_ids", "_rows", "_table", "values")

    values: Floats
    """What `spmm` returns."""

    def __init__(
        self, indices: ArrayLike, values: ArrayLike, shape: ArrayLike, dense: ArrayLike | Table
    ) -> None:
        sizes = as_shape(shape)
        self._rows, self._columns = _coordinates(indices)
        self._entries = as_floats(values, "values")
        if not self._rows.shape == self._columns.shape == self._entries.shape:
            raise InvalidArgumentError(
                f"there are {len(self._rows)} rows and {len(self._columns)} columns, and values "
                f"of shape {self._entries.shape}; each entry needs one of each"
            )
        check_inside(self._rows, self._columns, sizes)
        self._table = dense if isinstance(dense, Table) else None
        if self._table is not None:
            check_table(sizes, self._table)
            self._ids, self._columns = np.unique(self._columns, return_inverse=True)
            self._dense = self._table.lookup(self._ids)
        else:
            self._dense = as_floats(dense, "the dense side")
            if self._dense.ndim > 2:
                raise InvalidArgumentError(
                    f"the dense side must be a matrix or a vector, not of shape {self._dense.shape}"
                )
            check_product(sizes, self._dense.shape)
        self.values = self._multiply(self._rows, self._columns, self._dense, sizes[0])

    def value_gradients(self, gradient: ArrayLike) -> Floats:
        """Turns the gradient of `values` into the gradient of each entry's value."""
        out = empty(len(self._rows))
        sides = _as_matrix(self._dense), _as_matrix(self._as_gradient(gradient))
        native.value_gradients(self._rows, self._columns, *sides, out)
        return out

    def dense_gradient(self, gradient: ArrayLike) -> Floats | IndexedSlices:
        """Turns the gradient of `values` into the dense side's, which for a table can be pushed."""
        given = self._as_gradient(gradient)
        rows = self._multiply(self._columns, self._rows, given, len(self._dense))
        if (table := self._table) is None:
            return rows
        return IndexedSlices(rows, self._ids, table.rows and (table.rows, table.dim))

    def _multiply(self, rows: Ids, columns: Ids, dense: Floats, height: int) -> Floats:
        out = empty(height, *dense.shape[1:])
        native.multiply(rows, columns, self._entries, _as_matrix(dense), _as_matrix(out))
        return out

    def _as_gradient(self, gradient: ArrayLike) -> Floats:
        array = as_floats(gradient, "the gradient")
        if array.shape != self.values.shape:
            raise InvalidArgumentError(
                f"the gradient must have shape {self.values.shape}, not {array.shape}"
            )
        return array


def _coordinates(indices: ArrayLike) -> tuple[Ids, Ids]:
    # A pair of arrays is not stacked, which would copy it.
    if not (isinstance(indices, tuple | list) and len(indices) == 2):
        indices = as_ids(indices, "indices")
        check_indices(indices.shape, axis=0)
    rows, columns = (as_ids(one, "indices") for one in indices)
    check_indices((2, *rows.shape), axis=0)
    return rows, columns


def _as_matrix(array: Floats) -> Floats:
    return array[:, None] if array.ndim == 1 else array
