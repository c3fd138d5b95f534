"""Builds a table from parts of others, and looks after the temporary tables that copies live in."""

from __future__ import annotations

import contextlib
import enum
import secrets
import weakref
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from rowbank import _fork
from rowbank._bank import Bank, Table
from rowbank._errors import NotFoundError
from rowbank._extension import native
from rowbank._keys import Keys, Names, as_keys, ids_of

_MAX_NAME_BYTES = 255


class Portion(enum.IntEnum):
    """What a copy takes from each row, as RowPortion in snapshot_shards.proto."""

    WHOLE = 0
    VALUES = 1
    STATE = 2


class Builder:
    """Fills `table`, which takes ordinary writes too. Nobody else sees it until `publish`."""

    def __init__(self, builder: native.Builder, table: Table) -> None:
        self._builder = builder
        self.table = table

    def copy(self, source: Table, portion: Portion) -> int:
        """Has the servers copy from a table of the same cluster. Returns that table's step."""
        if source.snapshot is None:
            source.bank.flush()
        return self._builder.copy(source._handle(), portion)

    def load_state(self, names: Names, rows: NDArray[np.uint8]) -> None:
        """Takes all but the values from whole stored rows. See docs/internals/formats.md."""
        self._builder.load_state(ids_of(names), names if isinstance(names, Keys) else None, rows)

    def publish(self, step: int) -> Table:
        self._builder.publish(step)
        return self.table


@contextlib.contextmanager
def building(
    bank: Bank,
    fields: dict[str, Any],
    *,
    replaced: Table | None = None,
    temporary: bool = False,
    pattern_of: Table | None = None,
) -> Iterator[Builder]:
    """Begins a table with the spec `fields`. Unless it is published, nothing changes.

    Args:
        replaced: The table whose place it takes, and to which writes wait meanwhile.
        temporary: It lasts until the Bank closes, or until its `Temporary` is collected.
        pattern_of: The sparse variable whose pattern it has.
    """
    key = fields["padding_key"]
    spec = fields | {"padding_key": as_keys(key) if isinstance(key, str) else key}
    bank.flush()
    builder = native.Builder(bank._connection())
    try:
        old, like = (None if one is None else one._handle() for one in (replaced, pattern_of))
        yield Builder(builder, bank._adopt(builder.begin(spec, old, temporary, like)))
    finally:
        builder.close()


class Temporary:
    """The name of a temporary table, which is dropped some time after this object is collected."""

    # A finalizer must not wait for a server, so the table goes when the Bank next makes one.
    _unused: ClassVar[weakref.WeakKeyDictionary[Bank, list[str]]] = weakref.WeakKeyDictionary()

    def __init__(self, bank: Bank, original: str) -> None:
        unused = self._unused.setdefault(bank, [])
        while unused:
            name = unused.pop()
            bank._temporary.discard(name)
            with contextlib.suppress(NotFoundError):
                bank.drop_table(name)
        suffix = f"~{secrets.token_hex(6)}"
        stem = original.encode()[: _MAX_NAME_BYTES - len(suffix)].decode(errors="ignore")
        self.name = stem + suffix
        self._generations: list[int] = []
        bank._temporary.add(self.name)
        weakref.finalize(
            self, self._give_up, weakref.ref(bank), self.name, self._generations, unused
        )

    def holds(self, table: Table) -> None:
        self._generations[:] = [table._key[1]]

    @staticmethod
    def _give_up(
        owner: weakref.ref[Bank], name: str, generations: list[int], unused: list[str]
    ) -> None:
        bank = owner()
        if bank is None or bank._native is None or _fork.is_forked():
            return
        unused.append(name)
        for generation in generations:
            native.release(bank._native, generation)  # The cluster then drops it in a minute.
