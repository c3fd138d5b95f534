"""Many layers that share one round trip."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, KeysView, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rowbank._arrays import as_ids
from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError, InvalidTypeError, NotFoundError
from rowbank.torch import _tracing
from rowbank.torch._layers import BagMode, Embedding, EmbeddingBag
from rowbank.torch._lookup import Request, look_up, prefetch
from rowbank.torch._tensors import eager

_Member = Table | Embedding | EmbeddingBag


class LocalCollection(nn.Module):
    """What `to_local` makes of an `EmbeddingCollection`. It calls its layers one after another."""

    layers: nn.ModuleList
    _positions: dict[str, int]

    def keys(self) -> KeysView[str]:
        """The features' names."""
        return self._positions.keys()

    def __getitem__(self, name: str) -> Any:
        """A feature's layer."""
        if name not in self._positions:
            raise NotFoundError(f"no feature {name!r}; the collection has {list(self._positions)}")
        return self.layers[self._positions[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)

    def forward(self, features: Any) -> dict[str, Tensor]:
        results = {name: self[name](*given) for name, given in self._arguments(features).items()}
        return self._spread(features, results)

    def _spread(self, features: Any, results: dict[str, Tensor]) -> dict[str, Tensor]:
        """A KeyedJaggedTensor may hold equal bags once, and say which samples have each."""
        if inverse := getattr(features, "inverse_indices_or_none", lambda: None)():
            for name, samples in zip(*inverse, strict=True):
                if name in results and _is_bag(self[name]):
                    results[name] = results[name].index_select(0, samples)
        return results

    def _arguments(self, features: Any) -> dict[str, tuple[Any, ...]]:
        """Returns the arguments of each feature's layer, in the collection's order."""
        if isinstance(features, Mapping):
            checked = {name: self._checked(name, given) for name, given in features.items()}
            return {name: checked[name] for name in self._positions if name in checked}
        if all(callable(getattr(features, name, None)) for name in ("keys", "values", "lengths")):
            return self._jagged_arguments(features)
        raise InvalidTypeError(
            f"expected a dict of features or a KeyedJaggedTensor, not {type(features).__name__}"
        )

    def _checked(self, name: str, given: Any) -> tuple[Any, ...]:
        layer = self[name]
        if not are_several(given):
            return (given,)
        most = 3 if _is_bag(layer) else 1
        if not 1 <= len(given) <= most:
            raise InvalidArgumentError(
                f"feature {name!r} has {len(given)} inputs, but an Embedding takes ids, and an "
                "EmbeddingBag (ids, offsets, per_sample_weights)"
            )
        return tuple(given)

    def _jagged_arguments(self, jagged: Any) -> dict[str, tuple[Any, ...]]:
        """A KeyedJaggedTensor has all ids in one array, by key and then by sample."""
        keys = {key: position for position, key in enumerate(jagged.keys())}
        values = jagged.values()
        lengths = as_ids(jagged.lengths(), "lengths").reshape(-1)
        weights = jagged.weights_or_none() if hasattr(jagged, "weights_or_none") else None
        if hasattr(jagged, "stride_per_key"):
            samples = list(jagged.stride_per_key())
        else:
            samples = [len(lengths) // max(len(keys), 1)] * len(keys)
        if sum(samples) != len(lengths) or lengths.sum() != len(values) or (lengths < 0).any():
            raise InvalidArgumentError(
                f"the {len(lengths)} lengths of the KeyedJaggedTensor do not divide its "
                f"{len(values)} values among its {len(keys)} keys"
            )
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        first_bags = np.concatenate([[0], np.cumsum(samples, dtype=np.int64)])

        arguments: dict[str, tuple[Any, ...]] = {}
        for name in self._positions:
            if name not in keys:
                raise NotFoundError(f"the KeyedJaggedTensor has no {name!r}, only {list(keys)}")
            layer = self[name]
            bounds = offsets[first_bags[keys[name]] : first_bags[keys[name] + 1] + 1]
            own = slice(int(bounds[0]), int(bounds[-1]))
            if _is_bag(layer):
                starts = (bounds if layer.include_last_offset else bounds[:-1]) - bounds[0]
                factors = None if weights is None else weights[own]
                arguments[name] = values[own], torch.from_numpy(starts).to(values.device), factors
            else:
                arguments[name] = (values[own],)
        return arguments


class EmbeddingCollection(LocalCollection):
    """A layer for each feature, all looked up in one round trip.

    Args:
        features: A dict from a feature's name to its layer or its table, which features may share.
            In a list, each is named after its table.
        mode: If given, a bare table becomes an `EmbeddingBag` of this mode, not an `Embedding`.
    """

    def __init__(
        self, features: Mapping[str, _Member] | Iterable[_Member], mode: BagMode | None = None
    ) -> None:
        super().__init__()
        if not isinstance(features, Iterable):
            raise InvalidTypeError(
                f"expected a dict or a list of tables or layers, not {type(features).__name__}"
            )
        if isinstance(features, Mapping):
            named = [(name, _as_layer(member, mode)) for name, member in features.items()]
        else:
            layers = [_as_layer(member, mode) for member in features]
            named = [(layer.table.name, layer) for layer in layers]
        # A ModuleDict would refuse names such as "items" and "user.id".
        self.layers = nn.ModuleList(layer for _, layer in named)
        self._positions: dict[str, int] = {}
        for position, (name, _) in enumerate(named):
            if self._positions.setdefault(name, position) != position:
                raise InvalidArgumentError(
                    f"table {name!r} is in the list twice; a dict gives each feature its own name"
                )
        if named:
            _tracing.guard(self, named[0][1].table.name)

    @eager
    def forward(self, features: Any) -> dict[str, Tensor]:
        """Each feature's result, by name and in the collection's order.

        Args:
            features: A dict from some or all of the names to ids or, for a bag, to a tuple (ids,
                offsets) or (ids, offsets, per_sample_weights). Or TorchRec's KeyedJaggedTensor
                with all of the names; its other keys are ignored.
        """
        requests = self._requests(features)
        results = dict(zip(requests, look_up(list(requests.values())), strict=True))
        return self._spread(features, results)

    @eager
    def prefetch(self, features: Any, *, max_staleness: int = 0, cache_only: bool = False) -> None:
        """Starts the lookup of a coming batch. See `Embedding.prefetch`."""
        prefetch(list(self._requests(features).values()), max_staleness, cache_only)

    def _requests(self, features: Any) -> dict[str, Request]:
        return {
            name: self[name]._request(*given) for name, given in self._arguments(features).items()
        }


def _is_bag(layer: nn.Module) -> bool:
    return hasattr(layer, "include_last_offset")


def are_several(given: Any) -> bool:
    """Whether a feature is a layer's arguments, and not its ids or keys alone."""
    if not isinstance(given, tuple | list) or len(given) == 0:
        return isinstance(given, tuple)
    # A DataLoader turns a tuple into a list, and a column of strings into a tuple.
    if isinstance(given, tuple):
        return not isinstance(given[0], str | bytes)
    return any(isinstance(one, Tensor) and one.ndim > 0 for one in given[:2])


def _as_layer(member: _Member, mode: BagMode | None) -> Embedding | EmbeddingBag:
    if isinstance(member, Embedding | EmbeddingBag):
        return member
    return Embedding(member) if mode is None else EmbeddingBag(member, mode)
