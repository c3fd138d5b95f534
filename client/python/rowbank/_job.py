"""Work that is done once for a torch.distributed job, whether one of its ranks asks or all do.

A collective call would hang a script that asks on rank 0 alone. So the ranks meet in the process
group's key-value store, where the first to come does the work and any others wait for its result.
"""

import hashlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from rowbank._errors import DeadlineExceededError, RankError
from rowbank._extension import native

_T = TypeVar("_T")
_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.2


def once(
    group: Any, doing: str, occasion: object, work: Callable[[], str], head_start: float = 0
) -> tuple[bool, str]:
    """Returns whether this rank did the work, and its result.

    Args:
        group: A ProcessGroup.
        doing: What the work is, to follow "could not".
        occasion: The ranks' n-th calls with equal `doing` and `occasion` count as one.
        work: If it fails, the ranks that wait for it raise RankError.
        head_start: How many seconds the other ranks leave the work to rank 0.
    """
    store, rank = group.get_group_store(), group.rank()
    topic = "rowbank/" + hashlib.sha256(repr((doing, occasion)).encode()).hexdigest()[:32]
    # Counted in the store, which outlasts the ranks when torchrun restarts them.
    turn = f"{topic}/{store.add(f'{topic}/calls of {rank}', 1)}"
    claim, result = f"{turn}/claim", f"{turn}/result"
    if rank != 0:
        _wait_for(store, claim, head_start)
    if store.add(claim, 1) == 1:
        try:
            text = work()
        except BaseException as error:
            store.set(result, json.dumps([False, failure_of(rank, doing, error)]))
            raise
        store.set(result, json.dumps([True, text]))
        return True, text
    if not _wait_for(store, result, store.timeout.total_seconds()):
        raise DeadlineExceededError(
            f"another rank began to {doing}, and did not finish within {store.timeout}"
        )
    succeeded, text = json.loads(store.get(result))
    if not succeeded:
        raise RankError(text)
    return False, text


def create(connection: native.Bank, name: str, reset: bool, make: Callable[[bool], _T]) -> _T:
    """Calls `make(reset)`. Of ranks that all reset a table, one does, and the others open it."""
    dist: Any = sys.modules.get("torch.distributed")
    if not (reset and dist is not None and dist.is_available() and dist.is_initialized()):
        return make(reset)
    if dist.get_world_size() == 1 or dist.group.WORLD.get_group_store() is None:
        return make(reset)
    made: list[_T] = []

    def work() -> str:
        made.append(make(True))
        return ""

    once(dist.group.WORLD, f"reset table {name!r}", connection.cluster_id(), work)
    return made[0] if made else make(False)


def failure_of(rank: int, doing: str, error: BaseException) -> str:
    """Words an error for the other ranks."""
    return f"rank {rank} could not {doing}: {type(error).__name__}: {error}".removesuffix(": ")


def _wait_for(store: Any, key: str, seconds: float) -> bool:
    # The store's own wait is deaf to Ctrl-C.
    start = time.monotonic()
    while not store.check([key]):
        waited = time.monotonic() - start
        if waited >= seconds:
            return False
        time.sleep(min(_POLL_SECONDS + waited / 10, _LONGEST_POLL_SECONDS))
    return True
