"""How a framework's optimizer follows tables that are frozen and thawed while it trains."""

import contextlib
import logging
import math
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from rowbank._bank import Bank, Table
from rowbank._errors import Error, FrozenError
from rowbank._spec import Optimizer

_ASK_EVERY_SECONDS = 1.0
# How many freezes may refuse one push and be over by the time that it asks about them.
_MOST_THAWS = 3

_log = logging.getLogger("rowbank")


class Push(NamedTuple):
    """One table's arguments of `Bank.push`."""

    gradient: Any
    lr: float | None
    step: int | None
    rule: Optimizer | None


def push_together(bank: Bank, pushes: dict[Table, Push], *, synced: bool = False) -> None:
    """Makes them one call of `push_unless_frozen`."""
    push_unless_frozen(
        bank,
        {table: push.gradient for table, push in pushes.items()},
        synced=synced,
        lr={table: push.lr for table, push in pushes.items()},
        step={table: push.step for table, push in pushes.items()},
        optimizer={table: push.rule for table, push in pushes.items()},
    )


def push_unless_frozen(
    bank: Bank, gradients: dict[Table, Any], *, synced: bool = False, **options: Any
) -> None:
    """Takes a step, and leaves out the tables that turn out to have been frozen.

    With `synced` it is whole and on disk when this returns.
    """
    thaws = 0
    while gradients:
        try:
            return (bank.push if synced else bank.step)(gradients, **options)
        except FrozenError:
            frozen = [table for table in gradients if table.describe().frozen]
            thaws += not frozen
            if thaws > _MOST_THAWS:
                raise
        for table in frozen:
            _log.warning("Table %r has been frozen, and does not learn until it thaws", table.name)
        gradients = {table: one for table, one in gradients.items() if table not in frozen}


class FreezePoller:
    """Brings handles up to date, each at most once a second. Its owner keeps them alive."""

    def __init__(self) -> None:
        self._asked: dict[int, float] = {}

    def refresh(self, handles: Iterable[Table]) -> None:
        for handle in handles:
            if time.monotonic() - self._asked.get(id(handle), -math.inf) >= _ASK_EVERY_SECONDS:
                with contextlib.suppress(Error):  # The next lookup reports it.
                    handle.describe()
                self._asked[id(handle)] = time.monotonic()
