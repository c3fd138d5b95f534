"""The methods of a Bank that list and drop tables, and report on namespaces."""

from __future__ import annotations

from dataclasses import dataclass

from rowbank import _snapshots
from rowbank._arrays import as_int, as_text
from rowbank._connection import Connection
from rowbank._extension import native
from rowbank._spec import TableInfo


@dataclass(frozen=True)
class Quota:
    """The limits of a namespace. None stands for no limit."""

    bytes: int | None = None
    tables: int | None = None
    snapshots: int | None = None


@dataclass(frozen=True)
class NamespaceInfo:
    """What a namespace holds."""

    name: str
    bytes: int
    """The size of its live tables' rows, with their optimizers' state."""
    tables: int
    snapshots: int
    quota: Quota


@dataclass(frozen=True)
class Dropped:
    """The names of what `Bank.drop_tables` has removed."""

    tables: list[str]
    snapshots: list[str]


class Housekeeping(Connection):
    """The part of a Bank that deals with its namespace as a whole."""

    def tables(self, pattern: str = "*") -> dict[str, TableInfo]:
        """The spec and the counts of each table that matches, by name and in the names' order.

        In a pattern, * stands for any characters and ? for any one.
        """
        found = native.find_tables(self._connection(), as_text(pattern, "pattern"))
        return _snapshots.decode_tables(found)

    def drop_table(self, name: str) -> None:
        """Deletes a table and its rows. A frozen one has to be unfrozen first."""
        self._connection().drop_table(as_text(name, "a table's name"))

    def drop_tables(
        self, pattern: str, *, snapshots: bool = False, dry_run: bool = False
    ) -> Dropped:
        """Deletes the tables that `tables(pattern)` lists. If one is frozen, it deletes none.

        Args:
            snapshots: Also deletes the snapshots whose names match, or whose tables all do.
            dry_run: Only finds out what would go.
        """
        pattern = as_text(pattern, "pattern")
        return Dropped(
            *native.drop_tables(self._connection(), pattern, bool(snapshots), bool(dry_run))
        )

    def namespaces(self) -> dict[str, NamespaceInfo]:
        """Those that have a table, a snapshot or a quota. A confined token gets only its own."""
        return {one[0]: _decode(one) for one in native.list_namespaces(self._connection())}

    def describe_namespace(self) -> NamespaceInfo:
        """What this Bank's namespace holds, and its quota."""
        return _decode(native.describe_namespace(self._connection()))

    def set_quota(
        self, *, bytes: int | None = None, tables: int | None = None, snapshots: int | None = None
    ) -> NamespaceInfo:
        """Replaces all three limits of this Bank's namespace. It takes the admin role."""
        limits = {"bytes": bytes, "tables": tables, "snapshots": snapshots}
        checked = [None if one is None else as_int(one, what, 0) for what, one in limits.items()]
        return _decode(native.set_quota(self._connection(), *checked))


def _decode(fields: native._Namespace) -> NamespaceInfo:
    return NamespaceInfo(*fields[:4], Quota(*fields[4]))
