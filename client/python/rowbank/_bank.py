"""The public handles: a Bank, its tables, and the results of their lookups.

Their methods return one another, so they form one layer. The modules that this one imports check
the arguments and do the work, and know a table only by its spec and its handle in the extension.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import logging
import numbers
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias, TypeVar, cast, overload

import numpy as np

from rowbank import _creation, _fork, _inspection, _snapshots, _transfer
from rowbank._arrays import (
    ArrayLike,
    Floats,
    Ids,
    PathLike,
    as_float,
    as_ids,
    as_int,
    as_path,
    as_rows,
    as_text,
    as_timeout,
    empty,
)
from rowbank._bags import Bags, Mode
from rowbank._changes import ChangeBatch, read_changes
from rowbank._credentials import ANONYMOUS, Credentials
from rowbank._csr import CsrPattern
from rowbank._errors import (
    Checking,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
    OutOfRangeError,
    warn_of_rejected,
)
from rowbank._extension import native
from rowbank._inspection import Neighbor, RowState, TableStats
from rowbank._keys import Names, as_names, ids_of, keys_in
from rowbank._pending import Pending, PushesUnderWay
from rowbank._policies import ADMIT_WINDOW, FIELDS, encode_settings
from rowbank._requests import as_gradient, encode_entries, encode_lookup, encode_push, encode_rows
from rowbank._scan import Batch, read_batches
from rowbank._slices import IndexedSlices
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
    Adagrad,
    Initializer,
    Normal,
    Optimizer,
    TableInfo,
    as_dtype,
    check_fits,
    decode_info,
    encode_optimizer,
    encode_spec,
)
from rowbank._transfer import ExportResult

_T = TypeVar("_T")
_Lookups: TypeAlias = "Iterable[tuple[Table, ArrayLike | Bags]]"
_Gradients: TypeAlias = "Mapping[Table, Any] | Iterable[tuple[Table, Any]]"
_Write: TypeAlias = "Callable[..., native._Rejected]"

_REFERENCE_VERSION = 1
# to_dense() reads about this many floats a call, so that it needs little beyond its result.
_DENSE_BATCH_FLOATS = 1 << 24

_log = logging.getLogger("rowbank")
# The open Banks of this process, oldest first.
_open: weakref.WeakValueDictionary[int, Bank] = weakref.WeakValueDictionary()
# The connections of unpickled handles, by address, cluster, wire dtype and credentials.
_shared: dict[tuple[str, int, str, Credentials], Bank] = {}
# Keeps alive the Banks whose asynchronous pushes nobody has waited for.
_pushing: set[Bank] = set()


def connect(
    address: str = "127.0.0.1:7420",
    timeout: float = 60,
    *,
    wire_dtype: Any = "float32",
    tls: bool | None = None,
    tls_ca: PathLike | None = None,
    tls_cert: PathLike | None = None,
    tls_key: PathLike | None = None,
    tls_server_name: str | None = None,
    token: str | None = None,
    token_file: PathLike | None = None,
) -> Bank:
    """Connects to a cluster through the HOST:PORT of any one of its servers.

    This and each later call keep trying for `timeout` seconds while nothing is answered, which
    covers a server's restart.

    With a `wire_dtype` of float16 or bfloat16, the rows of lookups and the gradients of pushes are
    rounded to it on their way, and a call with a value that does not fit is refused.

    The other arguments are for a secure cluster. One that is None comes from its variable, such as
    ROWBANK_TLS_CA or ROWBANK_TOKEN, and "" stands for none. Files are read again when they change.

    Args:
        tls: True turns TLS on, as each tls_ argument does too. False ignores their variables.
        tls_ca: A PEM file of the authorities that sign the servers' certificates. By default, the
            system's.
        tls_cert: A PEM file of this client's certificate chain, for servers that ask for one.
        tls_key: A PEM file of its key.
        tls_server_name: The name in every server's certificate. By default, each one's host.
        token: Gives this client its role. It is in no pickle, except those that multiprocessing
            sends to its workers.
        token_file: A file that holds the token.
    """
    files = {"tls_ca": tls_ca, "tls_cert": tls_cert, "tls_key": tls_key, "token_file": token_file}
    bank = Bank(
        {
            "address": as_text(address, "address"),
            "timeout": as_timeout(timeout),
            "wire_dtype": as_dtype(wire_dtype, "wire_dtype"),
            "credentials": Credentials.of(tls, tls_server_name, token, **files),
        }
    )
    bank._connection()
    return bank


class Bank:
    """A connection, from `rowbank.connect` or `rowbank.local`. Safe across threads.

    Calls retry through a server's restart, and a write applies exactly once. The writes of one
    Bank apply in the order of the calls. A lookup sees every write acknowledged before it.
    """

    def __init__(self, origin: dict[str, Any]) -> None:
        self._origin = origin  # The arguments of connect() and, once known, the cluster's id.
        self._native: native.Bank | None = None
        self._handles: dict[tuple[int, int], native.Table] = {}
        self._pushes = PushesUnderWay()
        self._closed = False
        self._on_close: Callable[[], object] | None = None  # Stops the server of rowbank.local.
        self._temporary: set[str] = set()  # The names of the temporary tables that it has made.

    @property
    def address(self) -> str:
        """The HOST:PORT by which the cluster was reached."""
        return str(self._origin["address"])

    @property
    def wire_dtype(self) -> str:
        """What the rows of lookups and the gradients of pushes travel as."""
        return str(self._origin["wire_dtype"])

    @property
    def closed(self) -> bool:
        return self._closed

    def create_table(
        self,
        name: str,
        dim: int,
        *,
        rows: int | None = None,
        padding_id: int | None = None,
        optimizer: Optimizer = Adagrad(),
        init: Initializer = Normal(),
        seed: int | None = None,
        dtype: Any = "float32",
        keys: str = "integer",
        padding_key: str | bytes | None = None,
        admit_after: int = 1,
        admit_window: int = ADMIT_WINDOW,
        expire_after_steps: int = 0,
        expire_after_seconds: int = 0,
        keep_changes_seconds: int = 0,
        frozen: bool = False,
        reset: bool = False,
        resume: bool = False,
    ) -> Table:
        """Creates a table, or opens it if it exists with the same spec.

        With another spec it raises AlreadyExistsError, which shows the difference. A setting that
        `Table.alter` has changed is not compared, and stays as it is.

        Args:
            name: Up to 255 bytes of text.
            dim: Floats in a row.
            rows: If given, ids lie in [0, rows). Otherwise every int64 is an id.
            padding_id: An id that reads as zeros and ignores writes.
            optimizer: How a push moves rows.
            init: The value of a row that was never written.
            seed: For `init`. By default it is derived from the name.
            dtype: How values are stored: float32, float16 or bfloat16. In 16 bits, updates are
                rounded stochastically. The optimizer's state is always float32.
            keys: "integer", or "string" for rows that are named by str or bytes, without `rows`.
            padding_key: The `padding_id` of a table of string keys.
            admit_after: A push stores a new row only once its id has been pushed so many times.
            admit_window: About so many ids that await that are counted at a time.
            expire_after_steps: Unless 0, a row is deleted after more steps without a write.
            expire_after_seconds: Likewise in seconds.
            keep_changes_seconds: Unless 0, the table remembers so long which rows have changed.
            frozen: Refuses every write, until `alter(frozen=False)`.
            reset: Replaces a table of this name, whatever its spec, with an empty one. If all
                ranks of a torch.distributed job ask for that, it is done once.
            resume: Lets a new model go on from the rows that an earlier run has trained.
        """
        spec = encode_spec(
            name, dim, rows, padding_id, optimizer, init, seed, dtype, keys, padding_key
        )
        with Checking(name):
            spec |= encode_settings(
                admit_after=admit_after,
                admit_window=admit_window,
                expire_after_steps=expire_after_steps,
                expire_after_seconds=expire_after_seconds,
                keep_changes_seconds=keep_changes_seconds,
                frozen=frozen,
            )
        return self._adopt(
            *_creation.create_table(self._connection(), spec, bool(reset), bool(resume)),
            resumes=bool(resume),
        )

    def create_sparse(
        self,
        name: str,
        matrix: Any,
        *,
        shape: ArrayLike | None = None,
        init: Initializer | None = None,
        optimizer: Optimizer = Adagrad(),
        seed: int | None = None,
        reset: bool = False,
        resume: bool = False,
    ) -> SparseVariable:
        """Creates a sparse variable, all or nothing. Its pattern is fixed from then on.

        If one of that spec and pattern exists, it is opened with the values that it has. With
        another spec or pattern it raises AlreadyExistsError, which shows the difference.

        Args:
            name: Up to 255 bytes of text.
            matrix: A SciPy matrix, a sparse torch.Tensor, a tf.SparseTensor or a tuple of its
                (indices, values, dense_shape), a tuple of the vectors (rows, columns, values) or
                (rows, columns), or a dense array or mask, whose non-zeros count. Duplicate
                coordinates are summed, and a stored zero stays in the pattern.
            shape: (rows, columns), for a tuple of vectors.
            init: If given, only the pattern of `matrix` counts, and each entry starts as it would
                in a dense table with this initializer.
            optimizer: How a push moves entries.
            seed: For `init`. By default it is derived from the name.
            reset: Replaces a table of this name, whatever it is.
            resume: As in `create_table`.
        """
        opened = _creation.create_sparse(
            self._connection(),
            name,
            matrix,
            shape,
            init,
            optimizer,
            seed,
            bool(reset),
            bool(resume),
        )
        return cast(SparseVariable, self._adopt(*opened, resumes=bool(resume)))

    def import_table(
        self,
        name: str,
        path: PathLike,
        *,
        tensor: str | None = None,
        keys_file: PathLike | None = None,
        replace: bool = False,
        format: str | None = None,
        key_column: str | int | None = None,
        header: bool | None = None,
        decimal: Literal[".", ","] | None = None,
        encoding: str | None = None,
        on_repeat: Literal["refuse", "first", "last", "sum"] = "refuse",
        progress: Progress | None = None,
        dim: int | None = None,
        dtype: Any = None,
        keys: Literal["integer", "string"] | None = None,
        rows: int | None = None,
        padding_id: int | None = None,
        padding_key: str | bytes | None = None,
        optimizer: Optimizer = Adagrad(),
        init: Initializer = Normal(),
        seed: int | None = None,
        admit_after: int = 1,
        admit_window: int = ADMIT_WINDOW,
        expire_after_steps: int = 0,
        expire_after_seconds: int = 0,
        keep_changes_seconds: int = 0,
        frozen: bool = False,
    ) -> Table:
        """Creates a table from a file, all or nothing. A sparse matrix gives a SparseVariable.

        What is left None is found from the file. A fault in it raises InvalidArgumentError, which
        names the line. What was skipped, rounded or assumed is logged as a warning. The arguments
        from `dim` on are those of `create_table`.

        Args:
            name: The table's.
            path: An .npy, .npz, safetensors, word2vec, GloVe, CSV, TSV or Matrix Market file.
            tensor: Which array of an .npz or safetensors file.
            keys_file: A list of keys, one a line, for a file whose rows have none.
            replace: Takes the place of a table of this name. If all ranks of a torch.distributed
                job ask for that, it is done once.
            format: As `rowbank import --format` takes it.
            key_column: A column's name or its number from 1, the name of an array, or "none".
            header: Whether the first line names the columns.
            decimal: The decimal mark.
            encoding: That of a text without a byte-order mark, in iconv's terms, as "UTF-16LE".
            on_repeat: For a key or an entry that comes twice. "sum" is for a sparse matrix.
            progress: Called with the rows done and their total, which may be an estimate.
        """
        key_type = keys or ("integer" if padding_key is None else "string")
        stored_as = "float32" if dtype is None else dtype
        spec = encode_spec(
            name, 1, rows, padding_id, optimizer, init, seed, stored_as, key_type, padding_key
        )
        with Checking(name):
            spec["dim"] = 0 if dim is None else as_int(dim, "dim", 1, 2**31 - 1)
            spec |= encode_settings(
                admit_after=admit_after,
                admit_window=admit_window,
                expire_after_steps=expire_after_steps,
                expire_after_seconds=expire_after_seconds,
                keep_changes_seconds=keep_changes_seconds,
                frozen=frozen,
            )
            if decimal not in (None, ".", ","):
                raise InvalidArgumentError(f"decimal must be '.' or ',', not {decimal!r}")
            if not isinstance(header, bool | None):
                raise InvalidTypeError(f"header must be True, False or None, not {header!r}")
            options = _transfer.file_options(path, format, keys_file) | {
                "tensor": "" if tensor is None else as_text(tensor, "tensor"),
                "replace": bool(replace),
                "key_column": _transfer.as_column(key_column),
                "header": header,
                "decimal": decimal,
                "encoding": "" if encoding is None else as_text(encoding, "encoding"),
                "on_repeat": as_text(on_repeat, "on_repeat"),
                "has_dtype": dtype is not None,
                "has_keys": keys is not None,
            }
        self.flush()
        handle = _transfer.import_table(self._connection(), spec, options, progress or no_progress)
        return self._adopt(handle)

    def table(self, name: str, *, snapshot: str | None = None) -> Table:
        """Opens a table that exists. That of a sparse variable is a SparseVariable.

        With `snapshot` it opens the table as it is there, read-only, and copies nothing.
        """
        connection, name = self._connection(), as_text(name, "a table's name")
        if snapshot is None:
            return self._adopt(connection.open_table(name))
        handle = connection.open_snapshot_table(_snapshots.as_name(snapshot), name)
        return self._adopt(handle, snapshot=snapshot)

    def tables(self) -> dict[str, TableInfo]:
        """Every table's spec and counts, by name and in the names' order."""
        return _snapshots.decode_tables(self._connection().list_tables())

    def drop_table(self, name: str) -> None:
        """Deletes a table and its rows."""
        self._connection().drop_table(as_text(name, "a table's name"))

    @overload
    def lookup(self, requests: Mapping[Table, ArrayLike | Bags]) -> dict[Table, Floats]: ...
    @overload
    def lookup(self, requests: _Lookups) -> list[Floats]: ...
    def lookup(self, requests: Any) -> Any:
        """Looks up ids or `Bags` in many tables, in one round trip.

        Pairs of (table, ids), in which a table may repeat, give a list of arrays. A dict from
        table to ids gives a dict.
        """
        return _values_of(self._lookup(requests, save=False), isinstance(requests, Mapping))

    @overload
    def lookup_async(
        self, requests: Mapping[Table, ArrayLike | Bags]
    ) -> Pending[dict[Table, Floats]]: ...
    @overload
    def lookup_async(self, requests: _Lookups) -> Pending[list[Floats]]: ...
    def lookup_async(self, requests: Any) -> Pending[Any]:
        """Starts a `lookup` in the background. The ids are copied, so their arrays may be reused.

        The rows include every write acknowledged before this call. Each may or may not include
        the writes made between this call and `result()`.
        """
        as_dict = isinstance(requests, Mapping)
        return self._start_lookup(requests, False, lambda found: _values_of(found, as_dict))

    def prefetch(self, requests: Mapping[Table, ArrayLike | Bags] | _Lookups) -> None:
        """Has the servers bring rows from their disks into their caches, for a coming `lookup`.

        It copies the ids and returns at once. No row travels, and no result changes. It is only a
        hint: bad ids raise, but later errors do not, and of too many the oldest are dropped.
        """
        connection, prefetches = self._connection(), []
        for table, request in _pairs(requests, "ids"):
            with Checking(table.name):
                ids = request._ids if isinstance(request, Bags) else as_names(table.keys, request)
            prefetches.append((self._handle(table), ids_of(ids)))
        connection.prefetch(prefetches)

    def lookup_saved(self, requests: _Lookups) -> list[SavedLookup]:
        """Looks up as `lookup` does, but each result can turn its gradient into the table's."""
        return self._lookup(requests, save=True)

    def lookup_saved_async(self, requests: _Lookups) -> Pending[list[SavedLookup]]:
        """Starts a `lookup_saved` in the background. See `lookup_async`."""
        return self._start_lookup(requests, True, lambda found: found)

    def push(
        self,
        gradients: _Gradients,
        *,
        lr: float | Mapping[Table, float | None] | None = None,
        step: int | Mapping[Table, int | None] | None = None,
        optimizer: Optimizer | Mapping[Table, Optimizer | None] | None = None,
    ) -> None:
        """One step for each of many tables, in one round trip. All is checked before any is sent.

        Args:
            gradients: A dict, or pairs, of table and gradient. A table may appear once. A gradient
                is a tuple (ids, grads) or (Bags, grads), or any kind of IndexedSlices. A sparse
                variable also takes PatternValues or COO.
            lr: As in `Table.push`, for all tables or by table.
            step: Likewise.
            optimizer: Settings for this push alone, of the same kind as the table's optimizer.
        """
        connection, pushes = self._prepare_pushes(gradients, lr, step, optimizer)
        warn_of_rejected(connection.push(pushes))

    def push_async(
        self,
        gradients: _Gradients,
        *,
        lr: float | Mapping[Table, float | None] | None = None,
        step: int | Mapping[Table, int | None] | None = None,
    ) -> Pending[None]:
        """Starts a `push`, and returns once the gradients are checked and copied.

        It blocks while eight writes are waiting. If the push fails and nobody asks for its result,
        a later write, `flush` or `close` raises its error instead of doing its own work.
        """
        connection, pushes = self._prepare_pushes(gradients, lr, step)
        pending = self._pushes.add(connection.push_async(pushes))
        _pushing.add(self)
        return pending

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
        self, checkpoints: PathLike | Iterable[PathLike] = (), *, older_than: float = 600
    ) -> list[str]:
        """Deletes this user's snapshots of checkpoints that are gone, and returns their names.

        Args:
            checkpoints: Directories that hold every checkpoint that is still needed. Without any,
                it looks only at the snapshots of saves, whose paths it knows.
            older_than: The snapshot of a state dict stays for at least so many seconds.
        """
        names = _snapshots.find_unneeded(self._connection(), checkpoints, older_than)
        for name in names:
            self.delete_snapshot(name)
        return names

    def restore(
        self,
        name: str,
        tables: TableNames | Mapping[str, str] | None = None,
        *,
        progress: Progress | None = None,
    ) -> dict[str, Table]:
        """Replaces tables with a snapshot's, all at once or not at all, and returns them by name.

        Handles to the tables that were replaced raise NotFoundError until their `reopen()`, so no
        push that was computed before the restore can land after it. Their rows stay in a snapshot
        for a day.

        Args:
            name: The snapshot's.
            tables: The names of those to restore, or a dict from each to a new name. By default
                all of the snapshot's. Other tables are left alone.
            progress: Called with the rows done and their total.
        """
        source = _snapshots.as_name(name).encode()
        return self._restore(source, False, _snapshots.as_renamings(tables), progress)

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

    def restore_backup(
        self,
        directory: PathLike,
        tables: TableNames | Mapping[str, str] | None = None,
        *,
        progress: Progress | None = None,
    ) -> dict[str, Table]:
        """Does a `restore` from a backup of any cluster. A damaged one raises DataLossError."""
        return self._restore(as_path(directory), True, _snapshots.as_renamings(tables), progress)

    def flush(self) -> None:
        """Waits for the writes begun so far, and completes one that failed part of the way."""
        warn_of_rejected(self._connection().flush())
        self._report_pushes(wait=True)

    def close(self) -> None:
        """Flushes and disconnects. After `rowbank.local`, it also stops the server."""
        if self._closed:
            return
        try:
            if self._native is not None and not _fork.is_forked():
                self.flush()
        finally:
            self._end_uses()
            self._closed = True
            self._pushes.abandon()
            self._native = None
            self._handles.clear()
            _pushing.discard(self)
            _open.pop(id(self), None)
            if self._on_close is not None:
                self._on_close()

    def __enter__(self) -> Bank:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<rowbank.Bank at {self.address}{', closed' if self._closed else ''}>"

    def __copy__(self) -> Bank:
        return self

    def __deepcopy__(self, memo: object) -> Bank:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Bank._shared_for, (self._origin,)

    @classmethod
    def _shared_for(cls, origin: dict[str, Any]) -> Bank:
        """This process's one Bank for the handles unpickled from `origin`. It connects on use."""
        key = (origin["address"], origin["cluster"], origin["wire_dtype"], origin["credentials"])
        bank = _shared.get(key)
        if bank is None or bank.closed:
            bank = _shared[key] = cls(origin)
        return bank

    def _connection(self) -> native.Bank:
        _fork.refuse_if_forked()
        if self._closed:
            raise FailedPreconditionError(f"the Bank at {self.address} is closed")
        if self._native is not None:
            return self._native
        _fork.note_connection()
        given = self._origin["credentials"]
        connection = native.Bank(
            self.address, self._origin["timeout"], self.wire_dtype, given.tls, given.overrides()
        )
        if self._native is None:  # Or another thread was quicker.
            self._native = connection
            self._origin = {**self._origin, "cluster": connection.cluster_id()}
            _open[id(self)] = self
        return self._native

    def _end_uses(self) -> None:
        """Drops its temporary tables, and tells the cluster that it uses none any more."""
        if self._native is None or _fork.is_forked():
            return
        with contextlib.suppress(Error):  # The cluster then does it within a minute.
            while self._temporary:
                self.drop_table(self._temporary.pop())
        native.end_uses(self._native)

    def _adopt(
        self,
        handle: native.Table,
        earlier_steps: int = 0,
        *,
        resumes: bool = False,
        snapshot: str | None = None,
    ) -> Table:
        more = {} if snapshot is None else {"snapshot": snapshot}
        table = _make_table(handle.info() | more, self._origin, self)
        table._earlier_steps, table._resumes = earlier_steps, resumes
        self._handles[table._key] = handle
        return table

    def _handle(self, table: Table) -> native.Table:
        """This connection's handle to `table`, which may have come from another."""
        self._connection()
        known = table._key in self._handles
        if not known and self.table(table.name, snapshot=table.snapshot) != table:
            raise NotFoundError(
                f"table {table.name!r} at {self.address} is not the one that this handle was "
                "made for, which has been reset or dropped, pruned or restored, or is on "
                "another cluster; bank.table(name) opens the present one"
            )
        return self._handles[table._key]

    def _handle_for_write(self, table: Table) -> native.Table:
        with Checking(write=True):
            handle = self._handle(table)
        self._report_pushes()
        return handle

    def _report_pushes(self, *, wait: bool = False) -> None:
        if self._pushes:
            self._pushes.report(wait=wait)
        if not self._pushes:
            _pushing.discard(self)

    def _prepare_pushes(
        self, gradients: Any, lr: Any, step: Any, optimizer: Any = None
    ) -> tuple[native.Bank, list[native._Push]]:
        with Checking(write=True):
            connection, pushes = self._connection(), []
            for table, gradient in _pairs(gradients, "gradient"):
                options = (
                    _option_of(table, lr, "lr"),
                    _option_of(table, step, "step"),
                    _option_of(table, optimizer, "optimizer"),
                )
                pushes.append(encode_push(self._handle(table), table._info, gradient, *options))
        self._report_pushes()
        return connection, pushes

    def _prepare_lookups(
        self, requests: Any, *, save: bool, copy: bool
    ) -> tuple[list[native._Lookup], list[SavedLookup]]:
        """Returns the lookups, and the results whose arrays they will fill."""
        lookups, results = [], []
        for table, request in _pairs(requests, "ids"):
            lookup = encode_lookup(self._handle(table), table._info, request, save, copy)
            _, ids, _, out, pooled = lookup
            lookups.append(lookup)
            results.append(SavedLookup(table, out, cast(Names, ids), pooled))
        return lookups, results

    def _lookup(self, requests: Any, *, save: bool) -> list[SavedLookup]:
        connection = self._connection()
        lookups, results = self._prepare_lookups(requests, save=save, copy=False)
        connection.lookup(lookups)
        return results

    def _start_lookup(
        self, requests: Any, save: bool, finish: Callable[[list[SavedLookup]], _T]
    ) -> Pending[_T]:
        connection = self._connection()
        lookups, results = self._prepare_lookups(requests, save=save, copy=True)
        call = connection.lookup_async(lookups)

        def result() -> _T:
            call.result()
            return finish(results)

        return Pending(call.done, result)

    def _restore(
        self,
        source: bytes,
        is_backup: bool,
        tables: list[tuple[str, str, bool]],
        progress: Progress | None = None,
    ) -> dict[str, Table]:
        self.flush()
        handles = native.restore(
            self._connection(), source, is_backup, tables, True, progress or no_progress
        )
        return {table.name: table for table in map(self._adopt, handles)}


class Table:
    """A handle to one table, from `Bank.create_table` or `Bank.table`. Safe across threads.

    Ids may be lists, arrays of any integer type or a framework's tensors, in any shape. A uint64
    counts by its bits. A table of string keys takes str or bytes wherever others take ids.

    Once the table is dropped, reset or restored, calls raise NotFoundError.

    A copy or a pickle of a handle refers to the same live rows. Handles to one table are equal.
    """

    def __init__(self, fields: dict[str, Any], origin: dict[str, Any], bank: Bank | None) -> None:
        self._fields = fields
        self._info = decode_info(fields)
        self._key: tuple[int, int] = (fields["id"], fields["generation"])
        self._origin = origin
        self._bank = bank
        self._borrows_bank = bank is None
        self._reopenings = 0  # How often reopen() has pointed it at other rows.
        self._earlier_steps = 0  # Those of an earlier run, which nobody has asked to go on from.
        self._resumes = False  # Whether it was opened with resume=True.

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def dim(self) -> int:
        """Floats in a row."""
        return self._info.dim

    @property
    def rows(self) -> int | None:
        """Ids lie in [0, rows). If None, every int64 is an id."""
        return self._info.rows

    @property
    def padding_id(self) -> int | None:
        """The id that reads as zeros and ignores writes."""
        return self._info.padding_id

    @property
    def keys(self) -> str:
        """What names the rows: "integer" or "string"."""
        return self._info.keys

    @property
    def padding_key(self) -> str | None:
        """The string key that reads as zeros and ignores writes. `padding_id` is its id."""
        return self._info.padding_key

    @property
    def optimizer(self) -> Optimizer:
        """The table's optimizer, as this handle last saw it: see `describe`."""
        return self._info.optimizer

    @property
    def frozen(self) -> bool:
        """Whether the table refuses writes, as this handle last saw it: see `describe`."""
        return self._info.frozen or self.snapshot is not None

    @property
    def snapshot(self) -> str | None:
        """The snapshot in which the table was opened. For a live table it is None."""
        return self._fields.get("snapshot")

    @property
    def init(self) -> Initializer:
        return self._info.init

    @property
    def seed(self) -> int:
        return self._info.seed

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """How values are stored: NumPy's float32 or float16, or "bfloat16", which NumPy lacks.

        Each equals its name. Arrays are float32 whichever it is.
        """
        return "bfloat16" if self._info.dtype == "bfloat16" else np.dtype(self._info.dtype)

    @property
    def bank(self) -> Bank:
        """The connection that this handle uses."""
        if self._bank is None or (self._borrows_bank and self._bank.closed):
            self._bank = _bank_for_unpickled_table(self._origin)
        return self._bank

    def describe(self) -> TableInfo:
        """The spec, with the rows stored and the step as the servers count them now.

        It also brings this handle's `rows`, `optimizer` and `frozen` up to date.
        """
        return self._observe(self._handle().describe())

    def alter(
        self,
        *,
        rows: int | None = None,
        optimizer: Optimizer | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        admit_after: int | None = None,
        admit_window: int | None = None,
        expire_after_steps: int | None = None,
        expire_after_seconds: int | None = None,
        keep_changes_seconds: int | None = None,
        frozen: bool | None = None,
    ) -> TableInfo:
        """Changes the table for every client, durably. Its rows stay, and so do all handles to it.

        The settings are those of the optimizer and of `Bank.create_table`. None leaves one as it
        is, and 0 turns expiry off. This Bank's earlier writes apply first. A freeze returns once
        the writes that others had begun are whole.

        Args:
            rows: Lets a bounded table grow. Other connections see that after a `describe`.
            optimizer: Another rule, with fresh state and a step of 0. The servers copy the rows for
                that, and every handle but this one then needs `reopen`.
        """
        with Checking(self.name):
            settings: dict[str, Any] = encode_settings(
                rows=rows,
                lr=lr,
                weight_decay=weight_decay,
                admit_after=admit_after,
                admit_window=admit_window,
                expire_after_steps=expire_after_steps,
                expire_after_seconds=expire_after_seconds,
                keep_changes_seconds=keep_changes_seconds,
                frozen=frozen,
            )
            if optimizer is not None:
                settings["optimizer"] = encode_optimizer(optimizer)
        self.bank.flush()
        fields = native.alter(self._handle(), settings)
        if optimizer is not None:
            self._become(self.bank.table(self.name))
        return self._observe(fields)

    def sweep(self) -> int:
        """Deletes the expired rows now, as the servers soon would, and returns how many.

        Lookups and scans never show such rows, but `len` counts them until they are swept.
        """
        return native.sweep(self._handle())

    def reopen(self) -> None:
        """Points this handle, and so the layers that hold it, at the table that has its name now.

        That is the way on after a restore or a reset. The table must have the same shape.
        """
        present = self.bank.table(self.name, snapshot=self.snapshot)
        check_fits(self._info, present._info, "the table that now has its name", may_grow=True)
        if present != self:
            self._reopenings += 1
            self._earlier_steps = 0
        self._become(present)

    def __len__(self) -> int:
        """The rows stored: those that have been written and not deleted."""
        return self.describe().rows_stored

    def __bool__(self) -> bool:
        return True

    def lookup(self, ids: ArrayLike) -> Floats:
        """The rows of `ids`, in an array of shape `ids.shape + (dim,)`. Stores nothing."""
        return self.bank.lookup([(self, ids)])[0]

    def lookup_async(self, ids: ArrayLike | Bags) -> Pending[Floats]:
        """Starts a `lookup` in the background. See `Bank.lookup_async`."""
        return self.bank._start_lookup([(self, ids)], False, lambda found: found[0].values)

    def prefetch(self, ids: ArrayLike | Bags) -> None:
        """Warms the servers' caches for a coming lookup. See `Bank.prefetch`."""
        self.bank.prefetch([(self, ids)])

    def lookup_pooled(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        mode: Mode = "sum",
    ) -> Floats:
        """One row for each bag. See `Bags` for the arguments."""
        with Checking(self.name):
            bags = Bags(ids, offsets, weights, mode)
        return self.lookup(bags)

    def push(
        self,
        ids: ArrayLike | Bags,
        grads: ArrayLike | None = None,
        *,
        lr: float | None = None,
        step: int | None = None,
    ) -> None:
        """One step of the table's optimizer. The gradients of duplicate ids are summed first.

        Takes ids and a gradient for each; `Bags` and a gradient for each bag; or one
        `IndexedSlices`, `tf.IndexedSlices` or sparse `torch.Tensor`. `lr` replaces the optimizer's
        rate for this push. `step` counts from 1, and is by default one more than the highest yet.
        """
        self.bank.push([(self, as_gradient(ids, grads))], lr=lr, step=step)

    def push_async(
        self,
        ids: ArrayLike | Bags,
        grads: ArrayLike | None = None,
        *,
        lr: float | None = None,
        step: int | None = None,
    ) -> Pending[None]:
        """Starts a `push` in the background. See `Bank.push_async`."""
        return self.bank.push_async([(self, as_gradient(ids, grads))], lr=lr, step=step)

    def push_pooled(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None,
        grads: ArrayLike,
        weights: ArrayLike | None = None,
        mode: Mode = "sum",
        *,
        lr: float | None = None,
        step: int | None = None,
    ) -> None:
        """One step from the gradient of `lookup_pooled`'s result. For "max", see `SavedLookup`."""
        with Checking(self.name, write=True):
            bags = Bags(ids, offsets, weights, mode)
        self.push(bags, grads, lr=lr, step=step)

    def assign(self, ids: ArrayLike, values: ArrayLike | None = None) -> None:
        """Sets rows, given as for `push`. Of duplicate ids the last counts.

        Like `scatter_add` and `scatter_sub`, it leaves the optimizer's state and the step alone.
        """
        self._write(ids, values, native.Table.assign, native.sparse_assign)

    def scatter_add(self, ids: ArrayLike, values: ArrayLike | None = None) -> None:
        """Adds to rows. Duplicate ids are summed."""
        self._write(ids, values, native.Table.scatter_add, native.sparse_scatter_add)

    def scatter_sub(self, ids: ArrayLike, values: ArrayLike | None = None) -> None:
        """Subtracts from rows. Duplicate ids are summed."""
        self._write(ids, values, native.Table.scatter_sub, native.sparse_scatter_sub)

    def delete(self, ids: ArrayLike) -> None:
        """Forgets rows and their optimizer state, so that they read as their initial values."""
        with Checking(self.name, write=True):
            names = as_names(self.keys, ids)
        self.bank._handle_for_write(self).delete(names)

    def to_dense(self) -> Floats:
        """The whole of a table that was created with `rows=`, as a (rows, dim) array."""
        if self.rows is None:
            raise InvalidArgumentError(
                f"table {self.name!r}: to_dense() needs a table created with rows=; "
                "scan() reads the stored rows of any table"
            )
        dense = np.empty((self.rows, self.dim), np.float32)
        batch = _DENSE_BATCH_FLOATS // self.dim
        for start in range(0, self.rows, batch):
            out = dense[start : start + batch]
            ids = np.arange(start, start + len(out), dtype=np.int64)
            self.bank._connection().lookup([(self._handle(), ids, None, out, None)])
        return dense

    def prune(self, keep: float) -> SparseVariable:
        """Replaces this table with a sparse variable of its entries of largest magnitude.

        They keep their optimizer state, and the step goes on. Of equal ones, those in earlier rows
        and columns stay. The table must have been created with `rows=`, or be a sparse variable.
        Other connections' writes to it wait meanwhile, and then raise NotFoundError, as all calls
        on this handle do: use the one that is returned.

        Args:
            keep: A float is a share of the present entries, from 0 to 1. An int is a count.
        """
        with Checking(self.name):
            is_count = isinstance(keep, numbers.Integral)
            amount = as_int(keep, "keep", 0) if is_count else as_float(keep, "keep")
        bank = self.bank
        bank.flush()
        if isinstance(amount, int):
            pruned = native.prune_to_count(bank._connection(), self._handle(), amount)
        else:
            pruned = native.prune_to_share(bank._connection(), self._handle(), amount)
        bank._handles.pop(self._key, None)  # With its pattern, if it has one.
        return cast(SparseVariable, bank._adopt(pruned))

    def changes(self, since: str | None = None) -> Iterator[ChangeBatch]:
        """Yields the rows that were written or deleted since a cursor, until it has caught up.

        The table needs `keep_changes_seconds`. Without a cursor, every stored row comes. A cursor
        that is too old, or from before a restore, raises StaleCursorError.
        """
        return read_changes(self._handle(), self._info, since)

    def scan(self) -> Iterator[Batch]:
        """Yields every stored row once, as batches of (ids, rows), in no stated order.

        A table of string keys gives those in place of the ids, as an array of str.

        It sees all writes acknowledged before the first batch is asked for, and perhaps later ones.
        """
        yield from read_batches(self._handle(), self.dim)

    def inspect(self, ids: ArrayLike) -> list[RowState]:
        """Returns each row with its optimizer's state, its count of updates and its last step."""
        return _inspection.inspect_rows(self._handle(), self._info, ids)

    def stats(self, *, top: int = 5, bins: int = 20) -> TableStats:
        """Has the servers go through every stored row, at a low priority.

        Args:
            top: How many of the largest, most updated and stalest rows to list.
            bins: The most bins of the histogram of norms.
        """
        return _inspection.table_stats(self._handle(), self._info, top, bins)

    def nearest(
        self,
        key: ArrayLike | None = None,
        *,
        vector: ArrayLike | None = None,
        top: int = 10,
        metric: Literal["cosine", "dot"] = "cosine",
        exclude: ArrayLike = (),
    ) -> list[Neighbor]:
        """The stored rows of highest score, by an exact search on the servers.

        Args:
            key: The id or the key of a stored row to search for, which is left out of the result.
            vector: What to search for, in place of `key`.
            exclude: Ids or keys of more rows to leave out.
        """
        return _inspection.nearest(self._handle(), self._info, key, vector, top, metric, exclude)

    def export(
        self,
        path: PathLike,
        *,
        format: str | None = None,
        tensor: str = "weight",
        keys_file: PathLike | None = None,
        only_stored: bool = False,
        raw_keys: bool = False,
        progress: Progress | None = None,
    ) -> ExportResult:
        """Writes the keys and values to a file, which appears or is replaced only once it is whole.

        Args:
            path: Its ending gives the format, and a further ".gz" compresses it.
            format: As `rowbank export --format` takes it. For "projector", `path` is a directory.
            tensor: The name of the array of values in an .npz or safetensors file.
            keys_file: A second file, for the keys, one a line.
            only_stored: Leaves out the rows of a bounded table that were never written.
            raw_keys: In CSV and TSV, does not guard keys against spreadsheets.
            progress: Called with the rows done and their total.
        """
        options = _transfer.file_options(path, format, keys_file) | {
            "tensor": as_text(tensor, "tensor"),
            "only_stored": bool(only_stored),
            "raw_keys": bool(raw_keys),
        }
        self.bank.flush()
        return _transfer.export_table(self._handle(), options, progress or no_progress)

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Table) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.name)  # Which reopen() keeps.

    def __repr__(self) -> str:
        bound = "" if self.rows is None else f" rows={self.rows}"
        bound += "" if self.snapshot is None else f" snapshot={self.snapshot!r}"
        bound += ' keys="string"' if self.keys == "string" else ""
        return f"<rowbank.Table {self.name!r} dim={self.dim}{bound} at {self._origin['address']}>"

    def __copy__(self) -> Table:
        return self

    def __deepcopy__(self, memo: object) -> Table:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Table._from_reference, (self._reference(), self._latest_origin()["credentials"])

    def _latest_origin(self) -> dict[str, Any]:
        return self._origin if self._bank is None else self._bank._origin

    def _reference(self) -> dict[str, Any]:
        """Returns a dict, fit for JSON, by which another process can find this table.

        It names no file of credentials: a model from a stranger could otherwise have any file sent
        to any address as a token.
        """
        origin = dict(self._latest_origin())
        if origin.pop("credentials") == ANONYMOUS:
            origin["anonymous"] = True
        return {"version": _REFERENCE_VERSION, "bank": origin, "table": dict(self._fields)}

    @classmethod
    def _from_reference(
        cls, reference: dict[str, Any], credentials: Credentials | None = None
    ) -> Table:
        """A handle that connects, and checks that the table is still the same, at its first call.

        Failing any sooner would hang a multiprocessing.Pool, which loses a task that it cannot
        unpickle.
        """
        if reference["version"] > _REFERENCE_VERSION:
            raise InvalidArgumentError(
                f"this table handle was saved in format {reference['version']} by a newer "
                f"Rowbank; this one reads format {_REFERENCE_VERSION}"
            )
        origin = dict(reference["bank"])
        by_default = ANONYMOUS if origin.pop("anonymous", False) else Credentials()
        origin["credentials"] = credentials or by_default
        return _make_table(dict(reference["table"]), origin, None)

    def _become(self, present: Table) -> None:
        """Points this handle at the table that has taken the place of its own."""
        if present != self:
            self.bank._handles.pop(self._key, None)
        self._fields, self._info, self._key = present._fields, present._info, present._key

    def _observe(self, fields: dict[str, Any]) -> TableInfo:
        """Takes over what can have been altered from a description, which it returns."""
        self._fields = self._fields | {
            name: fields[name] for name in ("rows", "optimizer", *FIELDS)
        }
        self._info = decode_info(self._fields)
        return decode_info(fields)

    def _handle(self) -> native.Table:
        return self.bank._handle(self)

    def _write(self, ids: Any, values: Any, write_rows: _Write, write_entries: _Write) -> None:
        """Writes whole rows or, if a sparse variable is given single entries, those."""
        given = as_gradient(ids, values)
        if (entries := encode_entries(self._info, given)) is not None:
            warn_of_rejected(write_entries(self.bank._handle_for_write(self), entries))
        else:
            rows = encode_rows(self._info, given, "values")
            warn_of_rejected(write_rows(self.bank._handle_for_write(self), *rows))


class SparseVariable(Table):
    """A matrix that has values only in a fixed pattern, from `Bank.create_sparse` or `prune`.

    It is a Table of `shape[0]` rows whose `dim` is `shape[1]`, and takes and gives dense rows as
    any table does. Its writes also take `PatternValues`, or COO: a tuple (rows, columns, values)
    or (indices, values, dense_shape), a SciPy matrix or a framework's sparse tensor, whose
    duplicate coordinates are summed.

    Outside the pattern it is always zero. A push ignores a gradient there, and steps every entry
    of each row that it names. The other writes refuse an entry there, and leave alone the entries
    that COO does not name. A dense row that they take must be zero outside the pattern.

    "CSR order" is by row, and within a row by column. The arrays of the pattern are read-only.
    """

    @property
    def shape(self) -> tuple[int, int]:
        return self._fields["rows"], self.dim

    @property
    def nnz(self) -> int:
        """The entries of the pattern, whatever their values."""
        return int(self._fields["nnz"])

    @property
    def indptr(self) -> Ids:
        """Row i has the entries [indptr[i], indptr[i + 1]) of CSR order."""
        return self._pattern.indptr

    @property
    def indices(self) -> Ids:
        """The column of each entry, in CSR order."""
        return self._pattern.indices

    @property
    def row_indices(self) -> Ids:
        """The row of each entry, in CSR order."""
        return self._pattern.row_indices

    def positions(self, rows: ArrayLike) -> Ids:
        """Where in CSR order the entries of `rows` lie, one row after another."""
        ids = self._as_rows(rows)
        outside = ids[(ids < 0) | (ids >= self.shape[0])]
        if outside.size:
            raise OutOfRangeError(
                f"table {self.name!r}: id {outside[0]} is out of range [0, {self.shape[0]})"
            )
        return self._pattern.positions(ids)

    def values(self, rows: ArrayLike | None = None) -> Floats:
        """The value of each entry in CSR order, or of those of `rows`, one row after another."""
        if rows is not None:
            return native.sparse_rows(self._handle(), self._as_rows(rows))[2]
        values = empty(self.nnz)
        native.sparse_values(self._handle(), values)
        return values

    def to_coo(self, rows: ArrayLike | None = None) -> tuple[Ids, Ids, Floats]:
        """The (rows, columns, values) of every entry, or of those of `rows`."""
        if rows is None:
            return self.row_indices.copy(), self._pattern.columns.astype(np.int64), self.values()
        ids = self._as_rows(rows)
        starts, columns, values = native.sparse_rows(self._handle(), ids)
        return np.repeat(ids, np.diff(starts)), columns.astype(np.int64), values

    def to_scipy(self, format: Literal["csr", "coo"] = "csr", rows: ArrayLike | None = None) -> Any:
        """Converts to a SciPy `csr_array` or `coo_array`, and keeps the stored zeros.

        With `rows` the result has one row for each of them, as `matrix[rows]` would.
        """
        if format not in ("csr", "coo"):
            raise InvalidArgumentError(f'format must be "csr" or "coo", not {format!r}')
        sparse = importlib.import_module("scipy.sparse")
        if rows is not None:
            ids = self._as_rows(rows)
            starts, columns, values = native.sparse_rows(self._handle(), ids)
            selected = sparse.csr_array((values, columns, starts), (len(ids), self.dim))
            return selected.asformat(format)
        if format == "coo":
            *coordinates, values = self.to_coo()
            return sparse.coo_array((values, tuple(coordinates)), self.shape)
        arrays = (self.values(), self._pattern.columns.copy(), self.indptr.copy())
        return sparse.csr_array(arrays, self.shape)

    def to_dense(self) -> Floats:
        """The whole matrix, with zeros outside the pattern."""
        dense = np.zeros(self.shape, np.float32)
        dense[self.row_indices, self._pattern.columns] = self.values()
        return dense

    def scan(self) -> Iterator[tuple[Ids, Floats]]:
        """Not for a sparse variable, whose rows may be too wide: use `to_coo`."""
        raise InvalidArgumentError(
            f"table {self.name!r} is a sparse variable: read it with to_coo() or to_scipy()"
        )

    def __repr__(self) -> str:
        return (
            f"<rowbank.SparseVariable {self.name!r} shape={self.shape} nnz={self.nnz} "
            f"at {self._origin['address']}>"
        )

    def _become(self, present: Table) -> None:
        super()._become(present)
        self.__dict__.pop("_pattern", None)  # It may have been pruned.

    @functools.cached_property
    def _pattern(self) -> CsrPattern:
        return CsrPattern(self._handle(), self.shape[0])

    def _as_rows(self, rows: ArrayLike) -> Ids:
        with Checking(self.name):
            return as_ids(rows, "rows").reshape(-1)


class SavedLookup:
    """The result of a lookup with what its backward pass needs, from `Bank.lookup_saved`.

    Its methods send nothing, and use the rows as they were at the lookup.
    """

    __slots__ = ("_ids", "_pooled", "_shape", "table", "values")

    table: Table
    values: Floats
    """What the lookup returns."""

    def __init__(
        self, table: Table, values: Floats, ids: Names, pooled: native.PooledLookup | None
    ) -> None:
        self.table = table
        self.values = values
        self._shape = values.shape[:-1]
        self._ids = ids
        self._pooled = pooled

    def row_gradients(self, gradient: ArrayLike) -> IndexedSlices:
        """Turns the gradient of `values` into the gradient of the table, which can be pushed.

        For bags it names each id once, and not the padding id. For plain ids it is `gradient`
        itself, not a copy, under those ids.
        """
        table = self.table
        rows = self._as_gradient(gradient)
        shape = None if table.rows is None else (table.rows, table.dim)
        if self._pooled is None:
            return IndexedSlices(rows, self._ids, shape)
        ids = self._pooled.ids()
        out = empty(len(ids), table.dim)
        self._pooled.row_gradients(rows, out)
        return IndexedSlices(out, ids, shape)._among(keys_in(self._ids))

    def weight_gradients(self, gradient: ArrayLike) -> Floats:
        """Turns the gradient of `values` into that of the bags' weights, in the ids' shape."""
        if self._pooled is None:
            raise InvalidArgumentError(
                f"table {self.table.name!r}: only a lookup of Bags has weights"
            )
        out = empty(*self._ids.shape)
        self._pooled.weight_gradients(self._as_gradient(gradient), out)
        return out

    def _as_gradient(self, gradient: ArrayLike) -> Floats:
        with Checking(self.table.name):
            return as_rows(gradient, self._shape, self.table.dim, "the gradient")


def _make_table(fields: dict[str, Any], origin: dict[str, Any], bank: Bank | None) -> Table:
    return (Table if fields["nnz"] is None else SparseVariable)(fields, origin, bank)


def open_banks() -> list[Bank]:
    """Returns the Banks that are connected, the latest first."""
    banks = (reference() for reference in reversed(_open.valuerefs()))
    return [bank for bank in banks if bank is not None]


def _bank_for_unpickled_table(origin: dict[str, Any]) -> Bank:
    """Prefers an open Bank of the table's cluster: a local server has a new port at each start."""
    usable = [bank for bank in open_banks() if bank._origin["cluster"] == origin["cluster"]]
    if usable:
        return next((b for b in usable if b.wire_dtype == origin["wire_dtype"]), usable[0])
    return Bank._shared_for(origin)


def _pairs(items: Any, second: str) -> Iterator[tuple[Table, Any]]:
    expected = f"expected a dict or pairs of (Table, {second})"
    if not isinstance(items, Iterable):
        raise InvalidTypeError(f"{expected}, not {type(items).__name__}")
    for pair in items.items() if isinstance(items, Mapping) else items:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidTypeError(f"{expected}, but one item is a {type(pair).__name__}")
        if not isinstance(pair[0], Table):
            raise InvalidTypeError(f"{expected}, but one table is a {type(pair[0]).__name__}")
        yield pair[0], pair[1]


def _option_of(table: Table, option: Any, what: str) -> Any:
    """Picks the table's value of an option that is given for all tables or by table."""
    if option is None or not isinstance(option, Mapping):
        return option
    if not all(isinstance(key, Table) for key in option):
        raise InvalidTypeError(f"the keys of {what} must be Tables")
    return option.get(table)


def _values_of(found: list[SavedLookup], as_dict: bool) -> Any:
    return {one.table: one.values for one in found} if as_dict else [one.values for one in found]


@atexit.register
def finish_pushes() -> None:
    """Waits for the asynchronous pushes of Banks that were never closed, and ends their uses."""
    if _fork.is_forked():
        return
    for bank in list(_pushing):
        try:
            bank.close()
        except Error as error:
            _log.error("A push to %s failed as the program ended: %s", bank.address, error)
    for bank in list(_open.values()):
        bank._end_uses()
