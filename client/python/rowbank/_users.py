"""Tells the cluster which tables this process's models use, and asks which other jobs do."""

from __future__ import annotations

import contextlib
import weakref
from typing import ClassVar, NamedTuple

from rowbank import _fork, _job
from rowbank._bank import Bank, Table
from rowbank._errors import PermissionDeniedError
from rowbank._extension import native


class User(NamedTuple):
    """Another connection that is alive and uses a table."""

    description: str
    same_job: bool
    training: bool


class Use:
    """Counts this connection among a table's users, for as long as anything refers to this."""

    _all: ClassVar[weakref.WeakValueDictionary[tuple[int, int], Use]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, bank: Bank, generation: int) -> None:
        self.training: bool | None = None
        weakref.finalize(self, _release, weakref.ref(bank), generation).atexit = False

    @classmethod
    def of(cls, table: Table, *, training: bool) -> Use:
        bank, generation = table.bank, table._key[1]
        use = cls._all.get((id(bank), generation))
        if use is None:
            use = cls._all[id(bank), generation] = cls(bank, generation)
        if use.training is None or training > use.training:
            _job.identify(bank._connection())
            with contextlib.suppress(PermissionDeniedError):  # Such a token cannot write either.
                native.acquire(bank._connection(), generation, training)
            use.training = training
        return use


def others(table: Table) -> list[User]:
    """Returns the table's other users. One that has just been killed holds this up for 10 s."""
    bank = table.bank
    _job.identify(bank._connection())
    # A server that this process has started has had no clients before.
    found = native.find_other_users(bank._connection(), table._key[1], bank._on_close is not None)
    return [User(*fields) for fields in found]


def other_job(table: Table) -> User | None:
    return next((user for user in others(table) if not user.same_job), None)


def _release(owner: weakref.ref[Bank], generation: int) -> None:
    bank = owner()
    if bank is not None and bank._native is not None and not _fork.is_forked():
        native.release(bank._native, generation)
