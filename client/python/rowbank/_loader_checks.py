"""Notices a loader whose batches would change if they were read one step early."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rowbank._arrays import is_instance
from rowbank._errors import FailedPreconditionError


class RandomUse:
    """Watches whether a loader draws from a global generator, as the rest of the program may."""

    def __init__(self) -> None:
        self._used: dict[str, object] = {}  # The state in which the loader has left each.

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Surrounds each read of a batch."""
        before = _generator_states()
        yield
        after = _generator_states()
        self._used |= {name: after[name] for name, state in before.items() if state != after[name]}

    def check_order(self) -> None:
        """Raises if a batch that was read early has taken numbers that were the loop's."""
        if any(state != _generator_states()[name] for name, state in self._used.items()):
            raise FailedPreconditionError(f"a batch was read early, but {self.obstacle()}")

    def obstacle(self) -> str | None:
        if not self._used:
            return None
        return (
            f"the loader draws from the global generator of {min(self._used)}, whose other users "
            "would get other numbers. Give the loader a generator of its own, or workers"
        )


class BufferCheck:
    """Remembers what a batch holds, to tell whether reading the next one changes that."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch
        self._contents = [_contents_of(array) for array in _arrays_in(batch)]

    def obstacle(self) -> str | None:
        if [_contents_of(array) for array in _arrays_in(self._batch)] == self._contents:
            return None
        return "the loader writes each batch over the one before. Have it return copies"


def _generator_states() -> dict[str, object]:
    _, key, *rest = np.random.get_state()
    states: dict[str, object] = {
        "Python": random.getstate(),
        "NumPy": (np.asarray(key).tobytes(), rest),
    }
    if (torch := sys.modules.get("torch")) is not None:
        states["PyTorch"] = torch.get_rng_state().numpy().tobytes()
    return states


def _arrays_in(value: Any, depth: int = 4) -> Iterator[Any]:
    """Also gives the numbers and strings that lie in its lists, tuples, dicts and attributes."""
    if isinstance(value, np.ndarray | int | float | str | bytes) or _is_tensor(value):
        yield value
    elif depth > 0:
        if isinstance(value, Mapping):
            members = list(value.values())
        elif isinstance(value, list | tuple):
            members = list(value)
        else:
            members = list(getattr(value, "__dict__", {}).values())
        for member in members:
            yield from _arrays_in(member, depth - 1)


def _is_tensor(value: Any) -> bool:
    return is_instance(value, "torch", "Tensor")


def _contents_of(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if not _is_tensor(value):
        return repr(value)
    torch = sys.modules["torch"]
    if value.layout != torch.strided or value.is_nested or value.is_meta:
        return id(value)
    return hash(value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes())
