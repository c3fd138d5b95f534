"""What a keras.layers.Embedding becomes: a layer that is an instance of its old class too."""

from __future__ import annotations

import functools
import secrets
from typing import Any

import keras
import tensorflow as tf

from rowbank import _limits
from rowbank._arrays import as_floats
from rowbank._contents import Contents, DenseRows, InitialRows
from rowbank._errors import InvalidArgumentError
from rowbank._spec import Constant, Initializer, Normal, TruncatedNormal, Uniform, Zeros
from rowbank.keras import _configs
from rowbank.keras._bridge import Tensor
from rowbank.keras._copying import Copier, take_settings
from rowbank.keras._layers import Embedding
from rowbank.keras._rows import Rows
from rowbank.keras._variable import TableVariable

_STOCK = keras.layers.Embedding
# What `_attach` and `_hold` add to a layer.
OWN_ATTRIBUTES = frozenset(
    {"_table_rows", "_base_lr", "_token", "_variable", "table_state", "supports_jit"}
)


class Converted(Embedding, _STOCK):  # type: ignore[misc, valid-type]
    """Keras's layer with a table for its weight. It takes ids as Keras's does, floats included."""

    built: bool
    plain_class: type[Any]

    input_dim: Any = None
    output_dim: Any = None
    compute_dtype: Any = _STOCK.compute_dtype
    variable_dtype: Any = _STOCK.variable_dtype
    compute_output_spec: Any = _STOCK.compute_output_spec
    get_config: Any = _STOCK.get_config

    def build(self, input_shape: Any = None) -> None:
        if not self.built:
            self._hold(_new_variable(self._table_rows))
            self._variable.regularizer = self.embeddings_regularizer
            self.built = True

    def _as_names(self, given: Tensor) -> Tensor:
        given = tf.convert_to_tensor(given)
        ids = tf.cast(given if given.dtype == tf.int64 else tf.cast(given, tf.int32), tf.int64)
        return tf.where(ids < 0, ids + self._info.rows, ids)

    def enable_lora(self, *args: Any, **kwargs: Any) -> None:
        raise InvalidArgumentError(
            f"table {self._info.name!r} cannot take LoRA: leave its layer out with filter="
        )


class _Config:
    """Comes before the layer's old class, whose config it extends."""

    plain_class: type[Any]

    def get_config(self: Any) -> dict[str, Any]:
        kind = self.plain_class
        plain = {
            "module": "keras.layers" if kind is _STOCK else kind.__module__,
            "class_name": kind.__name__,
            "registered_name": None if kind is _STOCK else keras.saving.get_registered_name(kind),
        }
        return {**super().get_config(), "table": self._described(), "plain": plain}  # type: ignore[misc]

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        own = {name: value for name, value in config.items() if name not in ("table", "plain")}
        layer = keras.saving.deserialize_keras_object({**config["plain"], "config": own})
        rows = _configs.rows_from(config["table"], functools.partial(initial_rows, layer))
        copier = Copier(layer, keeps_state=False)
        replace_weight(copier, layer, rows)
        return converted_layer(copier, layer, rows)


def replace_weight(copier: Copier, layer: Any, rows: Rows) -> None:
    """Has all that refers to the layer's weight get the table's in its place."""
    if layer.built:
        variable = _new_variable(rows)
        take_settings(variable, layer._embeddings)
        copier.replace(layer._embeddings, variable)


def converted_layer(copier: Copier, layer: Any, rows: Rows) -> Any:
    new = copier.layer_as(layer, _class_for(layer.__class__))
    new._attach(rows, None)
    if layer.built:
        new._variable = new._embeddings
    return new


def initial_rows(layer: Any) -> Contents:
    """What the layer's initializer gives. The servers draw a table above the size limit."""
    shape = layer.input_dim, layer.output_dim
    if 4 * shape[0] * shape[1] <= _limits.max_tensor_bytes():
        with tf.init_scope():
            return DenseRows(as_floats(layer.embeddings_initializer(shape, "float32"), "rows"))
    if (init := initializer_of(layer)) is None:
        raise InvalidArgumentError(
            f"layer {layer.name!r} is larger than rowbank.max_tensor_bytes(), and the servers "
            f"cannot draw its initial values by {type(layer.embeddings_initializer).__name__}. Use "
            "RandomUniform, RandomNormal, TruncatedNormal or a constant"
        )
    return InitialRows(init, seed_of(layer))


def seed_of(layer: Any) -> int:
    """An initializer that was given no seed has drawn one, by keras.utils.set_random_seed()."""
    seed = getattr(layer.embeddings_initializer, "seed", 0)
    return seed % 2**64 if isinstance(seed, int) else secrets.randbits(64)


def initializer_of(layer: Any) -> Initializer | None:
    given, kinds = layer.embeddings_initializer, keras.initializers
    if type(given) is kinds.RandomUniform:
        return Uniform(given.minval, given.maxval)
    if type(given) in (kinds.RandomNormal, kinds.TruncatedNormal):
        kind = Normal if type(given) is kinds.RandomNormal else TruncatedNormal
        return kind(given.mean, given.stddev)
    if type(given) is kinds.Constant and isinstance(given.value, int | float):
        return Constant(given.value)
    return {kinds.Zeros: Zeros(), kinds.Ones: Constant(1)}.get(type(given))


def _new_variable(rows: Rows) -> TableVariable:
    variable = TableVariable(rows, None)
    variable.casts_ids = True
    return variable


@functools.cache
def _class_for(plain: type[Any]) -> type[Any]:
    """It has the old class's name, by which Keras finds a layer's weights in a file."""
    bases = (_Config, Converted) if plain is _STOCK else (_Config, plain, Converted)
    kind = type(plain.__name__, bases, {"plain_class": plain, "__module__": "rowbank.keras"})
    # Any of these classes makes any other from its config.
    register = keras.saving.register_keras_serializable("rowbank", "ConvertedEmbedding")
    return register(kind)  # type: ignore[no-any-return]


_class_for(_STOCK)
