"""The forms in which users give the entries of a sparse matrix."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from rowbank._arrays import ArrayLike, Floats, Ids, as_array, as_floats, as_ids
from rowbank._errors import InvalidArgumentError, InvalidTypeError
from rowbank._frameworks import is_instance

_TRIPLES = (
    "(rows, columns, values) are three vectors, and (indices, values, dense_shape) has indices of "
    "shape (entries, 2)"
)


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
    """`given` as COO if it is a tuple of three or a library's sparse matrix, else None."""
    if isinstance(given, tuple) and len(given) == 3:
        return _from_triple(given, with_values)
    scipy_sparse = sys.modules.get("scipy.sparse")
    if scipy_sparse is not None and scipy_sparse.issparse(given):
        shape = as_shape(given.shape)
        matrix = given.tocoo(copy=False)
        return _coo(matrix.row, matrix.col, matrix.data if with_values else None, shape)
    if is_instance(given, "tensorflow", "SparseTensor"):
        _check_eager("a tf.SparseTensor", given.indices, given.values, given.dense_shape)
        return _from_indices(given.indices, given.values, given.dense_shape, with_values)
    if is_instance(given, "torch", "Tensor") and "sparse" in str(given.layout):
        return _from_torch(given, with_values)
    return None


def as_matrix(matrix: Any, shape: ArrayLike | None, *, with_values: bool) -> Coo:
    """Converts the `matrix` and `shape` of `Bank.create_sparse` to COO with a known shape."""
    if isinstance(matrix, tuple) and len(matrix) == 2:
        coo = _from_pair(*matrix)
    else:
        coo = as_coo(matrix, with_values=with_values) or _from_dense(matrix, with_values)
    stated = coo.shape if shape is None else as_shape(shape)
    if stated is None:
        raise InvalidArgumentError(f"rows and columns need shape=(rows, columns): {_TRIPLES}")
    if coo.shape not in (None, stated):
        raise InvalidArgumentError(f"shape is {stated}, but the matrix is {coo.shape}")
    return coo._replace(shape=stated)


def as_shape(shape: ArrayLike) -> tuple[int, int]:
    sizes = as_ids(shape, "a shape")
    if sizes.shape != (2,):
        raise InvalidArgumentError(
            f"a sparse variable is a matrix, so its shape cannot be {tuple(sizes.ravel().tolist())}"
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
            f"rows, columns and values must be of one length, but have the lengths {counts}: "
            f"{_TRIPLES}"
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


def _check_eager(what: str, *parts: Any) -> None:
    for part in parts:
        if is_instance(part, "tensorflow", "Tensor") and not hasattr(part, "numpy"):
            raise InvalidTypeError(
                f"{what} has no values while tf.function traces it; "
                "return it from the function first, or use rowbank.keras"
            )


def _from_pair(rows: Any, columns: Any) -> Coo:
    _check_eager("a tensor", rows, columns)
    rows = as_ids(rows, "rows")
    if rows.ndim > 1:
        raise InvalidArgumentError(
            f"a pair is the vectors (rows, columns), but its first part has shape {rows.shape}; "
            "with TensorFlow's indices, give all of (indices, values, dense_shape)"
        )
    return _coo(rows, columns, None, None)


def _from_triple(triple: tuple[Any, ...], with_values: bool) -> Coo:
    """Tells (rows, columns, values) from (indices, values, dense_shape) by the first's rank."""
    _check_eager("a tensor", *triple)
    first, second, third = triple
    shape = as_array(first, "rows or indices").shape
    # An empty list of indices has lost its second axis, but no entries cannot have two values.
    if len(shape) > 1 or (shape == (0,) and as_array(third, "dense_shape").shape == (2,)):
        return _from_indices(first, second, third, with_values)
    try:
        columns = as_ids(second, "columns")
    except InvalidTypeError as error:
        raise InvalidTypeError(f"{error}: {_TRIPLES}") from None
    return _coo(first, columns, third if with_values else None, None)


def _from_indices(indices: Any, values: Any, dense_shape: Any, with_values: bool) -> Coo:
    """Converts the three parts of a tf.SparseTensor."""
    pairs = as_ids(indices, "indices")
    pairs = pairs.reshape(0, 2) if pairs.shape == (0,) else pairs
    sizes = as_array(dense_shape, "dense_shape")
    if sizes.ndim > 1:
        raise InvalidArgumentError(
            f"the first and last of the three have shapes {pairs.shape} and {sizes.shape}: "
            f"{_TRIPLES}"
        )
    shape = as_shape(as_ids(dense_shape, "dense_shape"))
    if pairs.shape[1:] != (2,):
        transposed = pairs.ndim == 2 and len(pairs) == 2
        raise InvalidArgumentError(
            f"indices must have shape (entries, 2), as in a tf.SparseTensor, not {pairs.shape}"
            + ("; PyTorch's layout needs a transpose" if transposed else "")
        )
    if pairs.shape == (2, 2) and is_instance(indices, "torch", "Tensor"):
        raise InvalidArgumentError(
            "a torch.Tensor of 2 x 2 indices is ambiguous, since PyTorch lays indices out as "
            "(2, entries) and TensorFlow as (entries, 2); give a sparse tensor, or (rows, columns, "
            "values)"
        )
    numbers = _flat(_as_numbers(values), "values") if with_values and values is not None else None
    if numbers is not None and len(numbers) != len(pairs):
        raise InvalidArgumentError(f"there are {len(pairs)} indices, but {len(numbers)} values")
    return _coo(pairs[:, 0], pairs[:, 1], numbers, shape)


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
    _check_eager("a tensor", matrix)
    if isinstance(matrix, list) and len(matrix) == 3 and as_array(matrix[0], "values").ndim == 2:
        raise InvalidTypeError(
            "a list is read as a dense matrix; give (indices, values, dense_shape) as a tuple"
        )
    dense = _as_numbers(matrix)
    shape = as_shape(dense.shape)
    rows, columns = np.nonzero(dense)
    return _coo(rows, columns, dense[rows, columns] if with_values else None, shape)
