"""A step that all ranks take as one.

    exchange   each rank gets the others' gradients for its rows; all lookups are over by then
    check      each merges its share, and all learn that every share is fit to push
    push       each pushes its share under the same step, and all wait until all have

Up to the check a failure changes nothing. After it each rank keeps its share until that is applied.
"""

from __future__ import annotations

import contextlib
import itertools
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import numpy as np

from rowbank._bank import Table
from rowbank._errors import Checking
from rowbank._extension import native
from rowbank._freezes import Push
from rowbank._keys import Keys
from rowbank._placement import Placement
from rowbank.torch import _shares
from rowbank.torch._gradient import Gradient
from rowbank.torch._internals import Scaling
from rowbank.torch._parts import Part
from rowbank.torch._ranks import Bytes, Outgoing, Ranks
from rowbank.torch._shares import Share
from rowbank.torch._stepper import Stepper, UnsentShare  # Pickles of 0.1.0 look for Stepper here.
from rowbank.torch._sum import Sum
from rowbank.torch._updates import Update

# Each table's gradient, if it has one, the keys of its ids, and whether it is the mean already.
_Gradients = Mapping[Table, tuple[Sequence[Part] | None, Sequence[Keys], bool]]
_NO_SHARE = [np.empty(0, np.uint8)] * _shares.ARRAYS_PER_SHARE


def step_together(
    stepper: Stepper,
    ranks: Ranks,
    collect: Callable[[], dict[Table, Update]],
    scaling: Scaling | None,
    done: list[Update],
) -> None:
    """Takes one step with the other ranks, after finishing one that failed.

    Adds to `done` the updates that must not be sent again, even if it raises.
    """
    updates: dict[Table, Update] = {}

    def prepare() -> Outgoing:
        stepper.push_unsent()
        overflowed = scaling is not None and scaling.unscale()
        updates.update(sorted(collect().items(), key=lambda item: _order(item[0])))
        gradients = {
            table: (None if overflowed else update.parts, update.keys, update.averaged)
            for table, update in updates.items()
        }
        news = [(native.known_step(t._handle()), one.frozen) for t, one in updates.items()]
        terms = _terms({table: _rate_of(update) for table, update in updates.items()})
        terms["scaling"] = "uses no GradScaler" if scaling is None else "uses a GradScaler"
        numbers = [overflowed, *itertools.chain(*news)]
        return Outgoing(_messages(gradients, ranks, numbers), terms)

    def check() -> dict[Table, Share]:
        shares = _merged([*updates], messages, ranks.rank)
        shares = {t: one for t, one in shares.items() if not frozen[t] and updates[t].moves(t)}
        for table, share in shares.items():
            _shares.check(table, share)
        return shares

    with _signals_held():
        messages = ranks.exchange("step", prepare)
        stepper.half_done = False
        overflowed, *news = np.max([one[0].view(np.int64) for one in messages], axis=0).tolist()
        # A rank that takes a table to be frozen has no gradient, so the mean would be wrong.
        steps, frozen = (dict(zip(updates, news[i::2], strict=True)) for i in range(2))
        if scaling is not None:
            scaling.report(bool(overflowed))
        if overflowed:
            return
        shares = ranks.together("merge the gradients", check)

        stepper.half_done = True
        done.extend(updates.values())
        for table, update in updates.items():
            update.pushed()
            if table in shares:
                # An empty share is pushed too, by which this rank's handle learns the step.
                settings, step = update.settings, steps[table] + 1
                rule = settings.rule_for(table, step)
                own = UnsentShare(table._key, Push(shares[table].gradient, settings.lr, step, rule))
                stepper.unsent.setdefault(table.bank, {})[table] = own
        ranks.together("push its rows", stepper.push_unsent)
        stepper.half_done = False
    for table, update in updates.items():
        if frozen[table] or update.frozen:
            update.stay_frozen(stepper.poller)


def mean_norms(
    ranks: Ranks, parts: Mapping[Table, Sequence[Part]], norm_type: float
) -> list[list[float]]:
    """Returns, for each table with a gradient, the norms of the ranks' shares of its mean."""
    tables = sorted(parts, key=_order)

    def prepare() -> Outgoing:
        terms = _terms(dict.fromkeys(tables, ""))
        own = {table: (parts[table] or None, (), False) for table in tables}
        return Outgoing(_messages(own, ranks, []), terms)

    def measure() -> list[float | None]:
        shares = _merged(tables, messages, ranks.rank).values()
        return [_shares.norm_of(share, norm_type) for share in shares]

    with _signals_held():
        messages = ranks.exchange("clip", prepare)
        of_ranks = ranks.gather("measure the gradients", measure)
    return [[one for one in norms if one is not None] for norms in zip(*of_ranks, strict=True)]


def average(ranks: Ranks, gradients: Sequence[Gradient]) -> None:
    """Replaces each gradient with its mean over the ranks, which all get the whole of."""

    def prepare() -> Outgoing:
        sums = [gradient.sum for gradient in gradients]
        message: list[Any] = [np.array([total is not None for total in sums], bool)]
        for total in filter(None, sums):
            message.extend(_shares.cut(total.table, total.parts, total.keys, 1, ranks.size)[0])
        terms = {"the tables to average": f"has {[one.placement.name for one in gradients]}"}
        return Outgoing([message] * ranks.size, terms)

    with _signals_held():
        received = _by_table(ranks.exchange("average the gradients", prepare))
    for index, messages in received.items():
        gradient = gradients[index]
        part, keys = _shares.merge_whole(gradient.table, messages)
        total = gradient.sum or Sum(gradient.placement)
        total.parts, total.keys, total.averaged = [part], keys, True
        gradient.replace(total)


def share_tables(ranks: Ranks, group: Any, placements: Sequence[Placement], doing: str) -> None:
    """Has all ranks use the tables of the first, where they have had tables of their own."""
    first = ranks.gather(doing, lambda: [(one.name, one.summary()) for one in placements])[0]

    def take_over() -> None:
        for placement in placements:
            place = next((i for i, (name, _) in enumerate(first) if name == placement.name), None)
            placement.share(
                group, None if place is None or ranks.rank == 0 else first.pop(place)[1]
            )

    ranks.together(doing, take_over)


def _messages(gradients: _Gradients, ranks: Ranks, numbers: Sequence[int]) -> list[list[Any]]:
    """Makes each rank's message: `numbers`, which tables have a gradient, and their shares."""
    present = np.array([parts is not None for parts, _, _ in gradients.values()], bool)
    messages: list[list[Any]] = [[np.array(numbers, np.int64), present] for _ in range(ranks.size)]
    for table, (parts, keys, averaged) in gradients.items():
        if parts is not None:
            with Checking(table.name, write=True):
                shares = _shares.cut(table, parts, keys, ranks.size, 1 if averaged else ranks.size)
            for rank, (message, share) in enumerate(zip(messages, shares, strict=True)):
                message.extend(_NO_SHARE if averaged and rank != ranks.rank else share)
    return messages


def _merged(tables: list[Table], messages: list[list[Bytes]], rank: int) -> dict[Table, Share]:
    """This rank's share of each table for which any rank has a gradient."""
    received = _by_table([message[1:] for message in messages])
    return {tables[i]: _shares.merge(tables[i], received[i], rank) for i in sorted(received)}


def _by_table(messages: list[list[Bytes]]) -> dict[int, list[list[Bytes]]]:
    """Returns what each rank has sent for a table, by the table's place in the messages."""
    width = _shares.ARRAYS_PER_SHARE
    received: dict[int, list[list[Bytes]]] = {}
    for sender, (present, *arrays) in enumerate(messages):
        for place, index in enumerate(np.flatnonzero(present).tolist()):
            own = received.setdefault(index, [_NO_SHARE] * len(messages))
            own[sender] = arrays[place * width : (place + 1) * width]
    return received


def _order(table: Table) -> tuple[str, tuple[int, int]]:
    return table.name, table._key


def _rate_of(update: Update) -> str:
    lr, rule = update.settings.lr, update.settings.rule
    rate = " at the table's own lr" if lr is None else f" at lr {lr}"
    return (
        rate + (f" by {rule}" if rule else "") + (", already averaged" if update.averaged else "")
    )


def _terms(details: Mapping[Table, str]) -> dict[str, str]:
    terms: dict[str, str] = {}
    for table, detail in details.items():
        about = f"table {table.name!r}"
        while about in terms:
            about += " of another cluster"
        terms[about] = f"has it with id {table._key[0]:016x}, generation {table._key[1]}{detail}"
    return terms


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Puts off the handler of one Ctrl-C or SIGTERM until the block ends.

    It may save or raise, and should do neither while a step is half taken.
    """
    handlers: dict[int, Callable[..., Any]] = {}
    held: list[int] = []

    def hold(number: int, frame: FrameType | None) -> None:
        if number in held:
            held.remove(number)
            handlers[number](number, frame)
        else:
            held.append(number)

    try:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, hold)
        yield
    finally:
        for one, handler in handlers.items():
            signal.signal(one, handler)
        for one in held:
            handlers[one](one, sys._getframe())
