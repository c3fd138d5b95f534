"""The layers that take ids: Embedding and EmbeddingBag, and their bases."""

from __future__ import annotations

import json
import math
from typing import Any, TypeVar, get_args

import keras
import numpy as np
import tensorflow as tf

from rowbank._arrays import ArrayLike, as_float, as_floats
from rowbank._bags import Mode
from rowbank._bank import Table
from rowbank._errors import (
    Checking,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
)
from rowbank.keras._bridge import Tensor
from rowbank.keras._ids import as_names, check_ids, padding_of, zero_of
from rowbank.keras._pooling import Pooling
from rowbank.keras._saving import check_mark, save_mark
from rowbank.keras._variable import TableVariable

_Layer = TypeVar("_Layer", bound="_IdsLayer")

_PRETRAINED = "from_pretrained(matrix, table) or table.assign(ids, rows) sets the rows"
# Arguments of keras.layers.Embedding, and what does their work.
_INSTEAD = {
    "input_dim": "create_table(rows=...) bounds the ids",
    "output_dim": "create_table(dim=...) sets the width",
    "weights": _PRETRAINED,
    "embeddings_initializer": f"create_table(init=...) sets initial values, and {_PRETRAINED}",
    "embeddings_regularizer": "use activity_regularizer, or weight_decay in the table's optimizer",
    "embeddings_constraint": "the table's optimizer has max_norm",
}


class TableLayer(keras.layers.Layer):  # type: ignore[misc]
    """What all layers over a table share: its rate, and saving."""

    _SETS_VALUES = _PRETRAINED

    def __init__(self, table: Table, *, base_lr: float | None = None, **kwargs: Any) -> None:
        if base_lr is not None:
            with Checking(table.name):
                base_lr = as_float(base_lr, "base_lr")
                if not 0 < base_lr < math.inf:
                    raise InvalidArgumentError(f"base_lr must be above zero, not {base_lr}")
        super().__init__(**kwargs)
        self._table = table
        self._base_lr = base_lr
        self.supports_jit = False

    @property
    def table(self) -> Table:
        return self._table

    def set_weights(self, weights: Any) -> None:
        if any(np.size(one) for one in weights):
            raise InvalidArgumentError(
                f"the rows of table {self._table.name!r} are not Keras weights: {self._SETS_VALUES}"
            )
        super().set_weights(weights)

    def get_config(self) -> dict[str, Any]:
        # Keras would give the reference's tuples an encoding of its own.
        table = json.loads(json.dumps(self._table._reference()))
        return {**super().get_config(), "table": table, "base_lr": self._base_lr}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**with_table(config))

    def save_own_variables(self, store: Any) -> None:
        save_mark(self._table, store)

    def load_own_variables(self, store: Any) -> None:
        check_mark(self._table, store)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Any:
        if save_type == "savedmodel":
            raise FailedPreconditionError(
                f"a SavedModel cannot call table {self._table.name!r}: save a .keras file, or "
                "export a model with keras.layers.Embedding(..., weights=[table.to_dense()])"
            )
        return super()._trackable_children(save_type, **kwargs)

    def _as_output(self, rows: Tensor) -> Tensor:
        return tf.cast(rows, self.dtype_policy.compute_dtype)


def with_table(config: dict[str, Any]) -> dict[str, Any]:
    """A layer's config, with a handle in the place of its table's reference."""
    table = Table._from_reference(config["table"])
    table.describe()  # Fails now, rather than at the first batch, if the table is gone.
    return {**config, "table": table}


class _IdsLayer(TableLayer):
    """What the layers that take ids share."""

    def __init__(
        self, table: Table, *, mask_zero: bool = False, base_lr: float | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(table, Table):
            raise InvalidTypeError(
                f"{type(self).__name__} takes a table from bank.create_table() or bank.table(), "
                f"not {type(table).__name__}"
            )
        for name, instead in _INSTEAD.items():
            if name in kwargs:
                raise InvalidArgumentError(f"{type(self).__name__} takes no {name}: {instead}")
        super().__init__(table, base_lr=base_lr, **{**kwargs, "autocast": False})
        self.mask_zero = bool(mask_zero)

    @classmethod
    def from_pretrained(
        cls: type[_Layer],
        embeddings: ArrayLike,
        table: Table,
        *,
        trainable: bool = False,
        **kwargs: Any,
    ) -> _Layer:
        """Copies a matrix into rows 0, 1, ... of `table`, and returns a layer over the table.

        The layer is frozen unless `trainable` is true. Other arguments go to the layer.
        """
        layer = cls(table, trainable=trainable, **kwargs)
        with Checking(table.name, write=True):
            matrix = as_floats(embeddings, "embeddings")
            if matrix.ndim != 2:
                raise InvalidArgumentError(f"embeddings must be a matrix, not {matrix.shape}")
        table.assign(np.arange(len(matrix)), matrix)
        return layer

    @property
    def input_dim(self) -> int | None:
        """The table's `rows`."""
        return self._table.rows

    @property
    def output_dim(self) -> int:
        """The table's `dim`."""
        return self._table.dim

    @property
    def embeddings(self) -> Tensor:
        raise AttributeError(
            f"the rows of table {self._table.name!r} are on the servers: layer.full() gives them "
            "as a trainable tensor, and layer.table reads and writes them"
        )

    # A Sequential without an Input casts its data to its first layer's compute_dtype, and Keras
    # wants variable_dtype to agree with one that is not a float. The result follows dtype_policy.
    @property
    def compute_dtype(self) -> str:
        return "string" if self._table.keys == "string" else "int64"

    @property
    def variable_dtype(self) -> str:
        return self.compute_dtype

    @property
    def dtype(self) -> str:
        return str(self.dtype_policy.variable_dtype)

    def full(self) -> Tensor:
        """All of a table created with `rows=`, as a trainable tensor: for tied weights.

        Its gradient names every row, so the whole table travels both ways in each step.
        """
        if self._table.rows is None:
            raise InvalidArgumentError(
                f"table {self._table.name!r}: full() needs a table created with rows="
            )
        return self._rows(tf.range(self._table.rows, dtype=tf.int64))

    def prefetch(self, ids: Tensor) -> Tensor:
        """Warms the servers' caches for dense, ragged or sparse ids, and returns them as they are.

        It suits `tf.data.Dataset.map`, which works ahead of the model. See `Table.prefetch`.
        """
        flat = ids.flat_values if isinstance(ids, tf.RaggedTensor) else ids
        flat = as_names(self._table, flat.values if isinstance(flat, tf.SparseTensor) else flat)
        if tf.executing_eagerly():
            self._table.prefetch(flat.numpy())
        else:
            # Unlike a lookup, it needs no place in the order of the graph's calls.
            tf.numpy_function(self._table.prefetch, [flat], [], name="rowbank_prefetch")
        return ids

    def build(self, input_shape: Any = None) -> None:
        if not self.built:
            self._variable = TableVariable(self._table, self._base_lr)
            self._variable.trainable = self.trainable

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mask_zero": self.mask_zero}

    def _rows(self, ids: Tensor) -> Tensor:
        if not self.built:
            self.build()
        return self._as_output(self._variable.lookup(ids))


@keras.saving.register_keras_serializable(package="rowbank")
class Embedding(_IdsLayer):
    """In place of `keras.layers.Embedding`: the rows of dense, ragged or sparse integer ids.

    Any Keras optimizer trains it, by pushing its gradient to the table's own optimizer. Ragged ids
    give ragged rows. Sparse ids give dense rows, and an absent entry counts as the table's padding
    id, or else as id 0.

    Over a table of string keys it takes tf.string, and the empty string stands for id 0.

    Args:
        table: Where the rows are. Saved and cloned models refer to the same live rows.
        mask_zero: Whether to give later layers a mask that hides id 0.
        base_lr: The Keras optimizer's rate at which the table learns at its own `lr`; the two
            then change in proportion. By default, the rate that the optimizer was made with.
        **kwargs: `name`, `trainable`, `dtype` and the like, as for any layer.
    """

    def __init__(
        self, table: Table, *, mask_zero: bool = False, base_lr: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(table, mask_zero=mask_zero, base_lr=base_lr, **kwargs)
        self.supports_masking = self.mask_zero

    def call(self, inputs: Tensor) -> Tensor:
        if isinstance(inputs, tf.RaggedTensor):
            return inputs.with_flat_values(self.call(inputs.flat_values))
        if isinstance(inputs, tf.SparseTensor):
            ids = _to_dense(inputs, as_names(self._table, inputs.values), padding_of(self._table))
        else:
            ids = as_names(self._table, inputs)
        return self._as_output(self._variable.lookup(ids))

    def compute_mask(self, inputs: Tensor, mask: Tensor = None) -> Tensor:
        if not self.mask_zero:
            return None
        if isinstance(inputs, tf.SparseTensor):
            inputs = _to_dense(inputs, as_names(self._table, inputs.values), None)
        if self._table.keys == "string":
            return _NotEmpty()(inputs)
        return keras.ops.not_equal(inputs, 0)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape, self._table.dim)

    def compute_output_spec(self, inputs: Tensor) -> keras.KerasTensor:
        check_ids(self._table, inputs)
        shape = self.compute_output_shape(inputs.shape)
        return _spec(shape, self.dtype_policy.compute_dtype, _is_ragged(inputs))


@keras.saving.register_keras_serializable(package="rowbank")
class EmbeddingBag(_IdsLayer):
    """Pools the last axis of dense, ragged or sparse ids: `layer(ids)` or `layer(ids, weights)`.

    The weights are laid out as the ids are, and get a gradient. The table's padding id is left out
    of its bag, and an empty bag gives zeros.

    Args:
        table: As for `Embedding`, and so are `base_lr` and `**kwargs`.
        mode: "sum", "mean", "sqrtn" or "max", as `rowbank.Bags` defines them.
        mask_zero: Whether to leave id 0 out of its bag.
    """

    def __init__(
        self,
        table: Table,
        mode: Mode = "mean",
        *,
        mask_zero: bool = False,
        base_lr: float | None = None,
        **kwargs: Any,
    ) -> None:
        if mode not in get_args(Mode):
            raise InvalidArgumentError(f"mode must be one of {get_args(Mode)}, not {mode!r}")
        super().__init__(table, mask_zero=mask_zero, base_lr=base_lr, **kwargs)
        self.mode = mode

    def call(self, inputs: Tensor, weights: Tensor = None) -> Tensor:
        self._check(inputs, weights)
        left_out = {padding_of(self._table), zero_of(self._table) if self.mask_zero else None}
        pool = Pooling(self._variable, self.mode, frozenset(i for i in left_out if i is not None))
        return self._as_output(pool(inputs, weights))

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape[:-1], self._table.dim)

    def compute_output_spec(self, inputs: Tensor, weights: Tensor = None) -> keras.KerasTensor:
        self._check(inputs, weights)
        shape = self.compute_output_shape(inputs.shape)
        return _spec(shape, self.dtype_policy.compute_dtype, _is_ragged(inputs) and len(shape) > 2)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode}

    def _check(self, inputs: Tensor, weights: Tensor) -> None:
        check_ids(self._table, inputs)
        with Checking(self._table.name):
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
