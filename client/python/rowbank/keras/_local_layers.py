"""The layers that `to_local` makes where Keras has none that would do. They need no server."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from rowbank._bags import Mode
from rowbank._errors import Checking
from rowbank._spec import TableInfo, decode_info
from rowbank.keras._bridge import Tensor, as_written
from rowbank.keras._id_layers import BagsLayer, IdsLayer, RowsLayer
from rowbank.keras._ids import as_int64
from rowbank.keras._initial_values import initial_values
from rowbank.keras._key_ids import key_ids
from rowbank.keras._matrix import SparseMatrix
from rowbank.keras._sparse import LinearLayer


class _StoredRows(IdsLayer):
    """Has all rows of a bounded table, or the `stored` rows of an open one with their rising ids.

    Any other id reads as its initial value, as it does on the servers, and gets no gradient.
    """

    def __init__(
        self, spec: dict[str, Any], stored: int, *, mask_zero: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self._own = _Spec(spec)
        self.mask_zero = mask_zero
        self.supports_jit = self._info.keys != "string"
        shape = stored, self._info.dim
        self.embeddings = self.add_weight(
            shape, "zeros", "float32", autocast=False, name="embeddings"
        )
        if self._info.rows is None:
            self.ids = self.add_weight((stored,), "zeros", "int64", trainable=False, name="ids")

    def build(self, input_shape: Any = None) -> None:
        """The weights have been made already."""

    def full(self) -> Tensor:
        return tf.cast(
            self._rows(tf.range(self._info.rows, dtype=tf.int64)), self.dtype_policy.compute_dtype
        )

    def get_config(self) -> dict[str, Any]:
        own = {
            "spec": self._own.fields,
            "stored": self.embeddings.shape[0],
            "mask_zero": self.mask_zero,
        }
        return {**super().get_config(), **own}

    @property
    def _info(self) -> TableInfo:
        return self._own.info

    def _rows(self, names: Tensor) -> Tensor:
        info = self._info
        ids = key_ids(names) if info.keys == "string" else names
        rows = (
            tf.gather(self.embeddings, ids) if info.rows is not None else self._of_open_table(ids)
        )
        if info.padding_id is None:
            return rows
        return tf.where(tf.equal(ids, info.padding_id)[..., None], tf.stop_gradient(rows), rows)

    def _of_open_table(self, ids: Tensor) -> Tensor:
        info, count = self._info, self.embeddings.shape[0]
        rows = initial_values(ids, info.dim, info.init, info.seed)
        rows = tf.cast(tf.cast(rows, info.dtype), tf.float32)
        if not count:
            return rows
        places = tf.searchsorted(self.ids, tf.reshape(ids, [-1]), out_type=tf.int64)
        places = tf.reshape(tf.minimum(places, count - 1), tf.shape(ids))
        is_stored = tf.equal(tf.gather(self.ids, places), ids)
        rows = tf.where(is_stored[..., None], tf.gather(self.embeddings, places), rows)
        return tf.ensure_shape(rows, ids.shape.concatenate([info.dim]))


class _Spec:
    """A table's spec, out of reach of Keras's tracking of attributes."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.info = decode_info(fields)


@keras.saving.register_keras_serializable(package="rowbank")
class LocalEmbedding(_StoredRows, RowsLayer):
    """An `Embedding` over a copy of its table."""

    def __init__(self, spec: dict[str, Any], stored: int, **kwargs: Any) -> None:
        super().__init__(spec, stored, **kwargs)
        self.supports_masking = self.mask_zero


@keras.saving.register_keras_serializable(package="rowbank")
class LocalEmbeddingBag(_StoredRows, BagsLayer):
    """An `EmbeddingBag` over a copy of its table."""

    def __init__(self, spec: dict[str, Any], stored: int, mode: Mode, **kwargs: Any) -> None:
        super().__init__(spec, stored, **kwargs)
        self.mode = mode
        self.supports_jit = False  # The number of distinct ids is not known beforehand.

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode}


@keras.saving.register_keras_serializable(package="rowbank")
class LocalSparseWeight(keras.layers.Layer):  # type: ignore[misc]
    """A `SparseWeight` over a copy of its variable: `values` has one for each row of `indices`."""

    def __init__(self, spec: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._own = _Spec(spec)
        count = self._info.nnz
        self.values = self.add_weight((count,), "zeros", "float32", autocast=False, name="values")
        self.indices = self.add_weight(
            (count, 2), "zeros", "int64", trainable=False, name="indices"
        )
        self.built = True

    @as_written
    def matrix(self, rows: Any = None) -> SparseMatrix:
        indices, values = tf.convert_to_tensor(self.indices), tf.convert_to_tensor(self.values)
        height = self._info.rows
        if rows is not None:
            ids = tf.ensure_shape(as_int64(self._info, rows), [None])
            bounds = [
                tf.searchsorted(indices[:, 0], ids, side, tf.int64) for side in ("left", "right")
            ]
            places = tf.ragged.range(*bounds)
            indices = tf.stack([places.value_rowids(), tf.gather(indices[:, 1], places.values)], 1)
            values = tf.gather(values, places.values)
            height = tf.size(ids, tf.int64) if ids.shape[0] is None else ids.shape[0]
        values = tf.cast(values, self.compute_dtype)
        return SparseMatrix._of(indices, values, (height, self._info.dim))

    def call(self, inputs: Tensor) -> Tensor:
        with Checking(self._info.name):
            return self.matrix() @ inputs

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape[:-2], self._info.rows, *input_shape[1:][-1:])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "spec": self._own.fields}

    @property
    def _info(self) -> TableInfo:
        return self._own.info


@keras.saving.register_keras_serializable(package="rowbank")
class LocalSparseLinear(LinearLayer):
    """A `SparseLinear` over a `LocalSparseWeight`."""

    def __init__(
        self, spec: dict[str, Any], *, use_bias: bool = False, activation: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        weight = LocalSparseWeight(
            spec, trainable=self.trainable, dtype=self.dtype_policy, name="weight"
        )
        self._set_up(weight, use_bias, activation)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "spec": self.weight._own.fields}
