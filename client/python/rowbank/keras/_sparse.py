"""Layers over a sparse variable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import keras
import numpy as np
import tensorflow as tf

from rowbank import _positions
from rowbank._arrays import ArrayLike, Floats, Ids
from rowbank._bank import SparseVariable
from rowbank._entries import PatternValues
from rowbank._errors import Checking, FailedPreconditionError
from rowbank.keras import _configs
from rowbank.keras._bridge import Tensor, as_written, custom_gradient, run
from rowbank.keras._ids import as_int64
from rowbank.keras._matrix import SparseMatrix
from rowbank.keras._rows import Rows
from rowbank.keras._saveable import Shape
from rowbank.keras._table_layer import TableLayer
from rowbank.keras._variable import TableVariable


class _Pattern:
    """A variable's pattern as tensors, which a graph keeps for good."""

    def __init__(self, variable: SparseVariable) -> None:
        self.key = variable._key
        with tf.init_scope():
            self.indices = tf.constant(np.stack([variable.row_indices, variable.indices], 1))
            self.positions = tf.range(variable.nnz, dtype=tf.int64)

    def suits(self, variable: SparseVariable) -> bool:
        """False once the handle has been reopened on a variable with another pattern."""
        if self.key != variable._key and np.array_equal(
            self.indices.numpy().T, [variable.row_indices, variable.indices]
        ):
            self.key = variable._key
        return self.key == variable._key


class EntriesVariable(TableVariable):
    """Stands for a sparse variable as one column, with a row for each entry in CSR order."""

    by_row = False

    def __init__(self, rows: Rows, base_lr: float | None) -> None:
        super().__init__(rows, base_lr, name="entries")
        self._pattern: _Pattern | None = None

    @property
    def table(self) -> SparseVariable:
        return cast(SparseVariable, self.rows.table)

    @property
    def shape(self) -> tf.TensorShape:
        return Shape([self.rows.info.nnz, 1])

    def has_new_pattern(self) -> bool:
        """Whether the graphs that have been traced so far hold another pattern."""
        return self._pattern is not None and not self._pattern.suits(self.table)

    def full(self) -> Tensor:
        return self.whole()[1][:, None]

    def whole(self) -> tuple[Tensor, Tensor]:
        """Returns the indices and the values of every entry."""
        if not self.rows.is_made:  # Keras is building a model, and has yet to load its weights.
            return self._unknown()
        if self._pattern is None or self.has_new_pattern():
            self._pattern = _Pattern(self.table)
        pattern = self._pattern

        def read() -> list[Any]:
            if not pattern.suits(self.table):
                raise FailedPreconditionError(
                    f"table {self.table.name!r} has another pattern than when this graph was "
                    "traced: call model.compile() again, or make a new tf.function"
                )
            return [self.table.values()]

        (values,) = run(self, read, [], [tf.TensorSpec([self.table.nnz], tf.float32)], "values")
        return pattern.indices, self._trainable_at(pattern.positions, values)

    def some(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the indices and the values of the matrix that is made of `rows`."""

        def read(rows: Ids) -> list[Any]:
            variable = self.table
            positions, owners = _positions.select(variable, rows)
            indices = np.stack([owners, variable.indices[positions]], 1)
            return [positions, indices, variable.values(rows)]

        return self._entries(read, [rows])

    def slices_of(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        if isinstance(gradient, tf.IndexedSlices):
            return tf.cast(gradient.indices, tf.int64), tf.cast(gradient.values, tf.float32)
        # Arithmetic has made it dense or, if it is empty, the loss did not depend on the variable.
        if gradient.shape[0] != 0:
            gradient = tf.ensure_shape(gradient, (self.rows.info.nnz, 1))
        return tf.range(tf.shape(gradient, tf.int64)[0]), tf.cast(gradient, tf.float32)

    def _unknown(self) -> tuple[Tensor, Tensor]:
        def read() -> list[Any]:
            variable = self.table
            indices = np.stack([variable.row_indices, variable.indices], 1)
            return [np.arange(variable.nnz), indices, variable.values()]

        return self._entries(read, [])

    def _entries(
        self, read: Callable[..., list[Any]], inputs: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        kinds = ([None], tf.int64), ([None, 2], tf.int64), ([None], tf.float32)
        specs = [tf.TensorSpec(*kind) for kind in kinds]
        positions, indices, values = run(self, read, inputs, specs, "values")
        return indices, self._trainable_at(positions, values)

    def _write(self, array: Floats) -> None:
        placement = self.rows.made()
        placement.spare_earlier_run()
        placement.change("write to", lambda: self.table.assign(PatternValues(array[:, 0])))

    def _trainable_at(self, positions: Tensor, values: Tensor) -> Tensor:
        def forward(anchor: Tensor, positions: Tensor, values: Tensor) -> tuple[Tensor, Any]:
            def backward(gradient: Tensor) -> tuple[tf.IndexedSlices, None, None]:
                column = tf.convert_to_tensor(gradient)[:, None]
                shape = tf.constant([self.rows.info.nnz, 1], tf.int64)
                return tf.IndexedSlices(column, positions, shape), None, None

            return tf.identity(values), backward

        return custom_gradient(forward)(
            tf.convert_to_tensor(self.stand_in.value), positions, values
        )


@keras.saving.register_keras_serializable(package="rowbank")
class SparseWeight(TableLayer):
    """A sparse variable as a trainable operand. `weight(dense)` is `weight.matrix() @ dense`.

    Any Keras optimizer trains it, by pushing its gradient to the variable's own optimizer.

    Args:
        table: The sparse variable.
        base_lr: As for `Embedding`, and so are `**kwargs`.
    """

    _variable: EntriesVariable

    def __init__(
        self, table: SparseVariable, *, base_lr: float | None = None, **kwargs: Any
    ) -> None:
        _positions.check_variable(table.placement.table if isinstance(table, Rows) else table)
        super().__init__(table, base_lr=base_lr, **kwargs)
        self._variable = EntriesVariable(self._table_rows, self._base_lr)
        self._variable.trainable = self.trainable
        self.built = True

    @as_written
    def matrix(self, rows: ArrayLike | None = None) -> SparseMatrix:
        """Reads the present values, in CSR order. Their gradient reaches the variable.

        With `rows` the result has one row for each of those, and only they are read and stepped.
        """
        height, width = self._info.rows, self._info.dim
        if rows is None:
            indices, values = self._variable.whole()
        else:
            ids = as_int64(self._info, rows)
            indices, values = self._variable.some(ids)
            ids = tf.ensure_shape(ids, [None])
            height = tf.size(ids, tf.int64) if ids.shape[0] is None else ids.shape[0]
        return SparseMatrix._of(indices, self._as_output(values), (height, width))

    def call(self, inputs: Tensor) -> Tensor:
        matrix = self.matrix()
        with Checking(self._info.name):
            return matrix @ inputs

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape[:-2], self._info.rows, *input_shape[1:][-1:])


class LinearLayer(keras.layers.Layer):  # type: ignore[misc]
    """A linear layer over a sparse weight, wherever that has its values."""

    def call(self, inputs: Tensor) -> Tensor:
        outputs = self.weight.matrix().T.__rmatmul__(inputs)
        return self.activation(outputs if self.bias is None else outputs + self.bias)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self.weight._info.rows)

    def get_config(self) -> dict[str, Any]:
        activation = keras.activations.serialize(self.activation)
        return {**super().get_config(), "use_bias": self.bias is not None, "activation": activation}

    def _set_up(self, weight: Any, use_bias: bool, activation: Any) -> None:
        self.weight = weight
        height, width = weight._info.rows, weight._info.dim
        self.bias = self.add_weight((height,), "zeros", name="bias") if use_bias else None
        self.activation = keras.activations.get(activation)
        self.input_spec = keras.InputSpec(min_ndim=1, axes={-1: width})
        self.supports_masking = True
        self.built = True


@keras.saving.register_keras_serializable(package="rowbank")
class SparseLinear(LinearLayer):
    """`inputs @ transpose(variable)`, for a sparse variable of shape (outputs, inputs).

    That is the shape of PyTorch's weight, and the transpose of a Dense layer's kernel.

    Args:
        table: The sparse variable, as for `SparseWeight`, and so is `base_lr`.
        use_bias: Whether to add a bias, which starts at zero and is an ordinary weight.
        activation: As for `keras.layers.Dense`.
        **kwargs: `name`, `trainable`, `dtype` and the like, as for any layer.
    """

    def __init__(
        self,
        table: SparseVariable,
        *,
        use_bias: bool = False,
        activation: Any = None,
        base_lr: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        weight = SparseWeight(
            table, base_lr=base_lr, trainable=self.trainable, dtype=self.dtype_policy, name="weight"
        )
        self._set_up(weight, use_bias, activation)

    @property
    def table(self) -> SparseVariable:
        table: SparseVariable = self.weight.table
        return table

    def get_config(self) -> dict[str, Any]:
        weight = self.weight.get_config()
        return {**super().get_config(), "table": weight["table"], "base_lr": weight["base_lr"]}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> SparseLinear:
        return cls(**{**config, "table": _configs.rows_from(config["table"])})
