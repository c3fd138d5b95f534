"""Describes snapshots and backups, and checks the arguments that name them and their tables."""

import os
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal, TypeAlias, get_args

from rowbank._arrays import PathLike, as_float, as_path, as_text
from rowbank._errors import InvalidArgumentError, UnfinishedWriteWarning, warn
from rowbank._extension import native
from rowbank._spec import TableInfo, decode_info

# It is called with the rows done and their total.
Progress: TypeAlias = Callable[[int, int], object]
TableNames: TypeAlias = str | Iterable[str]
# In the order of SnapshotPurpose in rowbank/snapshot.h.
Purpose: TypeAlias = Literal["manual", "save", "state_dict", "undo"]


@dataclass(frozen=True, kw_only=True)
class SnapshotInfo:
    """What the cluster's list of snapshots says of one."""

    name: str
    id: int
    created: datetime
    table_count: int
    rows_stored: int
    """The rows stored in all of its tables."""
    pause: float
    """For how many seconds new writes were held back."""
    unfinished_writes: int
    """Writes that had reached only some shards and had stopped, as a dead trainer's."""
    unfinished_tables: tuple[str, ...]
    """The tables that those wrote to: the first 16 by name."""
    temporary: bool
    """Whether it was taken only for a backup or a copy."""
    partial: bool
    """Whether it was asked for only some of the tables."""
    purpose: Purpose
    user: str
    host: str
    path: str
    """The directory of a save, or else the working directory of the program that made it."""
    expires: datetime | None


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
    namespaces: dict[str, str] = field(default_factory=dict)
    """A backup of several namespaces has only these: each one's folder, which is a backup too."""


def describe_backup(directory: PathLike) -> BackupInfo:
    """What a backup holds. It needs no server, and reads no rows."""
    return decode_backup(*native.describe_backup(as_path(directory)))


def create(
    connection: native.Bank,
    name: str,
    tables: TableNames | None,
    purpose: Purpose = "manual",
    *,
    replace: bool = False,
    path: bytes = b"",
) -> SnapshotInfo:
    chosen, number = as_table_names(tables), get_args(Purpose).index(purpose)
    info = decode_snapshot(
        native.create_snapshot(connection, as_name(name), replace, chosen, number, path)
    )
    warn_of_unfinished(info)
    return info


def new_name(prefix: str) -> str:
    """Returns a name that no other snapshot has, such as "save-20270101-083700-1a2b3c4d"."""
    return f"{prefix}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(4)}"


def find_unneeded(
    connection: native.Bank, checkpoints: Any, older_than: float, exclude: Any
) -> list[str]:
    age = as_float(older_than, "older_than")
    found = native.find_unneeded_snapshots(connection, _paths(checkpoints), age, _paths(exclude))
    return [fields["name"] for fields in found]


def _paths(given: Any) -> list[bytes]:
    is_one = isinstance(given, str | bytes | os.PathLike)
    paths: Iterable[PathLike] = [given] if is_one else given
    return [*map(as_path, paths)]


def no_progress(done: int, total: int) -> None:
    pass


def as_name(name: str) -> str:
    return as_text(name, "a snapshot's name")


def as_table_names(tables: TableNames | None) -> list[str]:
    if tables is None:
        return []
    is_many = isinstance(tables, Iterable) and not isinstance(tables, str)
    names = [as_text(name, "a table's name") for name in (tables if is_many else [tables])]
    # To the client, none stands for all.
    if not names or not all(names):
        raise InvalidArgumentError("tables must name a table, or be None for all of them")
    return names


def as_renamings(tables: TableNames | Mapping[str, str] | None) -> list[tuple[str, str, bool]]:
    names = as_table_names(tables)
    new_names = as_table_names(tables.values()) if isinstance(tables, Mapping) else names
    return [(name, new, False) for name, new in zip(names, new_names, strict=True)]


def decode_snapshot(fields: dict[str, Any]) -> SnapshotInfo:
    fields["created"] = datetime.fromtimestamp(fields["created"], timezone.utc)
    if fields["expires"] is not None:
        fields["expires"] = datetime.fromtimestamp(fields["expires"], timezone.utc)
    fields["unfinished_tables"] = tuple(fields["unfinished_tables"])
    return SnapshotInfo(**fields)


def decode_tables(tables: list[dict[str, Any]]) -> dict[str, TableInfo]:
    return {fields["name"]: decode_info(fields) for fields in tables}


def decode_backup(
    snapshot: dict[str, Any],
    tables: list[dict[str, Any]],
    size: int,
    namespaces: list[tuple[str, bytes]],
) -> BackupInfo:
    folders = {name: os.fsdecode(folder) for name, folder in namespaces}
    return BackupInfo(
        snapshot=decode_snapshot(snapshot),
        tables=decode_tables(tables),
        bytes=size,
        namespaces=folders,
    )


def warn_of_unfinished(info: SnapshotInfo) -> None:
    if count := info.unfinished_writes:
        warn(
            f"snapshot {info.name!r} holds only a part of {count} write{'s' * (count > 1)} to "
            f"{', '.join(map(repr, info.unfinished_tables))}, whose sender had stopped",
            UnfinishedWriteWarning,
        )
