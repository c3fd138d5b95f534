"""The Keras variable that stands for a table."""

import warnings
from typing import Any

import keras
import tensorflow as tf

from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError
from rowbank.keras._bridge import Tensor, run
from rowbank.keras._keys import RecentKeys


class TableVariable(keras.Variable):  # type: ignore[misc]
    """A variable of no rows, whose gradient is the table's: tf.IndexedSlices of the real ids.

    TensorFlow therefore gathers the gradients of all lookups as it does for any variable, and a
    gradient is a plain value that changes nothing until an optimizer is given it.
    """

    by_row = True  # Whether the gradient's indices are ids of rows.

    def __init__(self, table: Table, base_lr: float | None, name: str = "embeddings") -> None:
        shape = (0, table.dim if self.by_row else 1)
        super().__init__("zeros", shape, "float32", autocast=False, name=name)
        self.table = table
        self.base_lr = base_lr
        self.trained = False
        self.recent_keys = RecentKeys()

    def lookup(self, ids: Tensor) -> Tensor:
        """The float32 rows of a dense int64 or string tensor, with a gradient to this variable."""
        table = self.table

        def forward(anchor: Tensor, ids: Tensor) -> tuple[Tensor, Any]:
            def backward(gradient: Tensor) -> tuple[tf.IndexedSlices, None]:
                if ids.dtype != tf.string:
                    return _as_slices(table, ids, gradient), None
                hashed = self.recent_keys.ids_of(tf.reshape(ids, [-1]))
                return _as_slices(table, hashed, gradient), None

            spec = tf.TensorSpec(ids.shape.concatenate([table.dim]), tf.float32)
            (rows,) = run(lambda ids: [table.lookup(ids)], [ids], [spec], "rowbank_lookup")
            return rows, backward

        return tf.custom_gradient(forward)(tf.convert_to_tensor(self.value), ids)

    def slices_of(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The ids and rows of a gradient that an optimizer was given for this variable."""
        if isinstance(gradient, tf.IndexedSlices):
            return tf.cast(gradient.indices, tf.int64), tf.cast(gradient.values, tf.float32)
        gradient = tf.cast(gradient, tf.float32)
        table = self.table
        # Arithmetic makes a bounded table's gradient dense. An unconnected one can be empty.
        if gradient.shape.rank != 2 or gradient.shape[0] not in (0, table.rows, None):
            raise InvalidArgumentError(
                f"table {table.name!r}: its gradient must be tf.IndexedSlices, not a dense tensor "
                f"of shape {gradient.shape}"
            )
        if gradient.shape[0] != 0:
            gradient = tf.ensure_shape(gradient, (table.rows or 0, table.dim))
        ids = tf.where(tf.reduce_any(tf.not_equal(gradient, 0), axis=1))[:, 0]
        return ids, tf.gather(gradient, ids)

    def assign(self, value: Any) -> Any:
        # Optimizers assign tensors, and set_weights() arrays.
        if self.trained and not tf.is_tensor(value):
            warnings.warn(
                f"the rows of table {self.table.name!r} stay as they are now: set_weights() and "
                "EarlyStopping(restore_best_weights=True) restore only the model's other weights",
                stacklevel=2,
            )
        return super().assign(value)

    def _initialize(self, value: Any) -> None:
        super()._initialize(value)
        self._value._rowbank_variable = self


def table_variable(variable: Any) -> TableVariable | None:
    """The TableVariable that `variable` is, or is the tf.Variable of."""
    if isinstance(variable, TableVariable):
        return variable
    return getattr(variable, "_rowbank_variable", None)


def _as_slices(table: Table, ids: Tensor, gradient: Tensor) -> tf.IndexedSlices:
    ids = tf.reshape(ids, [-1])
    values = tf.reshape(tf.convert_to_tensor(gradient), [-1, table.dim])
    if table.padding_id is not None:
        # The servers ignore this row, but it must not count towards a clipped norm either.
        values = tf.where(tf.equal(ids, table.padding_id)[:, None], 0.0, values)
    return tf.IndexedSlices(values, ids, _dense_shape(table))


def _dense_shape(table: Table) -> Tensor | None:
    if table.rows is not None and table.rows <= tf.int32.max:
        return tf.constant([table.rows, table.dim])
    # Without a shape, or with an impossible one, TensorFlow refuses to make a gradient dense, which
    # would drop ids. The gradient of tf.cond must have one, to match that of its other branch.
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    return tf.constant([-1, table.dim]) if "CondGrad" in type(graph).__name__ else None
