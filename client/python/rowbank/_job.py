"""Work that is done once for a torch.distributed job, whether one of its ranks asks or all do.

A collective call would hang a script that asks on rank 0 alone. So the ranks meet in the process
group's key-value store, where the first to come does the work and any others wait for its result.
"""

import hashlib
import json
import logging
import os
import secrets
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from rowbank._errors import DeadlineExceededError, RankError
from rowbank._extension import native

_T = TypeVar("_T")
_POLL_SECONDS = 0.005
_LONGEST_POLL_SECONDS = 0.2
# For how long ranks wait for one that may never come, since a script may ask on one rank alone.
PATIENCE_SECONDS = 10

_log = logging.getLogger("rowbank")
# For each process group, a number that its ranks share from one of their exchanges to the next.
moments: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
# The moment in which some rank of a group did not come. It is not waited for again in that one.
_absences: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def group_or_world(group: Any = None) -> Any:
    """Returns `group` or else the default one, unless this process is alone in that."""
    dist: Any = sys.modules.get("torch.distributed")
    if dist is None or not dist.is_available() or not dist.is_initialized():
        return None
    group = dist.group.WORLD if group is None else group
    return None if group.size() == 1 or group.get_group_store() is None else group


def is_later_rank_without_group() -> bool:
    """Lightning and the Transformers Trainer build the model before they make a process group."""
    if os.environ.get("WORLD_SIZE", "1") == "1" or group_or_world() is not None:
        return False
    # Lightning sets only the last two.
    names = ["RANK"] if "RANK" in os.environ else ["SLURM_PROCID", "NODE_RANK", "LOCAL_RANK"]
    return any(os.environ.get(name, "0") not in ("0", "-1") for name in names)


def identify(connection: native.Bank) -> None:
    """Tells the cluster that the connection belongs to this job, if there is a job."""
    if (world := group_or_world()) is not None:
        job = world.get_group_store().compare_set("rowbank/job", "", str(secrets.randbits(63)))
        native.set_job(connection, int(job))


def once_all_have_come(
    group: Any, doing: str, occasion: object, work: Callable[[], str], *, all_will: bool
) -> tuple[bool, str]:
    """Does as `once` on rank 0, for work that must not disturb a rank that is still computing.

    Unless `all_will` call it, it goes on without those that are late.
    """
    moment = moments.get(group, 0)
    patience = 0 if _absences.get(group) == moment else PATIENCE_SECONDS
    if all_will:
        patience = group.get_group_store().timeout.total_seconds()

    def wait_and_work(all_have_come: Callable[[float], bool]) -> str:
        if not all_have_come(patience) and patience:
            _log.warning(
                "Not all ranks came to %s within %g s; going on without them", doing, patience
            )
            _absences[group] = moment
        return work()

    return _once(group, doing, (occasion, moment), wait_and_work, patience)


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
    return _once(group, doing, occasion, lambda _: work(), head_start)


def _once(
    group: Any,
    doing: str,
    occasion: object,
    work: Callable[[Callable[[float], bool]], str],
    head_start: float,
) -> tuple[bool, str]:
    store, rank = group.get_group_store(), group.rank()
    topic = "rowbank/" + hashlib.sha256(repr((doing, occasion)).encode()).hexdigest()[:32]
    # Counted in the store, which outlasts the ranks when torchrun restarts them.
    turn = f"{topic}/{store.add(f'{topic}/calls of {rank}', 1)}"
    claim, result, complete = f"{turn}/claim", f"{turn}/result", f"{turn}/all have come"
    if store.add(f"{turn}/arrivals", 1) == group.size():
        store.set(complete, "")
    if rank != 0:
        _wait_for(store, claim, head_start)
    if store.add(claim, 1) == 1:
        try:
            text = work(lambda seconds: _wait_for(store, complete, seconds))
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
    return first_or_later(connection, name, make, "reset") if reset else make(False)


def first_or_later(
    connection: native.Bank, name: str, make: Callable[[bool], _T], verb: str = "create"
) -> _T:
    """Calls `make(True)` on the first rank that comes, and then `make(False)` on the others."""
    if (world := group_or_world()) is None:
        return make(True)
    made: list[_T] = []

    def work() -> str:
        made.append(make(True))
        return ""

    once(
        world,
        f"{verb} table {name!r}",
        (connection.cluster_id(), connection.namespace_name()),
        work,
    )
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
