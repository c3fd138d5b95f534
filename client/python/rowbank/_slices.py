"""Some rows of a matrix: the gradient of a lookup."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from rowbank._arrays import ArrayLike, Floats, Ids, as_floats, as_ids, as_rows
from rowbank._errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError
from rowbank._extension import native
from rowbank._frameworks import is_instance
from rowbank._keys import Keys, Names, Texts, as_ids_or_keys, as_texts, ids_of, keys_in, named


class IndexedSlices:
    """Some rows of a matrix: one row of `values` for each of `indices`, which may repeat.

    `indices` may have any shape, and `values` that shape and then the rows' width. Both are kept
    flattened, and share memory with the arguments where they can. `dense_shape` is the whole
    matrix's (rows, dim), if it has one.

    Given string keys in their place, `indices` holds the keys' ids, and `keys` the keys.
    """

    __slots__ = ("_keys", "dense_shape", "indices", "values")

    values: Floats
    indices: Ids
    dense_shape: tuple[int, int] | None

    def __init__(
        self, values: ArrayLike, indices: ArrayLike, dense_shape: ArrayLike | None = None
    ) -> None:
        names = as_ids_or_keys(indices, "indices")
        ids, self._keys = ids_of(names), keys_in(names)
        rows = as_floats(values, "values")
        self.dense_shape = None if dense_shape is None else _as_shape(dense_shape)
        if self.dense_shape is not None:
            dim = self.dense_shape[1]
        elif rows.ndim > min(ids.ndim, 1) or rows.shape == (0,):
            dim = rows.shape[-1]
        else:
            raise InvalidArgumentError(
                f"values must have a row for each index, but have shape {rows.shape} "
                f"for indices of shape {ids.shape}"
            )
        self.values = as_rows(rows, ids.shape, dim, "values")
        self.indices = ids.reshape(-1)

    @property
    def keys(self) -> Texts | None:
        """The string key of each index, if it was made from keys."""
        names = self._names()
        return as_texts(names.texts()) if isinstance(names, Keys) else None

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return (
            f"IndexedSlices(values={self.values!r}, indices={self.indices!r}, "
            f"dense_shape={self.dense_shape})"
        )

    def coalesce(self) -> IndexedSlices:
        """The same matrix with each index once, in rising order. Duplicates' rows are summed."""
        indices, inverse = np.unique(self.indices, return_inverse=True)
        sums = self._sum_into(inverse, len(indices))
        return IndexedSlices(sums, indices, self.dense_shape)._among(self._keys)

    def to_dense(self) -> Floats:
        """The whole matrix, with zeros in the rows that are not named. Needs `dense_shape`."""
        return self._sum_into(self.indices, self._checked_shape("to_dense")[0])

    @classmethod
    def from_tensorflow(cls, slices: Any) -> IndexedSlices:
        """Converts an eager `tf.IndexedSlices`."""
        if not is_instance(slices, "tensorflow", "IndexedSlices"):
            raise InvalidTypeError(f"expected a tf.IndexedSlices, not {type(slices).__name__}")
        if is_instance(slices.values, "tensorflow", "Tensor") and not hasattr(
            slices.values, "numpy"
        ):
            raise InvalidTypeError(
                "a tf.IndexedSlices has no values while tf.function traces it; "
                "return it from the function first, or use rowbank.keras"
            )
        return cls(slices.values, slices.indices, slices.dense_shape)

    def to_tensorflow(self) -> Any:
        """Converts to a `tf.IndexedSlices`."""
        tf = importlib.import_module("tensorflow")
        shape = None if self.dense_shape is None else tf.constant(self.dense_shape, tf.int64)
        return tf.IndexedSlices(tf.constant(self.values), tf.constant(self.indices), shape)

    @classmethod
    def from_torch(cls, tensor: Any) -> IndexedSlices:
        """Converts a sparse matrix of any layout, such as a sparse `nn.Embedding`'s gradient."""
        if not is_instance(tensor, "torch", "Tensor") or "sparse" not in str(tensor.layout):
            raise InvalidTypeError("expected a sparse torch.Tensor")
        shape = _as_shape(tuple(tensor.shape))
        tensor = tensor.detach()
        if not tensor.is_sparse:
            tensor = tensor.to_sparse_coo()
        coordinates = as_ids(tensor._indices(), "indices")
        if tensor.sparse_dim() == 1:
            return cls(tensor._values(), coordinates[0], shape)
        indices, inverse = np.unique(coordinates[0], return_inverse=True)
        values = np.zeros((len(indices), shape[1]), np.float32)
        np.add.at(values, (inverse, coordinates[1]), as_floats(tensor._values(), "values"))
        return cls(values, indices, shape)

    def to_torch(self) -> Any:
        """Converts to a sparse COO tensor with dense rows, which needs `dense_shape`."""
        shape = self._checked_shape("to_torch")
        torch = importlib.import_module("torch")
        # PyTorch has no read-only tensors.
        indices, values = (
            torch.from_numpy(np.require(array, requirements="W"))
            for array in (self.indices, self.values)
        )
        return torch.sparse_coo_tensor(indices[None], values, shape, check_invariants=False)

    def _among(self, keys: list[Keys]) -> IndexedSlices:
        """Says where the keys of the indices are found, in any order."""
        self._keys = keys
        return self

    def _names(self) -> Names:
        return named(self.indices, self._keys)

    def _checked_shape(self, caller: str) -> tuple[int, int]:
        if self.dense_shape is None:
            raise InvalidArgumentError(f"{caller}() needs IndexedSlices with a dense_shape")
        rows = self.dense_shape[0]
        outside = self.indices[(self.indices < 0) | (self.indices >= rows)]
        if outside.size:
            raise OutOfRangeError(f"index {outside[0]} is outside a matrix of {rows} rows")
        return self.dense_shape

    def _sum_into(self, targets: Ids, rows: int) -> Floats:
        sums = np.zeros((rows, self.values.shape[1]), np.float32)
        native.add_rows(targets, self.values, sums)
        return sums


def as_slices(value: Any) -> IndexedSlices:
    """`value` as IndexedSlices, if it is ours or a framework's."""
    if isinstance(value, IndexedSlices):
        return value
    if is_instance(value, "tensorflow", "IndexedSlices"):
        return IndexedSlices.from_tensorflow(value)
    if is_instance(value, "torch", "Tensor") and "sparse" in str(value.layout):
        return IndexedSlices.from_torch(value)
    raise InvalidTypeError(
        "expected ids and their rows, a rowbank.IndexedSlices, a tf.IndexedSlices or a sparse "
        f"torch.Tensor; got one {type(value).__name__}"
    )


def _as_shape(dense_shape: ArrayLike) -> tuple[int, int]:
    shape = as_ids(dense_shape, "dense_shape")
    if shape.shape != (2,) or shape.min() < 0:
        raise InvalidArgumentError(f"dense_shape must be (rows, dim), not {shape.tolist()}")
    return int(shape[0]), int(shape[1])
