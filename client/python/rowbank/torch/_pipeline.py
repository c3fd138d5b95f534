"""Has a model's rows fetched one batch ahead."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from torch import nn

from rowbank._errors import InvalidArgumentError, InvalidTypeError
from rowbank._pipeline import Pipeline, check_callable
from rowbank.torch._collection import EmbeddingCollection, are_several
from rowbank.torch._lookup import Request, look_ahead
from rowbank.torch._requests import bags_request, rows_request
from rowbank.torch._weight import weights_of

_B = TypeVar("_B")


def pipeline(
    loader: Iterable[_B],
    model: nn.Module,
    inputs: Callable[[_B], Mapping[Any, Any] | Iterable[tuple[Any, Any]]],
) -> Pipeline[_B]:
    """Gives the loader's batches, and has each one's rows fetched while the loop is on the last.

    The results are those of the plain loop, bit for bit, and so is the position that a checkpoint
    gets from the loader. A loader for which that cannot be kept is not read ahead.

    Args:
        loader: Any iterable of batches.
        model: Has the layers.
        inputs: Is given a batch, and returns a dict from each layer, or its path in the model, to
            what the model will pass it: ids, a bag's tuple of arguments, or a collection's
            features. For a layer that is called twice, it returns a list of pairs instead. A layer
            that has no table is passed over.
    """
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    check_callable(inputs)

    def announce(batch: _B) -> None:
        given = inputs(batch)
        if not isinstance(given, Mapping | list | tuple):
            raise InvalidTypeError(
                f"inputs must return a dict from layers to their ids, not {type(given).__name__}"
            )
        pairs = given.items() if isinstance(given, Mapping) else given
        look_ahead([one for key, ids in pairs for one in _requests(_layer(model, key), ids)])

    return Pipeline(loader, announce)


def _layer(model: nn.Module, key: Any) -> nn.Module:
    if isinstance(key, nn.Module):
        return key
    if not isinstance(key, str):
        raise InvalidTypeError(f"expected a layer or its path, not {type(key).__name__}")
    try:
        return model.get_submodule(key)
    except AttributeError as error:
        raise InvalidArgumentError(f"the model has no layer {key!r}: {error}") from None


def _requests(layer: nn.Module, given: Any) -> list[Request]:
    if isinstance(layer, EmbeddingCollection):
        return list(layer._requests(given).values())
    if not isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        if not any(weights_of(module) for module in layer.modules()):
            return []
        raise InvalidTypeError(
            "a pipeline fetches for an Embedding, an EmbeddingBag or an EmbeddingCollection, not "
            f"for a {type(layer).__name__}"
        )
    if "weight" not in weights_of(layer):
        return []
    ids, offsets, *_ = (*given, None) if are_several(given) else (given, None)
    # A converted layer may be of the user's own subclass.
    if isinstance(layer, nn.Embedding):
        return [rows_request(layer.weight, ids, layer.padding_idx)]
    options: dict[str, Any] = {
        "mode": layer.mode,
        "include_last_offset": layer.include_last_offset,
        "padding": layer.padding_idx,
    }
    return [bags_request(layer.weight, ids, offsets, None, **options)]
