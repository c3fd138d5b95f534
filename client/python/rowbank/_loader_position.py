"""Keeps a batch that has been read early from showing in its loader's position."""

from __future__ import annotations

import copy
import sys
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from rowbank._frameworks import is_instance
from rowbank._loader_parts import parts_of

_T = TypeVar("_T")

# What a loader that Accelerate has prepared tells the accelerator and a checkpoint.
_ACCELERATE_FIELDS = ("end_of_dataloader", "remainder", "dl_state_dict")


class Position:
    """The position of one pass over a loader, from its first batch on.

    Accelerate's loaders and torchdata's StatefulDataLoader go on showing the position of the loop's
    batch. Any other loader that can be asked for a position is an obstacle to reading early.
    """

    def __init__(self, loader: object, source: Iterator[Any]) -> None:
        self._loader = loader
        self._source: Any = source
        self._is_torchdata = is_instance(
            source,
            "torchdata.stateful_dataloader.stateful_dataloader",
            "_StatefulBaseDataLoaderIter",
        )
        # Accelerate goes on listing a loader whose loop was left by a break.
        self._left = {id(one) for one in _accelerate_loaders() if one.end_of_dataloader}

    def obstacle(self) -> str | None:
        if self._is_torchdata:
            return None
        for part in parts_of(self._loader, self._source):
            is_private = part is self._source and part is not self._loader
            if not is_private and _has_position(part):
                return (
                    f"a checkpoint would find the {type(part).__name__} one batch further. Give "
                    "the pipeline a StatefulDataLoader with nothing around it, or a loader that "
                    "keeps no position"
                )
        return None

    def is_at_end(self) -> bool:
        """Whether the next read would make the accelerator forget the loader of this batch."""
        loaders = _accelerate_loaders()
        return any(one.end_of_dataloader and id(one) not in self._left for one in loaders)

    def read_early(self, read: Callable[[], Callable[[], _T]]) -> Callable[[], _T]:
        """Calls `read`, and holds the position back until what that returns is called."""
        before = [(loader, _fields_of(loader)) for loader in _accelerate_loaders()]
        state = copy.deepcopy(self._source.state_dict()) if self._is_torchdata else None
        give = read()
        releases = [_hold_fields(loader, fields) for loader, fields in before]
        if state is not None:
            releases.append(_hold_state(self._source, state))

        def release_and_give() -> _T:
            for release in releases:
                release()
            return give()

        return release_and_give


def _has_position(part: object) -> bool:
    """Whether a checkpoint of PyTorch's, Grain's or TensorFlow's can ask it how far it has come."""
    if is_instance(part, "tensorflow.python.data.ops.iterator_ops", "IteratorBase"):
        return True
    return hasattr(type(part), "state_dict") or hasattr(type(part), "get_state")


def _accelerate_loaders() -> list[Any]:
    """Returns the prepared loaders that are in the middle of a pass."""
    if (module := sys.modules.get("accelerate.state")) is None:
        return []
    return [one for one in module.GradientState().dataloader_references if one is not None]


def _fields_of(loader: Any) -> dict[str, Any]:
    return {name: vars(loader)[name] for name in _ACCELERATE_FIELDS if name in vars(loader)}


def _hold_fields(loader: Any, before: dict[str, Any]) -> Callable[[], None]:
    now = _fields_of(loader)
    changed = {name: now[name] for name, value in before.items() if now[name] is not value}
    vars(loader).update(before)
    return partial(vars(loader).update, changed)


def _hold_state(iterator: Any, state: dict[str, Any]) -> Callable[[], None]:
    """A StatefulDataLoader asks its iterator for its state, also after a break."""
    weak = weakref.proxy(iterator)  # A cycle would keep its workers running.

    def release() -> None:
        for name in ("state_dict", "_reset"):
            weak.__dict__.pop(name, None)

    def reset(*arguments: Any, **options: Any) -> None:
        """With persistent workers, the next pass uses the same iterator."""
        release()
        weak._reset(*arguments, **options)

    iterator.state_dict, iterator._reset = partial(copy.deepcopy, state), reset
    return release
