"""The methods of a Bank that take, list, compare and back up snapshots."""

from __future__ import annotations

from collections.abc import Iterable

from rowbank import _snapshots
from rowbank._arrays import (
    PathLike,
    as_int,
    as_path,
)
from rowbank._connection import Connection
from rowbank._extension import native
from rowbank._snapshots import (
    BackupInfo,
    Progress,
    SnapshotInfo,
    TableDiff,
    TableNames,
    as_table_names,
    no_progress,
)
from rowbank._spec import (
    TableInfo,
)


class SnapshotCalls(Connection):
    """The part of a Bank that names tables only by their names."""

    def snapshot(
        self, name: str, *, tables: TableNames | None = None, replace: bool = False
    ) -> SnapshotInfo:
        """Keeps tables, by default all, with their optimizers' state, while others go on training.

        Each write is in it whole or not at all, but for those of an UnfinishedWriteWarning. If the
        name is taken it raises AlreadyExistsError, unless `replace`.
        """
        self.flush()
        return _snapshots.create(self._connection(), name, tables, replace=bool(replace))

    def snapshots(self) -> dict[str, SnapshotInfo]:
        """Every snapshot by name, oldest first."""
        found = map(_snapshots.decode_snapshot, native.list_snapshots(self._connection()))
        return {info.name: info for info in found}

    def snapshot_tables(self, name: str) -> dict[str, TableInfo]:
        """Returns what `tables()` would have returned at the moment of a snapshot."""
        tables = native.list_snapshot_tables(self._connection(), _snapshots.as_name(name))
        return _snapshots.decode_tables(tables)

    def delete_snapshot(self, name: str) -> None:
        """Deletes a snapshot, and frees the space that only it holds."""
        native.delete_snapshot(self._connection(), _snapshots.as_name(name))

    def prune_snapshots(
        self,
        checkpoints: PathLike | Iterable[PathLike] = (),
        *,
        older_than: float = 600,
        exclude: str | Iterable[str] = (),
    ) -> list[str]:
        """Deletes this user's snapshots of checkpoints that are gone, and returns their names.

        It sees into gzip, zlib, zip and tar. If a file that it cannot read might name a snapshot,
        it raises FailedPreconditionError and deletes nothing.

        Args:
            checkpoints: Directories that hold every checkpoint that is still needed. Without any,
                it considers only saves, which it looks for around their old paths and in the
                working directory.
            older_than: The snapshot of a state dict stays for at least so many seconds.
            exclude: Shell patterns, such as "*.log.xz", for the names or the paths of files and
                folders that hold no needed checkpoint.
        """
        names = _snapshots.find_unneeded(self._connection(), checkpoints, older_than, exclude)
        for name in names:
            self.delete_snapshot(name)
        return names

    def diff(
        self,
        name: str,
        to: str | None = None,
        *,
        tables: TableNames | None = None,
        top: int = 10,
        progress: Progress | None = None,
    ) -> dict[str, TableDiff]:
        """How each table has changed from snapshot `name` to snapshot `to`, or else until now."""
        sides = _snapshots.as_name(name), None if to is None else _snapshots.as_name(to)
        top = as_int(top, "top", 0, 1000)
        self.flush()
        diffs = native.diff_snapshot(
            self._connection(), *sides, as_table_names(tables), top, progress or no_progress
        )
        return {fields.pop("table"): TableDiff(**fields) for fields in diffs}

    def backup(
        self,
        directory: PathLike,
        *,
        snapshot: str | None = None,
        tables: TableNames | None = None,
        progress: Progress | None = None,
    ) -> BackupInfo:
        """Streams a snapshot, or the tables as they are now, into a new or empty directory."""
        name = None if snapshot is None else _snapshots.as_name(snapshot)
        self.flush()
        path, names = as_path(directory), as_table_names(tables)
        fields = native.backup(self._connection(), path, name, names, progress or no_progress)
        info = _snapshots.decode_backup(*fields)
        if snapshot is None:
            _snapshots.warn_of_unfinished(info.snapshot)
        return info
