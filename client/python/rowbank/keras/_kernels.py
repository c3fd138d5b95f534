"""A sparse matrix's product with a dense one, with dense gradients of any order.

There are two operations, and the derivatives of each are made of the two:

    product(values, dense)[r] = the sum of values[e] * dense[column of e], for entries e in row r
    dots(left, right)[e]      = left[row of e] . right[column of e]

Neither keeps a row for each entry, as the gradient of tf.sparse.sparse_dense_matmul does. Both are
made of TensorFlow's own operations, so they run on any device and can be saved with a model.
"""

from __future__ import annotations

import dataclasses
from typing import Any

import tensorflow as tf

from rowbank.keras._bridge import Tensor, custom_gradient

# How many floats `dots` gathers at a time.
_CHUNK = 1 << 22


@dataclasses.dataclass(frozen=True)
class _Kernels:
    transposed: bool  # Whether each of the indices is a column and a row.
    # XLA has no sparse kernel, but fuses a gather with its use. The gradient of a compiled function
    # is traced later, when nothing tells that it will be compiled too.
    compiled: bool

    def product(self, indices: Tensor, values: Tensor, dense: Tensor, height: Tensor) -> Tensor:
        def forward(indices: Tensor, values: Tensor, dense: Tensor, height: Tensor) -> Any:
            def backward(gradient: Tensor) -> tuple[Tensor, ...]:
                gradient = tf.convert_to_tensor(gradient)
                of_dense = self._flipped().product(indices, values, gradient, size_of(dense, 0))
                return None, self.dots(indices, gradient, dense), of_dense, None

            result = self._multiply(indices, _constant(values), _constant(dense), height)
            result.set_shape([tf.get_static_value(height), dense.shape[1]])
            return result, backward

        return custom_gradient(forward)(indices, values, dense, tf.cast(height, tf.int64))

    def dots(self, indices: Tensor, left: Tensor, right: Tensor) -> Tensor:
        def forward(indices: Tensor, left: Tensor, right: Tensor) -> Any:
            def backward(gradient: Tensor) -> tuple[Tensor, ...]:
                gradient = tf.convert_to_tensor(gradient)
                of_left = self.product(indices, gradient, right, size_of(left, 0))
                of_right = self._flipped().product(indices, gradient, left, size_of(right, 0))
                return None, of_left, of_right

            return self._dots_in_chunks(indices, _constant(left), _constant(right)), backward

        return custom_gradient(forward)(indices, left, right)

    def _flipped(self) -> _Kernels:
        return dataclasses.replace(self, transposed=not self.transposed)

    def _multiply(self, indices: Tensor, values: Tensor, dense: Tensor, height: Tensor) -> Tensor:
        if self.compiled:
            rows, columns = coordinates(indices, self.transposed)
            terms = tf.gather(dense, columns) * values[:, None]
            return tf.math.unsorted_segment_sum(terms, rows, height)
        sizes = [height, size_of(dense, 0)]
        return tf.raw_ops.SparseTensorDenseMatMul(
            a_indices=indices,
            a_values=values,
            a_shape=tf.stack(sizes[::-1] if self.transposed else sizes),
            b=dense,
            adjoint_a=self.transposed,
        )

    def _dots_in_chunks(self, indices: Tensor, left: Tensor, right: Tensor) -> Tensor:
        def dots(indices: Tensor) -> Tensor:
            rows, columns = coordinates(indices, self.transposed)
            return tf.reduce_sum(tf.gather(left, rows) * tf.gather(right, columns), 1)

        entries, width = indices.shape[0], right.shape[1]
        if self.compiled or (None not in (entries, width) and entries * width <= _CHUNK):
            return dots(indices)
        count = size_of(indices, 0)
        size = tf.minimum(tf.maximum(_CHUNK // tf.maximum(size_of(right, 1), 1), 1), count)
        chunks = tf.maximum(-(-count // tf.maximum(size, 1)), 1)
        padded = tf.reshape(
            tf.pad(indices, [[0, chunks * size - count], [0, 0]]), [chunks, size, 2]
        )
        parts = tf.map_fn(dots, padded, fn_output_signature=left.dtype, parallel_iterations=1)
        return tf.ensure_shape(tf.reshape(parts, [-1])[:count], [entries])


def product(
    indices: Tensor, transposed: bool, values: Tensor, dense: Tensor, height: Tensor
) -> Tensor:
    """`values` is (..., entries) and `dense` (..., n, width), whose leading axes broadcast."""
    kernels = _Kernels(transposed, tf.__internal__.get_enclosing_xla_context() is not None)
    rank = dense.shape.rank
    if values.shape.rank == 1 and rank == 2:
        return kernels.product(indices, values, dense, height)
    inner, width = size_of(dense, -2), size_of(dense, -1)
    batch = tf.broadcast_dynamic_shape(sizes_of(values)[:-1], sizes_of(dense)[:-2])
    count = tf.reduce_prod(batch)
    if values.shape.rank == 1:
        side_by_side = tf.transpose(tf.reshape(dense, [count, inner, width]), [1, 0, 2])
        result = kernels.product(
            indices, values, tf.reshape(side_by_side, [inner, count * width]), height
        )
        result = tf.transpose(tf.reshape(result, [height, count, width]), [1, 0, 2])
    else:
        # A batch of sparse matrices is one, with those along its diagonal.
        strides = [height, tf.constant(0, tf.int64) if rank == 2 else inner]
        shifts = tf.range(count)[:, None, None] * tf.stack(strides[::-1] if transposed else strides)
        stacked = (
            dense if rank == 2 else tf.reshape(spread(dense, batch, 2), [count * inner, width])
        )
        flat = tf.reshape(spread(values, batch, 1), [-1])
        result = kernels.product(
            tf.reshape(indices + shifts, [-1, 2]), flat, stacked, count * height
        )
    result = tf.reshape(result, tf.concat([batch, [height, width]], 0))
    known = tf.broadcast_static_shape(values.shape[:-1], dense.shape[:-2])
    result.set_shape([*known, tf.get_static_value(height), dense.shape[-1]])
    return result


def coordinates(indices: Tensor, transposed: bool) -> tuple[Tensor, Tensor]:
    """The rows and the columns."""
    return indices[:, int(transposed)], indices[:, int(not transposed)]


def spread(tensor: Tensor, batch: Tensor, axes: int) -> Tensor:
    """Broadcasts all but the last `axes` axes to `batch`."""
    return tf.broadcast_to(tensor, tf.concat([batch, sizes_of(tensor)[-axes:]], 0))


def sizes_of(tensor: Tensor) -> Tensor:
    return tf.shape(tensor, tf.int64)


def size_of(tensor: Tensor, axis: int) -> Tensor:
    known = tensor.shape[axis]
    return sizes_of(tensor)[axis] if known is None else tf.constant(known, tf.int64)


def _constant(tensor: Tensor) -> Tensor:
    """Keeps a tape from holding on to what a custom gradient has no use for."""
    return tf.stop_gradient(tensor)
