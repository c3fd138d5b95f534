"""Sparse matrices whose values take part in TensorFlow's gradients."""

from __future__ import annotations

from typing import Any, NoReturn

import keras
import tensorflow as tf

from rowbank import _matrix as checks
from rowbank._arrays import ArrayLike, as_ids
from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError, InvalidTypeError
from rowbank._matrix import Matrix
from rowbank.keras._bridge import Tensor, as_written, checked
from rowbank.keras._kernels import coordinates, product, size_of, sizes_of, spread
from rowbank.keras._layers import Embedding, EmbeddingBag


@as_written
def spmm(indices: ArrayLike, values: ArrayLike, shape: ArrayLike, dense: ArrayLike) -> Tensor:
    """`SparseMatrix(indices, values, shape) @ dense`. Gradients reach `values` and `dense`."""
    if _is_tensor(dense):
        dense = _as_operand(dense, "the dense side")
        values = _as_operand(values, "values", like=dense)
    return SparseMatrix(indices, values, shape) @ dense


class SparseMatrix(Matrix):
    """Values at fixed coordinates, which stay sparse when they are scaled, added or transposed.

    `matrix @ dense` and `dense @ matrix` follow `keras.ops.matmul`. On the right, `dense` may also
    be an `Embedding`, of which only the rows that are needed are looked up.

    Args:
        indices: Integers of shape (entries, 2), as for `tf.SparseTensor`: a row and a column for
            each entry. They may come in any order, and entries at one place add up.
        values: Of shape (entries,), or (..., entries) for a batch of matrices with one pattern.
        shape: (rows, columns).
    """

    def __init__(self, indices: ArrayLike, values: ArrayLike, shape: ArrayLike) -> None:
        self._sizes = _as_sizes(shape)
        self._indices = self._as_indices(indices)
        # A variable is read at each use, so that a matrix which is made once can be trained.
        values = values.value if isinstance(values, keras.Variable) else values
        is_live = isinstance(values, tf.Variable) and values.dtype.is_floating
        self._values = self._fitted(values if is_live else _as_operand(values, "values"))

    @classmethod
    def from_tensorflow(cls, tensor: tf.SparseTensor) -> SparseMatrix:
        """Converts a `tf.SparseTensor` with two axes."""
        if not isinstance(tensor, tf.SparseTensor):
            raise InvalidTypeError(f"expected a tf.SparseTensor, not {type(tensor).__name__}")
        known = [None, None] if tensor.shape.rank is None else tensor.shape.as_list()
        sizes = [tensor.dense_shape[i] if size is None else size for i, size in enumerate(known)]
        return cls(tensor.indices, tensor.values, sizes)

    @property
    def indices(self) -> Tensor:
        """The row and column of each entry, in a tensor of shape (entries, 2)."""
        return tf.reverse(self._indices, [1]) if self._transposed else self._indices

    @property
    def values(self) -> Tensor:
        return self._values

    @property
    def shape(self) -> tuple[int | None, ...]:
        """(rows, columns). A size is None in a graph that learns it only when it runs."""
        return tuple(size if isinstance(size, int) else None for size in self._sizes)

    def with_values(self, values: ArrayLike) -> SparseMatrix:
        """Other values at the same coordinates, which are not checked again."""
        return self._but(_values=self._fitted(_as_operand(values, "values", like=self._values)))

    def coalesce(self) -> SparseMatrix:
        """The same matrix with each place once, by row and then by column."""
        rows, columns = coordinates(self._indices, self._transposed)
        order = tf.argsort(columns, stable=True)
        order = tf.gather(order, tf.argsort(tf.gather(rows, order), stable=True))
        indices = tf.gather(self.indices, order)
        is_first = tf.reduce_any(indices != tf.concat([indices[:1] - 1, indices[:-1]], 0), 1)
        places = tf.cumsum(tf.cast(is_first, tf.int64)) - 1
        indices = tf.boolean_mask(indices, is_first)
        sums = self._summed(
            tf.gather(places, tf.math.invert_permutation(order)), size_of(indices, 0)
        )
        return self._of(indices, sums, self._sizes)

    def to_dense(self) -> Tensor:
        rows, columns = coordinates(self._indices, self._transposed)
        height, width = self._dense_shape()
        flat = self._summed(rows * width + columns, height * width)
        dense = tf.reshape(flat, tf.concat([sizes_of(flat)[:-1], [height, width]], 0))
        return tf.ensure_shape(dense, [*self._values.shape[:-1], *self.shape])

    def to_tensorflow(self) -> tf.SparseTensor:
        """Converts to a `tf.SparseTensor`, coalesced as TensorFlow's operations expect."""
        if self._values.shape.rank != 1:
            raise InvalidArgumentError("to_tensorflow() takes one matrix, not a batch")
        matrix = self.coalesce()
        return tf.SparseTensor(matrix.indices, matrix.values, tf.stack(self._dense_shape()))

    def __add__(self, other: SparseMatrix | int) -> SparseMatrix:
        if isinstance(other, tf.SparseTensor):
            raise InvalidTypeError(
                "convert a tf.SparseTensor with SparseMatrix.from_tensorflow() before adding it"
            )
        return super().__add__(other)

    __radd__ = __add__

    def __sub__(self, other: SparseMatrix) -> SparseMatrix:
        return self + (other if isinstance(other, tf.SparseTensor) else -other)

    def __mul__(self, factor: ArrayLike) -> SparseMatrix:
        return self._but(_values=tf.multiply(*_promoted(self._values, self._at_entries(factor))))

    def __truediv__(self, factor: ArrayLike) -> SparseMatrix:
        return self._but(_values=tf.divide(*_promoted(self._values, self._at_entries(factor))))

    def __matmul__(self, dense: ArrayLike) -> Tensor:
        indices, transposed = self._indices, self._transposed
        height, inner = self._dense_shape()
        if isinstance(dense, Embedding | EmbeddingBag):
            checks.check_table(self.shape, dense.table)
            rows, columns = coordinates(indices, transposed)
            ids, places = tf.unique(columns, tf.int64)
            indices, transposed, dense = (
                tf.stack([rows, places], 1),
                False,
                dense._as_output(dense._rows(ids)),
            )
        else:
            dense = _as_operand(dense, "the dense side", like=self._values)
            checks.check_product(self.shape, dense.shape)
            axis = max(dense.shape.rank - 2, 0)
            if None in (self.shape[1], dense.shape[axis]):
                message = "the dense side must have a row for each column of the sparse matrix"
                dense = checked(dense, size_of(dense, axis) == inner, message)
        checks.check_batches(self._values.shape[:-1], dense.shape[:-2])
        values, dense = _promoted(self._values, dense)
        # A long sum of halves would stall.
        exact = tf.float64 if dense.dtype == tf.float64 else tf.float32
        matrix = tf.cast(dense[:, None] if dense.shape.rank == 1 else dense, exact)
        result = product(indices, transposed, tf.cast(values, exact), matrix, height)
        return tf.cast(tf.squeeze(result, -1) if dense.shape.rank == 1 else result, dense.dtype)

    def __rmatmul__(self, dense: ArrayLike) -> Tensor:
        dense = _as_operand(dense, "the dense side", like=self._values)
        checks.check_product(self.shape, dense.shape, dense_first=True)
        if dense.shape.rank == 1:
            return self.T @ dense
        return tf.linalg.matrix_transpose(self.T @ tf.linalg.matrix_transpose(dense))

    def __tf_tensor__(self, dtype: object = None, name: object = None) -> NoReturn:
        raise InvalidTypeError(
            "a SparseMatrix is not a dense tensor, which to_dense() gives. To the left of one, "
            "write a Keras variable as variable.value"
        )

    @classmethod
    def _of(cls, indices: Tensor, values: Tensor, sizes: tuple[Any, Any]) -> SparseMatrix:
        """Makes a matrix from parts that need no checking."""
        return object.__new__(cls)._but(_indices=indices, _values=values, _sizes=sizes)

    def _plus(self, other: SparseMatrix) -> SparseMatrix:
        indices = tf.concat([self.indices, other.indices], 0)
        if None in (*self.shape, *other.shape):
            same = tf.reduce_all(tf.equal(self._dense_shape(), other._dense_shape()))
            indices = checked(indices, same, "cannot add sparse matrices of different shapes")
        both = _promoted(self._values, other._values)
        if any(values.shape.rank > 1 for values in both):
            batch = tf.broadcast_dynamic_shape(*(sizes_of(values)[:-1] for values in both))
            both = [spread(values, batch, 1) for values in both]
        return self._of(indices, tf.concat(both, -1), self._sizes)

    def _dense_shape(self) -> list[Tensor]:
        return [tf.convert_to_tensor(size, tf.int64) for size in self._sizes]

    def _as_indices(self, indices: ArrayLike) -> Tensor:
        if _is_symbolic(indices):
            indices = _as_integers(indices, "indices")
            checks.check_indices(indices.shape if indices.shape.rank else (None, 2), axis=1)
            indices = tf.ensure_shape(indices, [None, 2])
        else:
            array = as_ids(indices, "indices")
            array = array.reshape(0, 2) if array.shape == (0,) else array
            checks.check_indices(array.shape, axis=1)
            checks.check_inside(array[:, 0], array[:, 1], self.shape)
            with tf.init_scope():  # A graph would hold a constant in its definition.
                indices = tf.cast(
                    indices if _is_tensor(indices) and array.size else array, tf.int64
                )
            if None not in self.shape:
                return indices
        inside = tf.reduce_all((indices >= 0) & (indices < tf.stack(self._dense_shape())))
        return checked(indices, inside, f"an index is outside a matrix of shape {self.shape}")

    def _fitted(self, values: Tensor) -> Tensor:
        checks.check_values(values.shape, self._indices.shape[0])
        if None not in (values.shape[-1], self._indices.shape[0]):
            return values
        fits = size_of(values, -1) == size_of(self._indices, 0)
        return checked(values, fits, "there must be a value for each entry that the indices name")

    def _at_entries(self, factor: ArrayLike) -> Tensor:
        """Broadcasts `factor` to the matrix's shape, and returns its value at each entry."""
        factor = _as_operand(factor, "a factor", like=self._values)
        if factor.shape.rank == 0:
            return factor
        checks.check_factor(self.shape, factor.shape)
        checks.check_batches(self._values.shape[:-1], factor.shape[:-2])
        factor = factor[None] if factor.shape.rank == 1 else factor
        sizes = tf.stack([size_of(factor, -2), size_of(factor, -1)])
        if None in (*self.shape, *factor.shape[-2:]):
            fits = tf.reduce_all((sizes == 1) | (sizes == tf.stack(self._dense_shape())))
            sizes = checked(sizes, fits, "the factor does not broadcast to the sparse matrix")
        places = tf.minimum(self.indices, sizes - 1)
        # Unlike a gather's, the gradient of this one is dense, as a dense matrix would give it.
        last_first = tf.experimental.numpy.moveaxis(factor, (-2, -1), (0, 1))
        return tf.experimental.numpy.moveaxis(tf.gather_nd(last_first, places), 0, -1)

    def _summed(self, places: Tensor, size: Tensor) -> Tensor:
        return tf.transpose(tf.math.unsorted_segment_sum(tf.transpose(self._values), places, size))


for _method in "__init__", "coalesce", "to_dense", "to_tensorflow", "with_values":
    setattr(SparseMatrix, _method, as_written(getattr(SparseMatrix, _method)))


def _is_tensor(value: object) -> bool:
    return isinstance(value, tf.Tensor | tf.Variable | keras.Variable)


def _is_symbolic(value: ArrayLike) -> bool:
    """Whether `value` is, or lists, a tensor whose numbers are known only when a graph runs."""
    if isinstance(value, tuple | list):
        return any(map(_is_symbolic, value))
    if isinstance(value, tf.Variable | keras.Variable):
        return not tf.executing_eagerly()
    return bool(tf.is_symbolic_tensor(value))


def _as_integers(value: ArrayLike, what: str) -> Tensor:
    tensor = tf.convert_to_tensor(value)
    if not tensor.dtype.is_integer:
        raise InvalidTypeError(f"{what} must be integers, not {tensor.dtype.name}")
    return tf.cast(tensor, tf.int64)


def _as_sizes(shape: ArrayLike) -> tuple[Any, Any]:
    """Each size as an int or, if a graph has yet to learn it, as a tensor."""
    if not _is_symbolic(shape):
        return checks.as_shape(shape.as_list() if isinstance(shape, tf.TensorShape) else shape)
    given = shape if isinstance(shape, tuple | list) else tf.unstack(tf.ensure_shape(shape, [2]))
    known = checks.as_shape([0 if _is_symbolic(size) else size for size in given])
    height, width = (
        _as_integers(size, "the sizes in shape") if _is_symbolic(size) else number
        for size, number in zip(given, known, strict=True)
    )
    return height, width


def _as_operand(value: ArrayLike, what: str, like: Tensor | None = None) -> Tensor:
    """A dense tensor of floats. What has no such type of its own takes that of `like`."""
    if isinstance(value, Table):
        raise checks.bare_table(value)
    if isinstance(value, Matrix | tf.SparseTensor):
        raise InvalidTypeError(f"{what} must be dense, not sparse")
    if isinstance(value, keras.KerasTensor):
        raise InvalidTypeError(f"{what} is a KerasTensor: make the product in a layer's call()")
    wanted = tf.as_dtype(keras.config.floatx()) if like is None else like.dtype
    try:
        tensor = tf.convert_to_tensor(value, dtype_hint=None if like is None else wanted)
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"{what} must be a rectangular array: {error}") from None
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_bool):
        raise InvalidTypeError(f"{what} must be real, not {tensor.dtype.name}")
    if tensor.shape.rank is None:
        raise InvalidArgumentError(f"the rank of {what} must be known; tf.ensure_shape sets it")
    keeps_type = tensor.dtype.is_floating and (like is None or _is_tensor(value))
    return tensor if keeps_type else tf.cast(tensor, wanted)


def _promoted(first: Tensor, second: Tensor) -> list[Tensor]:
    dtype = max(first.dtype, second.dtype, key=lambda one: one.size)
    if first.dtype != second.dtype and dtype.size == 2:
        dtype = tf.float32
    return [tf.cast(tf.convert_to_tensor(one), dtype) for one in (first, second)]
