"""Copies a model, with plain weights in the place of its tables."""

from __future__ import annotations

import functools
import json
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from rowbank import _saved_rows
from rowbank._arrays import Floats, Ids
from rowbank._errors import InvalidTypeError
from rowbank.keras._converted import OWN_ATTRIBUTES, Converted
from rowbank.keras._copying import Copier, variable_like
from rowbank.keras._layers import Embedding, EmbeddingBag
from rowbank.keras._local_layers import (
    LocalEmbedding,
    LocalEmbeddingBag,
    LocalSparseLinear,
    LocalSparseWeight,
)
from rowbank.keras._sparse import SparseLinear, SparseWeight
from rowbank.keras._table_layer import TableLayer

_M = TypeVar("_M", bound=keras.Layer)


def to_local(model: _M) -> _M:
    """Returns a copy of the model that needs no server, and so can be exported.

    An `Embedding` over a bounded table becomes a keras.layers.Embedding. A layer over an open table
    keeps the stored rows, and gives any other id its initial value, as the servers do. The copy is
    compiled as the model is, with a fresh optimizer.
    """
    if not isinstance(model, keras.Layer):
        raise InvalidTypeError(f"expected a Keras model, not {type(model).__name__}")
    copier, layers = Copier(model, keeps_state=False), model._flatten_layers()
    shared: dict[tuple[Any, ...], Any] = {}
    for layer in layers:
        if isinstance(layer, TableLayer):
            layer.table.bank.flush()
            _replace(copier, layer, shared)
    for layer in layers:
        if isinstance(layer, Converted):
            copier.layer_as(layer, layer.plain_class, skip=OWN_ATTRIBUTES)
        elif type(layer) is SparseLinear:
            copier.layer_as(layer, LocalSparseLinear)
    local: _M = copier.copy(model)
    return local


def _replace(copier: Copier, layer: Any, shared: dict[tuple[Any, ...], Any]) -> None:
    """Makes the layer's twin. `shared` has the weights of the tables that have been fetched."""
    if isinstance(layer, Converted):
        copier.replace(layer.embeddings, variable_like(layer.embeddings, _fetch(layer)[0]))
        return
    if type(layer) not in (Embedding, EmbeddingBag, SparseWeight):
        raise InvalidTypeError(
            f"table {layer.table.name!r}: to_local() can copy Rowbank's own layers, and not their "
            f"subclass {type(layer).__name__}. Make that a layer which has one of them inside"
        )
    options = {"name": layer.name, "trainable": layer.trainable, "dtype": layer.dtype_policy}
    options["activity_regularizer"] = layer.activity_regularizer
    new = _sparse_twin(layer, options) if type(layer) is SparseWeight else _twin(layer, options)
    key = layer.table, type(layer) is SparseWeight, layer.trainable
    if key in shared:
        _tie(new, shared[key])
    shared.setdefault(key, new.weights[0])
    copier.replace(layer, new)
    if layer.built:
        copier.replace(layer.weights[0], new.weights[0])


def _twin(layer: Any, options: dict[str, Any]) -> keras.Layer:
    table = layer.table
    values, ids = _fetch(layer)
    options = options | {"mask_zero": layer.mask_zero}
    if type(layer) is Embedding and ids is None and table.padding_id is None:
        new = keras.layers.Embedding(*values.shape, "zeros", weights=[values], **options)
        new.full = functools.partial(_full, new)
        return new
    if type(layer) is Embedding:
        new = LocalEmbedding(_spec_of(layer), len(values), **options)
    else:
        new = LocalEmbeddingBag(_spec_of(layer), len(values), layer.mode, **options)
    new.embeddings.assign(values)
    if ids is not None:
        new.ids.assign(ids)
    new.build()
    return new


def _sparse_twin(layer: Any, options: dict[str, Any]) -> keras.Layer:
    variable = layer.table
    new = LocalSparseWeight(_spec_of(layer), **options)
    variable.bank.flush()
    new.values.assign(variable._values_at_one_moment())
    new.indices.assign(np.stack([variable.row_indices, variable.indices], 1))
    return new


def _tie(layer: Any, weight: keras.Variable) -> None:
    own = layer.weights[0]
    store = next(name for name, ids in layer._tracker.stored_ids.items() if id(own) in ids)
    layer._tracker.replace_tracked_value(store, own, weight)
    setattr(layer, next(name for name, one in vars(layer).items() if one is own), weight)


def _full(layer: keras.layers.Embedding) -> Any:
    return tf.cast(layer.embeddings, layer.compute_dtype)


def _fetch(layer: Any) -> tuple[Floats, Ids | None]:
    return _saved_rows.local_rows(layer._table_rows.made())


def _spec_of(layer: Any) -> dict[str, Any]:
    fields = layer.table._fields | {"name": layer._table_rows.placement.name}
    return dict(json.loads(json.dumps(fields)))
