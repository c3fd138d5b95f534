"""Copies a model, with tables in the place of its embeddings' weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import keras

from rowbank import _conversion
from rowbank._arrays import as_floats, as_text
from rowbank._bank import Bank, Table
from rowbank._contents import Contents, DenseRows
from rowbank._creation import check_not_both
from rowbank._errors import Checking, InvalidArgumentError, InvalidTypeError
from rowbank._placement import Placement
from rowbank._saved_rows import check_finite
from rowbank._spec import SGD, Optimizer, Zeros
from rowbank.keras import _converted, _patches, _rules
from rowbank.keras._copying import Copier
from rowbank.keras._rows import Rows
from rowbank.keras._table_layer import TableLayer

_M = TypeVar("_M", bound=keras.Layer)


def convert(
    model: _M,
    bank: Bank,
    *,
    prefix: str = "",
    optimizer: Optimizer | keras.Optimizer | None = None,
    filter: Callable[[str, keras.Layer], bool] | None = None,
    resume: bool = False,
    reset: bool = False,
) -> _M:
    """Returns a copy of `model` in which every keras.layers.Embedding has a table for its weight.

    The copy has the model's weights and, if that is compiled, its optimizer with its state. A table
    is named `prefix` + the names of the layers that lead to it, joined by slashes.

    Args:
        optimizer: A rule of Rowbank's, which the tables then keep. By default they take the rule of
            the optimizer that steps them. Passing that optimizer spares the servers one copy.
        filter: Is given a layer's path and the layer, and returns whether to move it.
        resume: Where a table of that name exists, keeps its rows in place of the layer's.
        reset: Replaces such a table, even if it has been trained.
    """
    if not isinstance(model, keras.Layer) or not isinstance(bank, Bank):
        raise InvalidTypeError(
            f"expected a Keras model and a rowbank.Bank, not {type(model).__name__} and "
            f"{type(bank).__name__}"
        )
    check_not_both(reset, resume)
    _patches.install()
    follows = not isinstance(optimizer, Optimizer)
    rule = _first_rule(optimizer or getattr(model, "optimizer", None))
    layers: dict[str, Any] = {}
    for path, layer in _paths(model, "", set()):
        if isinstance(layer, TableLayer):
            raise InvalidArgumentError(f"layer {path or layer.name!r} has a table already")
        if isinstance(layer, keras.layers.Embedding) and (filter is None or filter(path, layer)):
            name = as_text(prefix, "prefix") + (path or layer.name)
            _check(name, layer, is_repeated=name in layers)
            layers[name] = layer
    if not (layers or filter or model.built):
        raise InvalidArgumentError(
            "the model has no keras.layers.Embedding to convert. If it makes them in build(), "
            "build it first"
        )
    wanted = {name: _describe(bank, name, layer, rule) for name, layer in layers.items()}
    if resume:
        for table in wanted.values():
            _conversion.check_resumable(table)

    # The model is copied first, so that no table has changed if that fails.
    rows = {
        name: Rows(Placement(table, follows_optimizer=follows)) for name, table in wanted.items()
    }
    copier = Copier(model, keeps_state=True)
    for name, layer in layers.items():
        _converted.replace_weight(copier, layer, rows[name])
    for name, layer in layers.items():
        _converted.converted_layer(copier, layer, rows[name])
    new: _M = copier.copy(model)
    for name, layer in layers.items():
        rows[name].placement = _conversion.place(
            wanted[name], _contents_of(layer), follows_optimizer=follows, resume=resume, reset=reset
        )
    return new


def _paths(layer: keras.Layer, path: str, seen: set[int]) -> Iterator[tuple[str, keras.Layer]]:
    if id(layer) not in seen:
        seen.add(id(layer))
        yield path, layer
        for child in layer._flatten_layers(include_self=False, recursive=False):
            yield from _paths(child, f"{path}/{child.name}".removeprefix("/"), seen)


def _first_rule(optimizer: Any) -> Optimizer:
    if isinstance(optimizer, Optimizer):
        return optimizer
    if optimizer is not None and not isinstance(optimizer, keras.Optimizer):
        raise InvalidTypeError(
            "optimizer must be a rule such as rowbank.Adagrad() or a Keras optimizer, not "
            f"{optimizer!r}"
        )
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    return (optimizer and _rules.rule_of(optimizer)) or SGD()


def _check(name: str, layer: Any, *, is_repeated: bool) -> None:
    """Refuses, before anything has changed, a layer that cannot be moved."""
    problem = None
    if is_repeated:
        problem = "another layer has the same name"
    elif layer.embeddings_constraint is not None:
        problem = "it has an embeddings_constraint"
    elif layer.lora_rank:
        problem = "it uses LoRA"
    elif layer.quantization_mode is not None or layer.variable_dtype != "float32":
        problem = "its weight is not float32"
    if problem is not None:
        raise InvalidArgumentError(
            f"layer {name!r} cannot be converted, because {problem}. Leave it out with filter="
        )
    if layer.built:
        with Checking(name):
            check_finite(as_floats(layer.embeddings.numpy(), "the weight"), "the weight's numbers")
    elif _converted.initializer_of(layer) is None:
        _converted.initial_rows(layer)


def _describe(bank: Bank, name: str, layer: Any, rule: Optimizer) -> Table:
    init = _converted.initializer_of(layer) or Zeros()
    shape = layer.input_dim, layer.output_dim
    return _conversion.describe_matrix(bank, name, shape, rule, init, _converted.seed_of(layer))


def _contents_of(layer: Any) -> Contents:
    if layer.built:
        return DenseRows(as_floats(layer.embeddings.numpy(), "the weight"))
    return _converted.initial_rows(layer)
