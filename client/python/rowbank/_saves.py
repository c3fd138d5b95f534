"""A model's dense state and its tables, saved together. The frameworks' `save` and `load` use it.

A save is a directory. Its `save.json` names a folder beside it, which has the dense state, and the
snapshot of the same name. A new save gets a new folder and snapshot, and takes effect when
`save.json` is replaced; only then do the old ones go. A small save holds its rows too, as a backup.
The snapshot of a larger one stays if the save may have been copied.
docs/internals/formats.md has the fields.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rowbank import _dialing, _snapshots
from rowbank._arrays import PathLike, as_path
from rowbank._bank import Bank, SparseVariable, Table
from rowbank._errors import (
    AlreadyExistsError,
    DataLossError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from rowbank._limits import bytes_of, max_tensor_bytes
from rowbank._policies import FIELDS
from rowbank._snapshots import describe_backup
from rowbank._spec import TableInfo, check_fits

_FORMAT = 2
_MANIFEST = "save.json"
_DENSE = "dense"
_PRIVATE_FOLDER, _PRIVATE_FILE = 0o700, 0o600
_FOLDER = re.compile(r"save-\d{8}-\d{6}-[0-9a-f]{8}")

_log = logging.getLogger("rowbank")


def cluster_of(bank: Bank) -> str:
    """Names the cluster and the namespace, in letters and digits."""
    cluster = f"{bank._connection().cluster_id():016x}"
    if bank.namespace == _dialing.DEFAULT_NAMESPACE:
        return cluster
    return f"{cluster}n{bank.namespace.encode().hex()}"


def write(
    path: PathLike,
    framework: str,
    tables: Mapping[str, Table],
    write_dense: Callable[[Path], None],
    backup: bool,
) -> str:
    """Saves `tables`, whose keys are their places in the model. Returns the snapshot's name."""
    directory = Path(os.fsdecode(as_path(path)))
    banks = {cluster_of(table.bank): table.bank for table in tables.values()}
    for bank in {table.bank for table in tables.values()}:
        bank.flush()
    backup = backup or sum(map(_stored_bytes, set(tables.values()))) <= max_tensor_bytes()
    name = _snapshots.new_name("save")
    folder = directory / name
    with _claimed(directory):
        previous = _snapshot_with_rows(directory)
        # The folder comes first, so that the next save finds the snapshot of one that was killed.
        folder.mkdir(_PRIVATE_FOLDER)
        try:
            write_dense(folder / _DENSE)
            for cluster, bank in banks.items():
                own = [table for table in tables.values() if cluster_of(table.bank) == cluster]
                if snapshot := next(filter(None, (table.snapshot for table in own)), None):
                    raise InvalidArgumentError(
                        f"nothing was saved, because the model reads snapshot {snapshot!r}: use "
                        "its state_dict(), or restore those tables first"
                    )
                names = {table.name for table in own}
                _snapshots.create(
                    bank._connection(), name, names, "save", path=os.fsencode(directory.absolute())
                )
                for table in set(own):
                    table.describe()  # Fails if the snapshot has another table of this name.
                if backup:
                    bank.backup(folder / cluster, snapshot=name, tables=names)
            manifest = {
                "format": _FORMAT,
                "framework": framework,
                "snapshot": name,
                "dense_sha256": _digest(folder / _DENSE),
                "backup": backup,
                "tables": {
                    place: {"name": table.name, "cluster": cluster_of(table.bank)}
                    for place, table in tables.items()
                },
            }
            (folder / _MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
            for file in folder / _DENSE, folder / _MANIFEST:
                with contextlib.suppress(OSError):  # Some file systems have no modes.
                    file.chmod(_PRIVATE_FILE)
            _sync(folder / _DENSE, folder / _MANIFEST, folder, directory)
        except BaseException:
            _discard(folder, banks.values())
            raise
        os.replace(folder / _MANIFEST, directory / _MANIFEST)
        _sync(directory, directory.parent)
        if not backup:
            _watch_for_copies(folder)
        for other in directory.iterdir():
            if other != folder and _FOLDER.fullmatch(other.name):
                is_shared = other.name == previous and _may_have_copy(other)
                _discard(other, () if is_shared else banks.values())
    return name


class Save:
    """A save that has been found whole, and fit for a model's tables."""

    def __init__(self, path: PathLike, framework: str, tables: Mapping[str, Table]) -> None:
        self._directory = Path(os.fsdecode(as_path(path)))
        self._tables = tables
        self._read_manifest(framework)
        self.dense = self._directory / self._snapshot / _DENSE
        if not self.dense.is_file():
            raise DataLossError(f"{self.dense} is missing")
        if _digest(self.dense) != self._dense_sha256:
            raise DataLossError(f"{self.dense} is damaged: its checksum is wrong")
        self._plan: list[tuple[Bank, Path | None, dict[str, Table]]] = []

    def find_tables(self) -> None:
        """Finds rows of the right shape for each of the model's tables. It changes nothing."""
        for place, table in self._tables.items():
            if place not in self._saved:
                raise NotFoundError(
                    f"the save in {self._directory} has no table at {place!r}, where the model has "
                    f"table {table.name!r}"
                )
        groups: dict[tuple[str, str], dict[str, Table]] = {}
        sources: dict[Table, tuple[str, str]] = {}
        for place, (name, cluster) in self._saved.items():
            if place not in self._tables:
                raise InvalidArgumentError(
                    f"the save in {self._directory} has table {name!r} at {place!r}, where the "
                    "model has none"
                )
            table = self._tables[place]
            group = groups.setdefault((cluster_of(table.bank), cluster), {})
            source = sources.setdefault(table, (name, cluster))
            if group.setdefault(name, table) != table or source != (name, cluster):
                raise InvalidArgumentError(
                    f"the layers of the model do not share table {table.name!r} as those saved in "
                    f"{self._directory} shared theirs"
                )
        self._plan = [self._find(cluster, group) for (_, cluster), group in groups.items()]

    def restore_tables(self, targets: Mapping[Table, tuple[str, bool]] | None = None) -> None:
        """Restores what `find_tables` found.

        Args:
            targets: For each table that is to be restored, the name to give it and whether it is to
                be temporary. By default, all take the place of the model's.
        """
        if targets is None:
            targets = {table: (table.name, False) for table in self._tables.values()}
        for bank, backup, group in self._plan:
            names = [(name, *targets[table]) for name, table in group.items() if table in targets]
            if names:
                source = self._snapshot.encode() if backup is None else as_path(backup)
                bank._restore(source, backup is not None, names)

    def has_rows_of(self, table: Table) -> bool:
        """Whether the save's snapshot shows one of the model's tables just as it is now."""
        name = table.name
        if not any(not backup and group.get(name) == table for _, backup, group in self._plan):
            return False
        if table.bank.snapshot_tables(self._snapshot)[name] != table.describe():
            return False
        diff = table.bank.diff(self._snapshot, tables=name, top=0)[name]
        return not (diff.rows_added or diff.rows_removed or diff.rows_changed)

    def _find(
        self, cluster: str, group: dict[str, Table]
    ) -> tuple[Bank, Path | None, dict[str, Table]]:
        bank = next(iter(group.values())).bank
        backup = None
        if self._snapshot in bank.snapshots():
            infos = bank.snapshot_tables(self._snapshot)
        elif self._has_backup:
            backup = self._directory / self._snapshot / cluster
            infos = describe_backup(backup).tables
        else:
            why = (
                "it has been deleted"
                if cluster_of(bank) == cluster
                else "they were saved on another cluster or in another namespace. A save made with "
                "backup=True loads anywhere"
            )
            raise NotFoundError(
                f"the rows of table {', '.join(map(repr, group))} are missing: the save in "
                f"{self._directory} keeps them in snapshot {self._snapshot!r}, which is not at "
                f"{bank.address}; {why}. Or restore the tables from a backup, and then load the "
                "rest with tables=False"
            )
        for name, table in group.items():
            if name not in infos:
                raise NotFoundError(f"the save in {self._directory} lacks table {name!r}")
            check_fits(table._info, infos[name], f"table {name!r} of the save in {self._directory}")
        return bank, backup, group

    def _read_manifest(self, framework: str) -> None:
        path = self._directory / _MANIFEST
        if not path.is_file():
            raise NotFoundError(
                f"there is no finished save in {self._directory}: {path} is missing"
            )
        try:
            fields: dict[str, Any] = json.loads(path.read_bytes())
            if fields["format"] > _FORMAT:
                raise FailedPreconditionError(
                    f"{path} has format {fields['format']}, and this build reads up to format "
                    f"{_FORMAT}: use a newer Rowbank"
                )
            saved_by, self._has_backup = fields["framework"], fields["backup"]
            self._snapshot: str = fields["snapshot"]
            self._dense_sha256 = fields["dense_sha256"]
            self._saved: dict[str, tuple[str, str]] = {
                place: (one["name"], one["cluster"]) for place, one in fields["tables"].items()
            }
            # These become parts of paths.
            clusters = (cluster for _, cluster in self._saved.values())
            if not _FOLDER.fullmatch(self._snapshot) or not all(map(str.isalnum, clusters)):
                raise ValueError("a malformed name")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DataLossError(f"{path} is damaged: {error!r}") from None
        if saved_by != framework:
            raise InvalidArgumentError(f"{self._directory} was saved by rowbank.{saved_by}")


def log_replaced_settings(before: TableInfo, saved: TableInfo, follows_optimizer: bool) -> None:
    """A table that follows a framework's optimizer has no optimizer that its user has chosen."""
    replaced = [
        f"{name}={getattr(saved, name)} in place of {getattr(before, name)}"
        for name in (*([] if follows_optimizer else ["optimizer"]), "init", "dtype", *FIELDS)
        if name != "altered" and getattr(saved, name) != getattr(before, name)
    ]
    if replaced:
        _log.warning("Table %r now has the save's settings: %s", saved.name, "; ".join(replaced))


@contextlib.contextmanager
def _claimed(directory: Path) -> Iterator[None]:
    """Makes the directory if need be, and waits for any other save to it."""
    if directory.exists() and not directory.is_dir():
        raise AlreadyExistsError(f"{directory} is a file, but a save is a directory")
    directory.mkdir(_PRIVATE_FOLDER, parents=True, exist_ok=True)
    lock = os.open(directory, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_UN)  # A worker forked meanwhile has the descriptor too.
        os.close(lock)


def _discard(folder: Path, banks: Iterable[Bank]) -> None:
    """If the snapshot cannot be deleted now, the folder stays, and the next save tries again."""
    try:
        for bank in banks:
            with contextlib.suppress(NotFoundError):
                bank.delete_snapshot(folder.name)
        shutil.rmtree(folder)
    except (Error, OSError) as error:
        _log.warning("Could not remove %s, which no save needs: %s", folder, error)


def _stored_bytes(table: Table) -> int:
    return bytes_of(table) if isinstance(table, SparseVariable) else 4 * table.dim * len(table)


def _snapshot_with_rows(directory: Path) -> str | None:
    """Returns the snapshot of the directory's save, if that save does not hold its rows itself."""
    with contextlib.suppress(OSError, KeyError, TypeError, ValueError):
        fields = json.loads((directory / _MANIFEST).read_bytes())
        return None if fields["backup"] else str(fields["snapshot"])
    return None


def _watch_for_copies(folder: Path) -> None:
    """Zeroes the folder's time of access, if the file system sets that on a listing."""
    with contextlib.suppress(OSError):
        times = 0, folder.stat().st_mtime_ns
        os.utime(folder, ns=times)
        os.listdir(folder)
        os.utime(folder, ns=times if folder.stat().st_atime_ns else (times[1], times[1]))


def _may_have_copy(folder: Path) -> bool:
    """Nothing can copy a folder without listing it, which a load does not do."""
    return folder.stat().st_atime_ns != 0


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
