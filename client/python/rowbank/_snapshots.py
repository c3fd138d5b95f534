"""A Bank's calls for snapshots and backups."""

from __future__ import annotations

import abc
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from rowbank._arrays import as_int, as_text
from rowbank._errors import InvalidArgumentError, InvalidTypeError, UnfinishedWriteWarning, warn
from rowbank._extension import native
from rowbank._spec import TableInfo, decode_info

if TYPE_CHECKING:
    from rowbank import _native
    from rowbank._table import Table

PathLike: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[int, int], object]
_Names: TypeAlias = str | Iterable[str]


@dataclass(frozen=True, kw_only=True)
class SnapshotInfo:
    """What the cluster's list of snapshots says of one."""

    name: str
    id: int
    created: datetime
    table_count: int
    rows_stored: int
    """In all of its tables."""
    pause: float
    """For how many seconds new writes were held back."""
    unfinished_writes: int
    """Writes that had reached only some shards and had stopped, as a dead trainer's."""
    unfinished_tables: tuple[str, ...]
    """The tables that those wrote to: the first 16 by name."""
    temporary: bool
    """Whether it was taken only for a backup."""


@dataclass(frozen=True, kw_only=True)
class TableDiff:
    """How one table has changed since a snapshot."""

    change: Literal["kept", "created", "dropped", "reshaped"]
    """Unless "kept", all the old rows count as removed and all the new ones as added."""
    rows_added: int
    rows_removed: int
    rows_changed: int
    """Stored on both sides, with other values."""
    moved_most: list[tuple[int | str, float]]
    """Ids or keys, and Euclidean distances between what lookups give, the farthest first."""


@dataclass(frozen=True, kw_only=True)
class BackupInfo:
    """What a backup holds."""

    snapshot: SnapshotInfo
    tables: dict[str, TableInfo]
    bytes: int


class SnapshotCalls(abc.ABC):
    """A part of `Bank`. A `progress` argument is called with the rows done and their total."""

    @abc.abstractmethod
    def flush(self) -> None: ...

    @abc.abstractmethod
    def _connection(self) -> _native.Bank: ...

    @abc.abstractmethod
    def _adopt(self, handle: _native.Table) -> Table: ...

    def snapshot(self, name: str, *, replace: bool = False) -> SnapshotInfo:
        """Keeps every table as it is now, with its optimizer's state, while others go on training.

        Each write is in it whole or not at all, but for those of an UnfinishedWriteWarning. If the
        name is taken it raises AlreadyExistsError, unless `replace`.
        """
        name = _as_name(name)
        self.flush()
        return _warned(
            _snapshot_of(native.create_snapshot(self._connection(), name, bool(replace)))
        )

    def snapshots(self) -> dict[str, SnapshotInfo]:
        """Every snapshot by name, oldest first."""
        return {one["name"]: _snapshot_of(one) for one in native.list_snapshots(self._connection())}

    def snapshot_tables(self, name: str) -> dict[str, TableInfo]:
        """As `tables()`, at the moment of a snapshot."""
        return _tables_of(native.list_snapshot_tables(self._connection(), _as_name(name)))

    def delete_snapshot(self, name: str) -> None:
        """Deletes a snapshot, and frees the space that only it holds."""
        native.delete_snapshot(self._connection(), _as_name(name))

    def restore(
        self,
        name: str,
        tables: _Names | Mapping[str, str] | None = None,
        *,
        progress: Progress | None = None,
    ) -> dict[str, Table]:
        """Replaces tables with a snapshot's, all at once or not at all, and returns them by name.

        Handles to the tables that were replaced raise NotFoundError until their `reopen()`, so no
        push that was computed before the restore can land after it.

        Args:
            name: The snapshot's.
            tables: The names of those to restore, or a dict from each to a new name. By default
                all of the snapshot's. Other tables are left alone.
            progress: Called with the rows done and their total.
        """
        return self._restore(_as_name(name).encode(), False, _as_pairs(tables), progress)

    def diff(
        self,
        name: str,
        to: str | None = None,
        *,
        tables: _Names | None = None,
        top: int = 10,
        progress: Progress | None = None,
    ) -> dict[str, TableDiff]:
        """How each table has changed from snapshot `name` to snapshot `to`, or else until now."""
        sides = _as_name(name), None if to is None else _as_name(to)
        top = as_int(top, "top", 0, 1000)
        self.flush()
        diffs = native.diff_snapshot(
            self._connection(), *sides, _as_names(tables), top, progress or no_progress
        )
        return {fields["table"]: _diff_of(**fields) for fields in diffs}

    def backup(
        self,
        directory: PathLike,
        *,
        snapshot: str | None = None,
        tables: _Names | None = None,
        progress: Progress | None = None,
    ) -> BackupInfo:
        """Streams a snapshot, or the tables as they are now, into a new or empty directory."""
        name = None if snapshot is None else _as_name(snapshot)
        self.flush()
        info = _backup_of(
            *native.backup(
                self._connection(),
                as_path(directory),
                name,
                _as_names(tables),
                progress or no_progress,
            )
        )
        if snapshot is None:
            _warned(info.snapshot)
        return info

    def restore_backup(
        self,
        directory: PathLike,
        tables: _Names | Mapping[str, str] | None = None,
        *,
        progress: Progress | None = None,
    ) -> dict[str, Table]:
        """As `restore`, from a backup of any cluster. A damaged one raises DataLossError."""
        return self._restore(as_path(directory), True, _as_pairs(tables), progress)

    def _restore(
        self,
        source: bytes,
        is_backup: bool,
        pairs: list[tuple[str, str]],
        progress: Progress | None,
    ) -> dict[str, Table]:
        self.flush()
        handles = native.restore(
            self._connection(), source, is_backup, pairs, progress or no_progress
        )
        return {table.name: table for table in map(self._adopt, handles)}


def describe_backup(directory: PathLike) -> BackupInfo:
    """What a backup holds. It needs no server, and reads no rows."""
    return _backup_of(*native.describe_backup(as_path(directory)))


def as_path(path: PathLike) -> bytes:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InvalidTypeError(f"expected a path, not {type(path).__name__}")
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise InvalidArgumentError(f"{path!r} is not a path")
    return encoded


def no_progress(done: int, total: int) -> None:
    pass


def _as_name(name: str) -> str:
    return as_text(name, "a snapshot's name")


def _as_names(tables: _Names | None) -> list[str]:
    if tables is None:
        return []
    is_many = isinstance(tables, Iterable) and not isinstance(tables, str)
    names = [as_text(name, "a table's name") for name in (tables if is_many else [tables])]
    # To the client, none stands for all.
    if not names or not all(names):
        raise InvalidArgumentError("tables must name a table, or be None for all of them")
    return names


def _as_pairs(tables: _Names | Mapping[str, str] | None) -> list[tuple[str, str]]:
    names = _as_names(tables)
    new_names = _as_names(tables.values()) if isinstance(tables, Mapping) else names
    return list(zip(names, new_names, strict=True))


def _snapshot_of(fields: dict[str, Any]) -> SnapshotInfo:
    fields["created"] = datetime.fromtimestamp(fields["created"], timezone.utc)
    fields["unfinished_tables"] = tuple(fields["unfinished_tables"])
    return SnapshotInfo(**fields)


def _tables_of(tables: list[dict[str, Any]]) -> dict[str, TableInfo]:
    return {fields["name"]: decode_info(fields) for fields in tables}


def _diff_of(table: str, **fields: Any) -> TableDiff:
    return TableDiff(**fields)


def _backup_of(snapshot: dict[str, Any], tables: list[dict[str, Any]], size: int) -> BackupInfo:
    return BackupInfo(snapshot=_snapshot_of(snapshot), tables=_tables_of(tables), bytes=size)


def _warned(info: SnapshotInfo) -> SnapshotInfo:
    if count := info.unfinished_writes:
        warn(
            f"snapshot {info.name!r} holds only a part of {count} write{'s' * (count > 1)} to "
            f"{', '.join(map(repr, info.unfinished_tables))}, whose sender had stopped",
            UnfinishedWriteWarning,
        )
    return info
