"""How the ranks of a process group talk: by exchanges, which succeed on all or fail on all."""

from __future__ import annotations

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch import nn

from rowbank._arrays import empty
from rowbank._errors import InvalidArgumentError, InvalidTypeError, RankError
from rowbank._job import failure_of, moments
from rowbank.torch._internals import compiled_module

_T = TypeVar("_T")
Bytes: TypeAlias = NDArray[np.uint8]
# What one rank sends to one other: contiguous arrays, which arrive as their bytes.
Message: TypeAlias = Sequence[NDArray[Any]]

_WORD = 8  # Each array of a message starts at a multiple of this.
_PADDING = np.zeros(_WORD, np.uint8)
# The columns of a header.
_TERMS, _FAILED, _SENDS, _SIZE, _MOMENT = _COLUMNS = range(5)


class Outgoing(NamedTuple):
    """What one rank sends in an exchange."""

    messages: Sequence[Message] = ()  # One for each rank, or none.
    terms: Mapping[str, str] = {}  # What all ranks must agree on, by what it is about.


class Ranks:
    """A process group of several ranks. Each must make the same calls in the same order.

    An exchange begins with a header of a fixed size. So ranks that are out of step get an error,
    where a collective of mismatched sizes would abort them or hang.
    """

    def __init__(self, group: Any) -> None:
        self.group = group
        self.rank: int = group.rank()
        self.size: int = group.size()
        self._device = device_for(group)

    @classmethod
    def of(cls, group: Any) -> Ranks | None:
        """The ranks of `group`, or else of the default group. None if this process is alone."""
        if group is None and is_initialized():
            group = dist.group.WORLD
        return None if group is None or group.size() == 1 else cls(group)

    @property
    def moment(self) -> int:
        """A number that all ranks share from one exchange until the next."""
        return moments.get(self.group, 0)

    def exchange(self, doing: str, prepare: Callable[[], Outgoing]) -> list[list[Bytes]]:
        """Returns each rank's message to this one, in rank order, once all ranks have called it.

        If `prepare` raises, so does this call, and the other ranks raise RankError. All raise that
        if their terms differ. `doing` follows "could not" in its message.
        """
        failure: BaseException | None = None
        try:
            messages, terms = prepare()
            packed = _pack(messages, self.size)
        except BaseException as error:
            failure, terms, packed = error, {}, _pack((), self.size)
        terms = {"what to do next": f"is to {doing}", **terms}
        said = json.dumps(terms).encode()
        header = np.empty((self.size, len(_COLUMNS)), np.int64)
        header[:, _TERMS] = int.from_bytes(hashlib.blake2b(said, digest_size=7).digest(), "little")
        header[:, _FAILED] = failure is not None
        header[:, _SENDS] = len(packed[0]) > 0
        header[:, _SIZE] = packed[1]
        header[:, _MOMENT] = secrets.randbits(63)
        headers = self._swap_rows(doing, header)
        moments[self.group] = int(headers[0, _MOMENT])

        if headers[:, _FAILED].any():
            told = "" if failure is None else failure_of(self.rank, doing, failure)
            first = next(filter(None, self._tell(doing, told)))
            raise RankError(first) if failure is None else failure
        if (headers[:, _TERMS] != headers[0, _TERMS]).any():
            _raise_difference(self._tell(doing, terms))
        if not headers[:, _SENDS].any():
            return [[] for _ in range(self.size)]
        return self._deliver(doing, *packed, headers[:, _SIZE].tolist())

    def together(self, doing: str, work: Callable[[], _T]) -> _T:
        """Returns once `work` has succeeded on every rank, and otherwise raises on all of them."""
        results: list[_T] = []

        def prepare() -> Outgoing:
            results.append(work())
            return Outgoing()

        self.exchange(doing, prepare)
        return results[0]

    def gather(self, doing: str, work: Callable[[], _T]) -> list[_T]:
        """Does what `together` does, but returns every rank's result, which must fit in JSON."""
        messages = self.exchange(doing, lambda: Outgoing([_as_message(work())] * self.size))
        return [json.loads(message[0].tobytes()) for message in messages]

    def _tell(self, doing: str, value: _T) -> list[_T]:
        packed, sizes = _pack([_as_message(value)] * self.size, self.size)
        theirs = self._swap_rows(doing, np.array(sizes, np.int64)).tolist()
        return [json.loads(one[0].tobytes()) for one in self._deliver(doing, packed, sizes, theirs)]

    def _swap_rows(self, doing: str, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._all_to_all(doing, np.empty_like(rows), rows)

    def _deliver(
        self, doing: str, packed: Bytes, sizes: list[int], theirs: list[int]
    ) -> list[list[Bytes]]:
        received = self._all_to_all(doing, _buffer(sum(theirs)), packed, theirs, sizes)
        return [_unpack(one) for one in np.split(received, np.cumsum(theirs[:-1]))]

    def _all_to_all(
        self,
        doing: str,
        room: NDArray[Any],
        sent: NDArray[Any],
        received_sizes: list[int] | None = None,
        sent_sizes: list[int] | None = None,
    ) -> NDArray[Any]:
        """Returns `room`, filled, or an array like it."""
        given, received = torch.from_numpy(sent).to(self._device), torch.from_numpy(room)
        if not given.is_cpu:
            received = torch.empty(received.shape, dtype=received.dtype, device=self._device)
        try:
            dist.all_to_all_single(received, given, received_sizes, sent_sizes, self.group)
            # On a GPU the collective has only been queued, and this is what waits for it.
            return received.cpu().numpy()
        except RuntimeError as error:
            raise RankError(
                f"could not {doing}, because another rank has died or did not come in time. Start "
                f"the job again, and resume with rowbank.torch.load(). The cause: {error}"
            ) from error


def is_initialized() -> bool:
    return dist.is_available() and dist.is_initialized()


def launched_with_others() -> bool:
    """Whether torchrun started this process as one of several."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def group_for(model: Any, given: Any) -> Any:
    """The group that was given, or else that of a DDP model. None stands for the default group."""
    if given is None:
        if isinstance(model, nn.Module):
            model = compiled_module(model) or model
        if not isinstance(model, nn.parallel.DistributedDataParallel):
            return None
        given = model.process_group
    if is_initialized() and given == dist.GroupMember.NON_GROUP_MEMBER:
        raise InvalidArgumentError(f"rank {dist.get_rank()} is not in this process_group")
    if not (dist.is_available() and isinstance(given, dist.ProcessGroup)):
        raise InvalidTypeError(f"process_group must be a ProcessGroup, not {type(given).__name__}")
    return None if given is dist.group.WORLD else given


def device_for(group: Any) -> torch.device:
    """Where the group's collectives take their tensors: the CPU if they can, as NCCL cannot."""
    kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
    if "cpu" in kinds:
        return torch.device("cpu")
    bound: torch.device | None = group.bound_device_id
    return bound or torch.device(kinds[0], torch.get_device_module(kinds[0]).current_device())


def _buffer(size: int) -> Bytes:
    return empty(size // 4).view(np.uint8)


def _as_message(value: Any) -> Message:
    return [np.frombuffer(json.dumps(value).encode(), np.uint8)]


def _pack(messages: Sequence[Message], ranks: int) -> tuple[Bytes, list[int]]:
    """All messages in one array, and their sizes. Each has a count, lengths and padded arrays."""
    if not messages:
        return _buffer(0), [0] * ranks
    pieces: list[Bytes] = []
    sizes = []
    for message in messages:
        lengths = np.array([len(message), *(array.nbytes for array in message)], np.int64)
        size = 0
        for array in (lengths, *message):
            if array.size:
                pieces.append(array.reshape(-1).view(np.uint8))
            if missing := -array.nbytes % _WORD:
                pieces.append(_PADDING[:missing])
            size += array.nbytes + missing
        sizes.append(size)
    return np.concatenate(pieces, out=_buffer(sum(sizes))), sizes


def _unpack(packed: Bytes) -> list[Bytes]:
    if not len(packed):
        return []
    words = packed.view(np.int64)
    start = (1 + int(words[0])) * _WORD
    arrays = []
    for length in words[1 : 1 + words[0]].tolist():
        arrays.append(packed[start : start + length])
        start += length + -length % _WORD
    return arrays


def _raise_difference(terms: list[dict[str, str]]) -> NoReturn:
    first = terms[0]
    for rank, other in enumerate(terms):
        for about in {**first, **other}:
            ours, theirs = (one.get(about, "does not have it") for one in (first, other))
            if ours != theirs:
                raise RankError(
                    f"the ranks disagree about {about}: rank 0 {ours}, but rank {rank} {theirs}"
                )
    raise RankError("the ranks name the same things in different orders")
