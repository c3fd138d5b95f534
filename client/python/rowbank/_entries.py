"""The forms in which users give the entries of a sparse matrix."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from rowbank._arrays import ArrayLike, Floats, Ids, as_floats, as_ids, is_instance
from rowbank._errors import InvalidArgumentError, InvalidTypeError


class PatternValues:
    """One value for each entry of a sparse variable: the quickest form of a write to it.

    The values are in the order of `variable.values(rows)`: of all rows, or of `rows`, one after
    another. A row may repeat, as an index of IndexedSlices may.
    """

    __slots__ = ("rows", "values")

    values: Floats
    rows: Ids | None

    def __init__(self, values: ArrayLike, rows: ArrayLike | None = None) -> None:
        self.values = _flat(as_floats(values, "values"), "values")
        self.rows = None if rows is None else as_ids(rows, "rows").reshape(-1)

    def __repr__(self) -> str:
        return f"PatternValues(values={self.values!r}, rows={self.rows!r})"


class Coo(NamedTuple):
    """Entries by their coordinates. `values` is None if only the pattern was given or wanted."""

    rows: Ids
    columns: Ids
    values: Floats | None
    shape: tuple[int, int] | None


def as_coo(given: Any, *, with_values: bool = True) -> Coo | None:
    """`given` as COO if it is (rows, columns, values) or a library's sparse matrix, else None."""
    if isinstance(given, tuple) and len(given) == 3:
        return _coo(given[0], given[1], given[2] if with_values else None, None)
    scipy_sparse = sys.modules.get("scipy.sparse")
    if scipy_sparse is not None and scipy_sparse.issparse(given):
        shape = as_shape(given.shape)
        matrix = given.tocoo(copy=False)
        return _coo(matrix.row, matrix.col, matrix.data if with_values else None, shape)
    if is_instance(given, "tensorflow", "SparseTensor"):
        if not hasattr(given.values, "numpy"):
            raise InvalidTypeError(
                "a tf.SparseTensor has no values while tf.function traces it; "
                "return it from the function first, or use rowbank.keras"
            )
        shape = as_shape(given.dense_shape)
        indices = as_ids(given.indices, "indices")
        return _coo(indices[:, 0], indices[:, 1], given.values if with_values else None, shape)
    if is_instance(given, "torch", "Tensor") and "sparse" in str(given.layout):
        return _from_torch(given, with_values)
    return None


def as_matrix(matrix: Any, shape: ArrayLike | None, *, with_values: bool) -> Coo:
    """Converts the `matrix` and `shape` of `Bank.create_sparse` to COO with a known shape."""
    if isinstance(matrix, tuple) and len(matrix) == 2:
        coo: Coo | None = _coo(matrix[0], matrix[1], None, None)
    else:
        coo = as_coo(matrix, with_values=with_values)
    if coo is None:
        coo = _from_dense(matrix, with_values)
    stated = coo.shape if shape is None else as_shape(shape)
    if stated is None:
        raise InvalidArgumentError("coordinates need shape=(rows, columns)")
    if coo.shape not in (None, stated):
        raise InvalidArgumentError(f"shape is {stated}, but the matrix is {coo.shape}")
    return coo._replace(shape=stated)


def as_shape(shape: ArrayLike) -> tuple[int, int]:
    sizes = as_ids(shape, "a shape")
    if sizes.shape != (2,):
        raise InvalidArgumentError(
            f"a sparse variable is a matrix, so its shape cannot be {tuple(sizes.flat)}"
        )
    return int(sizes[0]), int(sizes[1])


def _coo(rows: Any, columns: Any, values: Any, shape: tuple[int, int] | None) -> Coo:
    coo = Coo(
        _flat(as_ids(rows, "rows"), "rows"),
        _flat(as_ids(columns, "columns"), "columns"),
        None if values is None else _flat(_as_numbers(values), "values"),
        shape,
    )
    counts = [len(array) for array in coo[:3] if isinstance(array, np.ndarray)]
    if len(set(counts)) > 1:
        raise InvalidArgumentError(
            f"rows, columns and values must be of one length, but have the lengths {counts}"
        )
    return coo


def _as_numbers(values: Any) -> Floats:
    """An adjacency matrix may well be of booleans."""
    if "bool" in str(getattr(values, "dtype", "")):
        return np.asarray(values, np.float32)
    return as_floats(values, "values")


def _flat(array: Any, what: str) -> Any:
    if array.ndim > 1:
        raise InvalidArgumentError(f"{what} must be a vector, but have shape {array.shape}")
    return array.reshape(-1)


def _from_torch(tensor: Any, with_values: bool) -> Coo:
    shape = as_shape(tuple(tensor.shape))
    tensor = tensor.detach().cpu()
    if not tensor.is_sparse:
        tensor = tensor.to_sparse_coo()
    indices = as_ids(tensor._indices(), "indices")
    values = tensor._values().reshape(-1) if with_values else None
    if len(indices) == 2:
        return _coo(indices[0], indices[1], values, shape)
    # Its rows are dense.
    columns = np.tile(np.arange(shape[1]), len(indices[0]))
    return _coo(np.repeat(indices[0], shape[1]), columns, values, shape)


def _from_dense(matrix: Any, with_values: bool) -> Coo:
    dense = _as_numbers(matrix)
    shape = as_shape(dense.shape)
    rows, columns = np.nonzero(dense)
    return _coo(rows, columns, dense[rows, columns] if with_values else None, shape)
