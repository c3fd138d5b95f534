"""Pools dense, ragged or sparse bags of ids, with TensorFlow's own operations and gradients."""

import dataclasses

import tensorflow as tf

from rowbank._errors import InvalidArgumentError
from rowbank._spec import TableInfo
from rowbank.keras._bridge import Tensor, checked
from rowbank.keras._ids import as_names
from rowbank.keras._lookups import Plan


@dataclasses.dataclass(frozen=True)
class Pooling:
    """One row for each bag, as `rowbank.Bags` defines it. The last axis of the ids is the bag."""

    table: TableInfo
    mode: str
    left_out: frozenset[int | bytes]

    def __call__(self, ids: Tensor, weights: Tensor | None) -> Plan:
        if weights is not None and _layout(weights) != _layout(ids):
            raise InvalidArgumentError(
                f"table {self.table.name!r}: the ids are {_layout(ids)}, so the weights "
                f"must be too, but they are {_layout(weights)}"
            )
        if isinstance(ids, tf.RaggedTensor):
            return self._ragged(ids, weights)
        if isinstance(ids, tf.SparseTensor):
            return self._sparse(ids, weights)
        return self._dense(ids, weights)

    def _dense(self, ids: Tensor, weights: Tensor | None) -> Plan:
        shape = tf.shape(ids, tf.int64)
        if weights is not None:
            weights = tf.reshape(self._matched(weights, tf.shape(weights, tf.int64), shape), [-1])
        flat = tf.reshape(as_names(self.table, ids), [-1])
        count = tf.reduce_prod(shape[:-1])
        bags = tf.range(tf.size(flat, tf.int64)) // tf.maximum(shape[-1], 1)
        return self._shaped(self._pool(flat, weights, bags, count), shape, ids.shape)

    def _ragged(self, ids: tf.RaggedTensor, weights: Tensor | None) -> Plan:
        if weights is not None:
            weights = self._matched(weights.values, weights.row_splits, ids.row_splits)
        if ids.shape.rank > 2:
            return self(ids.values, weights).then(ids.with_values)
        flat = as_names(self.table, ids.values)
        pooled = self._pool(flat, weights, ids.value_rowids(), ids.nrows())
        return pooled.then(lambda rows: tf.ensure_shape(rows, (ids.shape[0], self.table.dim)))

    def _sparse(self, ids: tf.SparseTensor, weights: Tensor | None) -> Plan:
        if weights is not None:
            weights = self._matched(weights.values, weights.indices, ids.indices)
        outer = ids.dense_shape[:-1]
        strides = tf.math.cumprod(outer, exclusive=True, reverse=True)
        bags = tf.reduce_sum(ids.indices[:, :-1] * strides, axis=1)
        flat = as_names(self.table, ids.values)
        pooled = self._pool(flat, weights, bags, tf.reduce_prod(outer))
        return self._shaped(pooled, ids.dense_shape, ids.shape)

    def _pool(self, ids: Tensor, weights: Tensor | None, bags: Tensor, count: Tensor) -> Plan:
        if weights is not None:
            weights = tf.cast(weights, tf.float32)
        for left_out in self.left_out:
            kept = tf.not_equal(ids, left_out)
            ids, bags = ids[kept], bags[kept]
            weights = None if weights is None else weights[kept]
        distinct, places = tf.unique(ids)
        return Plan(
            distinct, lambda rows: self._reduce(tf.gather(rows, places), weights, bags, count)
        )

    def _reduce(self, rows: Tensor, weights: Tensor | None, bags: Tensor, count: Tensor) -> Tensor:
        def total(values: Tensor) -> Tensor:
            return tf.math.unsorted_segment_sum(values, bags, count)

        if weights is None:
            weights = tf.ones_like(bags, tf.float32)
        else:
            rows *= weights[:, None]
        if self.mode == "sum":
            return total(rows)
        if self.mode == "max":
            largest = tf.math.unsorted_segment_max(rows, bags, count)
            return tf.where(total(weights)[:, None] > 0, largest, 0.0)
        if self.mode == "mean":
            return tf.math.divide_no_nan(total(rows), total(weights)[:, None])
        squares = total(tf.square(weights))[:, None]
        # The root's slope at zero is infinite, and would make the weights' gradient NaN.
        scale = tf.math.rsqrt(tf.where(squares == 0, 1.0, squares))
        return total(rows) * tf.where(squares == 0, 0.0, scale)

    def _shaped(self, pooled: Plan, shape: Tensor, static: tf.TensorShape) -> Plan:
        def reshape(rows: Tensor) -> Tensor:
            rows = tf.reshape(rows, tf.concat([shape[:-1], [self.table.dim]], 0))
            return tf.ensure_shape(rows, static[:-1].concatenate([self.table.dim]))

        return pooled.then(reshape)

    def _matched(self, weights: Tensor, found: Tensor, expected: Tensor) -> Tensor:
        """`weights`, once what lays them out is seen to be what lays out the ids."""
        message = f"table {self.table.name!r}: weights must have one value for each id"
        found, expected = (tf.reshape(tf.cast(one, tf.int64), [-1]) for one in (found, expected))
        size = tf.minimum(tf.size(found), tf.size(expected))
        same = tf.equal(tf.size(found), tf.size(expected))
        same &= tf.reduce_all(tf.equal(found[:size], expected[:size]))
        return checked(weights, same, message)


def _layout(tensor: Tensor) -> str:
    if isinstance(tensor, tf.RaggedTensor):
        return "ragged"
    return "sparse" if isinstance(tensor, tf.SparseTensor) else "dense"
