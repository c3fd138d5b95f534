"""Notices a loader whose batches would change if they were read one step early."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from rowbank._errors import FailedPreconditionError
from rowbank._frameworks import is_instance

_T = TypeVar("_T")


class RandomUse:
    """Watches whether a loader draws from a global generator, as the rest of the program may."""

    def __init__(self) -> None:
        self._used: set[str] = set()

    def read(self, read: Callable[[], _T]) -> _T:
        """Calls `read`, which reads a batch at its usual time."""
        before = _generator_states()
        batch = read()
        self._note_draws(before)
        return batch

    def read_early(self, read: Callable[[], _T]) -> tuple[_T, Callable[[], None]]:
        """Calls `read` and undoes its draws. Call the second result when the batch is due.

        That redoes the draws, or raises once if others have taken the same numbers meanwhile.
        """
        before = _generator_states()
        batch = read()
        after = self._note_draws(before)
        for name in after:
            before[name].restore()

        def redo_draws() -> None:
            drawn = after.copy()
            after.clear()
            if any(_generator_states()[name] != before[name] for name in drawn):
                raise FailedPreconditionError(f"a batch was read early, but {self.obstacle()}")
            for state in drawn.values():
                state.restore()

        return batch, redo_draws

    def _note_draws(self, before: dict[str, _State]) -> dict[str, _State]:
        """Returns the present states of the generators that have been drawn from."""
        now = _generator_states()
        drawn = {name: now[name] for name, state in before.items() if state != now[name]}
        self._used.update(drawn)
        return drawn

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


@dataclass
class _State:
    value: object
    restore: Callable[[], object] = field(compare=False)


def _generator_states() -> dict[str, _State]:
    python, numpy = random.getstate(), np.random.get_state()
    _, key, *rest = numpy
    states = {
        "Python": _State(python, partial(random.setstate, python)),
        "NumPy": _State((np.asarray(key).tobytes(), rest), partial(np.random.set_state, numpy)),
    }
    if (torch := sys.modules.get("torch")) is not None:
        state = torch.get_rng_state()
        states["PyTorch"] = _State(state.numpy().tobytes(), partial(torch.set_rng_state, state))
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
