"""Reads a loader one batch ahead, so that the next batch's rows are fetched during this one."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from typing import Any, Generic, TypeVar, cast

from rowbank._arrays import ArrayLike
from rowbank._bags import Bags
from rowbank._bank import Bank, Table, _pairs
from rowbank._errors import InvalidTypeError, OutOfRangeError
from rowbank._loader_checks import BufferCheck, RandomUse
from rowbank._loader_position import Position

_B = TypeVar("_B")
# What gives a batch that has been read early, and what redoes that read's random draws.
_Early = tuple[Callable[[], _B], Callable[[], None]]

_log = logging.getLogger("rowbank")


def pipeline(
    batches: Iterable[_B],
    lookups: Callable[[_B], Mapping[Table, ArrayLike | Bags] | Iterable[tuple[Table, Any]]],
) -> Pipeline[_B]:
    """Gives the same batches, and has each one's rows fetched while the loop is on the one before.

    The loop's results do not change. Use `Bank.step` in it, which then waits only for the rows that
    the next batch shares.

    Args:
        batches: Any iterable, such as a data loader.
        lookups: Is given a batch, and returns what the loop will pass to `Bank.lookup` for it.
    """

    def announce(batch: _B) -> None:
        by_bank: dict[Bank, list[tuple[Table, Any]]] = {}
        for table, ids in _pairs(lookups(batch), "ids"):
            by_bank.setdefault(table.bank, []).append((table, ids))
        for bank, own in by_bank.items():
            bank.look_ahead(own)

    check_callable(lookups)
    return Pipeline(batches, announce)


def check_callable(function: object) -> None:
    if not callable(function):
        raise InvalidTypeError(
            f"a pipeline needs a function from a batch to its ids, not {type(function).__name__}"
        )


class Pipeline(Generic[_B]):
    """What `pipeline` returns. It can be iterated as often as its loader, and has its length.

    Reading a batch early would change the results if the loader wrote it over the one before, drew
    from a global random generator, or gave a checkpoint the position after it. So the second batch
    of each pass is read at its usual time, and later ones are read early only if none of that has
    been seen. Accelerate's loaders and torchdata's StatefulDataLoader are read early, and go on
    showing the position of the loop's batch.

    It has the loader's `state_dict` and `load_state_dict`, if the loader has them.
    """

    def __init__(self, batches: Iterable[_B], announce: Callable[[_B], None]) -> None:
        if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
            raise InvalidTypeError(f"batches must be iterable, not {type(batches).__name__}")
        self._batches = batches
        self._announce = announce
        self._early: list[_Early[_B]] = []
        self._warned = False
        for name in ("state_dict", "load_state_dict"):
            if hasattr(batches, name):
                setattr(self, name, getattr(batches, name))

    def __len__(self) -> int:
        return len(cast(Sized, self._batches))

    def __iter__(self) -> Iterator[_B]:
        source = iter(self._batches)
        # After a break an iterator goes on where it was, and any other loader starts over.
        early = self._early if source is self._batches else []
        with contextlib.suppress(_Exhausted):
            first = _take(early) if early else _next_of(source)
            randomness, position = RandomUse(), Position(self._batches, source)
            yield first
            buffers = BufferCheck(first)
            batch = randomness.read(lambda: _next_of(source))
            obstacle = buffers.obstacle() or position.obstacle()
            del first, buffers
            while True:
                if obstacle := obstacle or randomness.obstacle():
                    self._warn(obstacle)
                    yield batch
                    while True:  # `yield from` would close a generator at a break.
                        yield _next_of(source)
                if position.is_at_end():
                    yield batch
                    batch = randomness.read(lambda: _next_of(source))
                    continue
                read = partial(position.read_early, lambda: self._read_early(source))
                early.append(randomness.read_early(read))
                yield batch
                batch = _take(early)

    def _read_early(self, source: Iterator[_B]) -> Callable[[], _B]:
        """An error waits until the plain loop would have met it."""
        try:
            batch = _next_of(source)
        except Exception as error:
            failure = error

            def fail() -> _B:
                raise failure

            return fail
        with contextlib.suppress(OutOfRangeError):
            self._announce(batch)
        return lambda: batch

    def _warn(self, obstacle: str) -> None:
        if not self._warned:
            self._warned = True
            _log.warning("The pipeline does not read ahead, because %s", obstacle)


class _Exhausted(Exception):
    """Stands for StopIteration, which must not be raised in a generator."""


def _take(early: list[_Early[_B]]) -> _B:
    give, redo_draws = early[0]
    redo_draws()  # If this raises, the batch stays for whoever goes on.
    early.clear()
    return give()


def _next_of(source: Iterator[_B]) -> _B:
    for batch in source:
        return batch
    raise _Exhausted
