"""Many features in one round trip, for a model that is not functional."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import keras

from rowbank._bags import Mode
from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError, InvalidTypeError
from rowbank.keras import _lookups
from rowbank.keras._bridge import Tensor, as_written
from rowbank.keras._layers import Embedding, EmbeddingBag
from rowbank.keras._lookups import Call


@keras.saving.register_keras_serializable(package="rowbank")
class EmbeddingCollection(keras.layers.Layer):  # type: ignore[misc]
    """Turns `{name: ids}` into `{name: rows}`, in the collection's order and in one round trip.

    A bag's input may be a pair of ids and weights. The input may leave features out.

    Args:
        features: For each name a layer, or a table that is to get one. A list of tables names each
            feature after its table. `keras.layers.Embedding` will do, for `convert` to move.
        mode: If given, a bare table gets an `EmbeddingBag` of this mode, and not an `Embedding`.
        **kwargs: `name`, `trainable`, `dtype` and the like, as for any layer.
    """

    def __init__(
        self,
        features: Mapping[str, Table | keras.Layer] | Iterable[Table],
        mode: Mode | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        if not isinstance(features, Mapping):
            tables = list(features)
            features = {getattr(table, "name", ""): table for table in tables}
            if len(features) < len(tables):
                raise InvalidArgumentError("two features have one name: give a dict of them")
        self.features = {name: self._layer_of(name, one, mode) for name, one in features.items()}

    def __getitem__(self, name: str) -> keras.Layer:
        return self.features[name]

    def build(self, input_shape: Any = None) -> None:
        for layer in self.features.values():
            if not layer.built:
                layer.build(None)

    @as_written
    def call(self, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
        calls = self._calls(inputs)
        with _lookups.together([one for one in calls.values() if _lookups.can_join(one.layer)]):
            return {name: call.layer(*_arguments(call)) for name, call in calls.items()}

    def compute_mask(self, inputs: Any, previous_mask: Any = None) -> None:
        """The results keep the masks that their layers gave them."""

    def compute_output_spec(self, inputs: Mapping[str, Any]) -> dict[str, keras.KerasTensor]:
        calls = self._calls(inputs).items()
        return {name: call.layer.compute_output_spec(*_arguments(call)) for name, call in calls}

    def get_config(self) -> dict[str, Any]:
        features = [[name, keras.layers.serialize(one)] for name, one in self.features.items()]
        return {**super().get_config(), "features": features}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> EmbeddingCollection:
        features = {name: keras.layers.deserialize(one) for name, one in config["features"]}
        return cls(**{**config, "features": features})

    def _layer_of(self, name: str, feature: Any, mode: Mode | None) -> keras.Layer:
        if isinstance(feature, keras.Layer):
            return feature
        if not isinstance(feature, Table):
            raise InvalidTypeError(
                f"feature {name!r} must be a table or a layer, not {type(feature).__name__}"
            )
        options = {"trainable": self.trainable, "dtype": self.dtype_policy}
        return EmbeddingBag(feature, mode, **options) if mode else Embedding(feature, **options)

    def _calls(self, inputs: Mapping[str, Any]) -> dict[str, Call]:
        if not isinstance(inputs, Mapping):
            raise InvalidTypeError(f"expected a dict of features, not {type(inputs).__name__}")
        if unknown := [name for name in inputs if name not in self.features]:
            raise InvalidArgumentError(
                f"the collection has no feature {unknown[0]!r}, only {list(self.features)}"
            )
        given = {name: inputs[name] for name in self.features if name in inputs}
        return {
            name: Call(self.features[name], *(one if isinstance(one, tuple | list) else [one]))
            for name, one in given.items()
        }


def _arguments(call: Call) -> list[Tensor]:
    return [call.inputs] if call.weights is None else [call.inputs, call.weights]
