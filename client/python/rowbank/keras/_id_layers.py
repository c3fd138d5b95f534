"""What the layers that take ids compute, whether their rows are in a table or in the process."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from rowbank._bags import Mode
from rowbank._errors import Checking, InvalidArgumentError
from rowbank._spec import TableInfo
from rowbank.keras import _lookups
from rowbank.keras._bridge import Tensor, as_written
from rowbank.keras._ids import as_names, check_ids, padding_of, zero_of
from rowbank.keras._lookups import Call, Plan
from rowbank.keras._pooling import Pooling


class IdsLayer(keras.layers.Layer):  # type: ignore[misc]
    """Takes ids or keys, which no cast on the way may round."""

    mask_zero: bool

    # A Sequential without an Input casts its data to its first layer's compute_dtype, and Keras
    # wants variable_dtype to agree with one that is not a float. The result follows dtype_policy.
    @property
    def compute_dtype(self) -> str:
        return "string" if self._info.keys == "string" else "int64"

    @property
    def variable_dtype(self) -> str:
        return self.compute_dtype

    @property
    def dtype(self) -> str:
        return str(self.dtype_policy.variable_dtype)

    def add_weight(self, *args: Any, **kwargs: Any) -> keras.Variable:
        """A subclass's weight would otherwise have the type of the ids."""
        if len(args) < 3 and kwargs.get("dtype") is None:
            kwargs["dtype"] = self.dtype
        return super().add_weight(*args, **kwargs)

    @property
    def _info(self) -> TableInfo:
        raise NotImplementedError

    def _rows(self, names: Tensor) -> Tensor:
        """The float32 rows of a dense tensor of int64 ids, or of keys."""
        raise NotImplementedError

    def _plan(self, inputs: Tensor, weights: Tensor) -> Plan:
        raise NotImplementedError

    @as_written
    def _result(self, inputs: Tensor, weights: Tensor = None) -> Tensor:
        rows = _lookups.take(Call(self, inputs, weights))
        if rows is None:
            plan = self._plan(inputs, weights)
            rows = plan.finish(self._rows(plan.ids))
        return tf.cast(rows, self.dtype_policy.compute_dtype)


class RowsLayer(IdsLayer):
    """Gives a row for each id."""

    def call(self, inputs: Tensor) -> Tensor:
        return self._result(inputs)

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        if not self.mask_zero:
            return None
        if isinstance(inputs, tf.SparseTensor):
            inputs = _to_dense(inputs, self._as_names(inputs.values), None)
        if self._info.keys == "string":
            return _NotEmpty()(inputs)
        return keras.ops.not_equal(inputs, 0)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape, self._info.dim)

    def compute_output_spec(self, inputs: Tensor) -> keras.KerasTensor:
        check_ids(self._info, inputs)
        shape = self.compute_output_shape(inputs.shape)
        return _spec(shape, self.dtype_policy.compute_dtype, _is_ragged(inputs))

    def _as_names(self, given: Tensor) -> Tensor:
        return as_names(self._info, given)

    def _plan(self, inputs: Tensor, weights: Tensor) -> Plan:
        if isinstance(inputs, tf.RaggedTensor):
            return Plan(self._as_names(inputs.flat_values), inputs.with_flat_values)
        if isinstance(inputs, tf.SparseTensor):
            return Plan(_to_dense(inputs, self._as_names(inputs.values), padding_of(self._info)))
        return Plan(self._as_names(inputs))


class BagsLayer(IdsLayer):
    """Gives a row for each bag."""

    mode: Mode

    def call(self, inputs: Tensor, weights: Tensor = None) -> Tensor:
        return self._result(inputs, weights)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self._info.dim)

    def compute_output_spec(self, inputs: Tensor, weights: Tensor = None) -> keras.KerasTensor:
        self._check(inputs, weights)
        shape = self.compute_output_shape(inputs.shape)
        return _spec(shape, self.dtype_policy.compute_dtype, _is_ragged(inputs) and len(shape) > 2)

    def _plan(self, inputs: Tensor, weights: Tensor) -> Plan:
        self._check(inputs, weights)
        left_out = {padding_of(self._info), zero_of(self._info) if self.mask_zero else None}
        pool = Pooling(self._info, self.mode, frozenset(i for i in left_out if i is not None))
        return pool(inputs, weights)

    def _check(self, inputs: Tensor, weights: Tensor) -> None:
        check_ids(self._info, inputs)
        with Checking(self._info.name):
            if tf.TensorShape(inputs.shape).rank in (0, 1):
                raise InvalidArgumentError(
                    f"ids of shape {tuple(inputs.shape)} have no bags: give a row for each bag, "
                    "or tf.RaggedTensor.from_row_starts(ids, offsets)"
                )
            if weights is not None and self.mode == "max":
                raise InvalidArgumentError('mode "max" takes no weights')


@keras.saving.register_keras_serializable(package="rowbank")
class _NotEmpty(keras.Operation):  # type: ignore[misc]
    """The mask of string keys. Keras's own comparisons take only numbers."""

    def call(self, keys: Tensor) -> Tensor:
        return tf.math.not_equal(keys, b"")

    def compute_output_spec(self, keys: Tensor) -> keras.KerasTensor:
        return _spec(keys.shape, "bool", _is_ragged(keys))


def _to_dense(sparse: tf.SparseTensor, ids: Tensor, absent: int | bytes | None) -> Tensor:
    dense = tf.sparse.to_dense(sparse.with_values(ids), absent, validate_indices=False)
    return tf.ensure_shape(dense, sparse.shape)


def _is_ragged(inputs: Tensor) -> bool:
    return bool(getattr(inputs, "ragged", False))


def _spec(shape: tuple[int | None, ...], dtype: str, ragged: bool) -> keras.KerasTensor:
    return keras.KerasTensor(shape, dtype, **({"ragged": True} if ragged else {}))
