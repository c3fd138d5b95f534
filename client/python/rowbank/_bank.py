"""The public handles: a Bank and its tables.

This module has the methods that take or return one another's handles, which therefore form one
layer. All others lie in the base classes, and the work is done by the modules that it imports.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, TypeAlias, TypeVar, cast, overload

from rowbank import _creation, _dialing, _snapshots, _transfer
from rowbank._arrays import (
    ArrayLike,
    Floats,
    PathLike,
    as_float,
    as_int,
    as_path,
    as_text,
    as_timeout,
    empty,
)
from rowbank._bags import Bags, Mode
from rowbank._connection import OpenTable, open_connections
from rowbank._credentials import ANONYMOUS, Credentials
from rowbank._dialing import scope_of
from rowbank._errors import (
    Checking,
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
    warn_of_rejected,
)
from rowbank._extension import native
from rowbank._housekeeping import Housekeeping
from rowbank._keys import Names, as_names, ids_of
from rowbank._pending import Pending
from rowbank._policies import ADMIT_WINDOW, encode_settings
from rowbank._requests import (
    Allocate,
    as_gradient,
    encode_entries,
    encode_lookup,
    encode_push,
    encode_rows,
)
from rowbank._saved_lookup import SavedLookup
from rowbank._snapshot_calls import SnapshotCalls
from rowbank._snapshots import (
    Progress,
    TableNames,
    no_progress,
)
from rowbank._sparse_reads import SparseReads
from rowbank._spec import (
    Adagrad,
    Initializer,
    Normal,
    Optimizer,
    TableInfo,
    as_dtype,
    check_fits,
    encode_optimizer,
    encode_spec,
)
from rowbank._table_reads import TableReads

_T = TypeVar("_T")
_TableT = TypeVar("_TableT", bound="Table")
_Lookups: TypeAlias = "Iterable[tuple[Table, ArrayLike | Bags]]"
_Gradients: TypeAlias = "Mapping[Table, Any] | Iterable[tuple[Table, Any]]"
_Write: TypeAlias = "Callable[..., native._Rejected]"

# Version 2 is for a table outside the default namespace.
_REFERENCE_VERSION = 2


def connect(
    address: str | None = None,
    timeout: float = 60,
    *,
    namespace: str | None = None,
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

    Without an `address` it takes ROWBANK_SERVER, or else 127.0.0.1:7420.

    Tables and snapshots are those of one `namespace`. By default it is ROWBANK_NAMESPACE, or else
    the one that the token is confined to, or else "default".

    This and each later call keep trying for `timeout` seconds while nothing is answered, which
    covers a server's restart.

    With a `wire_dtype` of float16 or bfloat16, the rows of lookups and the gradients of pushes are
    rounded to it on their way, and a call with a value that does not fit is refused.

    The other arguments are for a secure cluster. One that is None comes from its variable, such as
    ROWBANK_TLS_CA or ROWBANK_TOKEN, and "" stands for none. Files are read again when they change.

    Without TLS, a server on loopback must belong to this user, to root, to the account of a service
    or to a user whom ROWBANK_SERVER_USER names. Any other raises PermissionDeniedError.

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
            "address": as_text(
                _dialing.default_address() if address is None else address, "address"
            ),
            "namespace": "" if namespace is None else _as_namespace(namespace),
            "timeout": as_timeout(timeout),
            "wire_dtype": as_dtype(wire_dtype, "wire_dtype"),
            "credentials": Credentials.of(tls, tls_server_name, token, **files),
        }
    )
    bank._connection()
    return bank


class Bank(SnapshotCalls, Housekeeping):
    """A connection, from `rowbank.connect` or `rowbank.local`. Safe across threads.

    Calls retry through a server's restart, and a write applies exactly once. The writes of one
    Bank apply in the order of the calls. A lookup sees every write acknowledged before it.
    """

    def __init__(self, origin: dict[str, Any]) -> None:
        super().__init__(origin)
        self._resumed: set[tuple[int, int]] = set()  # The tables last opened with resume=True.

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
            reset: Replaces a table of this name, whatever its spec, with an empty one, unless
                it is frozen. If all ranks of a torch.distributed job ask for that, it is done once.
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
        opened = _creation.create_table(self._connection(), spec, bool(reset), bool(resume))
        return self._adopt_created(opened, bool(resume))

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

        If one was created from the same spec and matrix, it is opened with the values that it has
        now. With another spec, pattern or initial values it raises AlreadyExistsError.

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
            seed: For `init`, and by default derived from the name. A variable that is created from
                values draws none, and its seed is always their hash.
            reset: Replaces a table of this name, whatever it is, unless it is frozen.
            resume: As in `create_table`. It also opens a variable that began with other values.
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
        return cast(SparseVariable, self._adopt_created(opened, bool(resume)))

    @overload
    def import_table(
        self, name: str, path: PathLike, *, dry_run: Literal[True], **options: Any
    ) -> _transfer.ImportPreview: ...
    @overload
    def import_table(
        self,
        name: str,
        path: PathLike,
        *,
        tensor: str | None = ...,
        keys_file: PathLike | None = ...,
        replace: bool = ...,
        format: str | None = ...,
        key_column: str | int | None = ...,
        values: str | int | Iterable[str | int] | None = ...,
        delimiter: str | None = ...,
        header: bool | None = ...,
        decimal: Literal[".", ","] | None = ...,
        trim_keys: bool | None = ...,
        encoding: str | None = ...,
        on_repeat: Literal["refuse", "first", "last", "sum"] = ...,
        dry_run: Literal[False] = ...,
        progress: Progress | None = ...,
        dim: int | None = ...,
        dtype: Any = ...,
        keys: Literal["integer", "string"] | None = ...,
        rows: int | None = ...,
        padding_id: int | None = ...,
        padding_key: str | bytes | None = ...,
        optimizer: Optimizer = ...,
        init: Initializer = ...,
        seed: int | None = ...,
        admit_after: int = ...,
        admit_window: int = ...,
        expire_after_steps: int = ...,
        expire_after_seconds: int = ...,
        keep_changes_seconds: int = ...,
        frozen: bool = ...,
    ) -> Table: ...
    def import_table(  # type: ignore[misc]
        self,
        name: str,
        path: PathLike,
        *,
        tensor: str | None = None,
        keys_file: PathLike | None = None,
        replace: bool = False,
        format: str | None = None,
        key_column: str | int | None = None,
        values: str | int | Iterable[str | int] | None = None,
        delimiter: str | None = None,
        header: bool | None = None,
        decimal: Literal[".", ","] | None = None,
        trim_keys: bool | None = None,
        encoding: str | None = None,
        on_repeat: Literal["refuse", "first", "last", "sum"] = "refuse",
        dry_run: bool = False,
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
    ) -> Table | _transfer.ImportPreview:
        """Creates a table from a file, all or nothing. A sparse matrix gives a SparseVariable.

        What is left None is found from the file. A fault in it raises InvalidArgumentError, which
        names the line, and so does a file that can be read in several ways. What was skipped or
        rounded is logged as a warning. The arguments from `dim` on are those of `create_table`.

        Args:
            name: The table's.
            path: A Parquet, Arrow, .npy, .npz, safetensors, word2vec, GloVe, CSV, TSV, JSON Lines
                or Matrix Market file, or a directory of Parquet or Arrow files.
            tensor: Which array of an .npz or safetensors file.
            keys_file: A list of keys, one a line, for a file whose rows have none.
            replace: Takes the place of a table of this name. If all ranks of a torch.distributed
                job ask for that, it is done once.
            format: As `rowbank import --format` takes it.
            key_column: A column's name or its number from 1, the name of an array, or "none".
            values: The columns of values: names, numbers from 1, or texts as "e0-e63" and "e*".
            delimiter: What stands between cells. A space stands for any run of blanks.
            header: Whether the first line names the columns.
            decimal: The decimal mark.
            trim_keys: Whether blanks around a key without quotes are left out.
            encoding: That of a text without a byte-order mark, in iconv's terms, as "UTF-16LE".
            on_repeat: For a key or an entry that comes twice. "sum" is for a sparse matrix.
            dry_run: Only reads and checks the file, and returns an ImportPreview.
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
            options = _transfer.file_options(path, format, keys_file, tensor) | {
                **_transfer.text_options(delimiter, header, decimal, trim_keys, encoding),
                **_transfer.column_options(key_column, values),
                "replace": bool(replace),
                "on_repeat": as_text(on_repeat, "on_repeat"),
                "has_dtype": dtype is not None,
                "has_keys": keys is not None,
            }
        if dry_run:
            return _transfer.preview_import(spec, options, progress or no_progress)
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

    def rename_table(self, name: str, new_name: str) -> Table:
        """Gives a table a name that is free, and returns a new handle to it.

        The table keeps its rows, their state and its step. Its old handles raise NotFoundError.
        """
        name, new_name = as_text(name, "a table's name"), as_text(new_name, "a table's name")
        self.flush()
        return self._adopt(native.rename_table(self._connection(), name, new_name))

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
        self._connection().prefetch([(one, ids_of(ids)) for one, ids in self._names(requests)])

    def look_ahead(self, requests: Mapping[Table, ArrayLike | Bags] | _Lookups) -> None:
        """Has the rows of a coming `lookup` fetched in the background. No result changes.

        The lookup, which must have equal ids, then fetches only the rows that anyone has changed
        since. This copies the ids and returns at once. `rowbank.pipeline` calls it for a loop.
        """
        self._connection().look_ahead(self._names(requests))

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
        with self._writing():
            rejected = connection.push(pushes)
        warn_of_rejected(rejected)

    def step(
        self,
        gradients: _Gradients,
        *,
        lr: float | Mapping[Table, float | None] | None = None,
        step: int | Mapping[Table, int | None] | None = None,
        optimizer: Optimizer | Mapping[Table, Optimizer | None] | None = None,
    ) -> None:
        """Does a `push` for a training loop, and returns before it is on disk.

        This Bank keeps it until then, and sends it again if a server loses it. All later calls of
        this Bank see it, and an error in the background is raised by the next write or `flush`.
        After a `look_ahead`, other connections may see some of its rows a moment later.
        """
        connection, pushes = self._prepare_pushes(gradients, lr, step, optimizer)
        with self._writing():
            rejected = connection.step(pushes)
        warn_of_rejected(rejected)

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
        return self._start_push(*self._prepare_pushes(gradients, lr, step))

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

    def restore_backup(
        self,
        directory: PathLike,
        tables: TableNames | Mapping[str, str] | None = None,
        *,
        progress: Progress | None = None,
    ) -> dict[str, Table]:
        """Does a `restore` from a backup of any cluster. A damaged one raises DataLossError."""
        return self._restore(as_path(directory), True, _snapshots.as_renamings(tables), progress)

    def _adopt(self, handle: native.Table, *, snapshot: str | None = None) -> Table:
        more = {} if snapshot is None else {"snapshot": snapshot}
        table = _make_table(handle.info() | more, self._origin, self)
        table._opened[self] = self._tables.setdefault(table._identity, OpenTable(handle))
        return table

    def _adopt_created(self, opened: _creation.Opened, resumes: bool) -> Table:
        table = self._adopt(opened.handle)
        table._earlier_steps, table._resumes = opened.earlier_steps, resumes
        (self._resumed.add if resumes else self._resumed.discard)(table._key)
        return table

    def _handle(self, table: Table) -> native.Table:
        """This connection's handle to `table`, which may have come from another."""
        self._connection()
        opened = table._opened.get(self)
        if opened is None:
            opened = table._opened[self] = self._tables.get(table._identity) or self._open_same(
                table
            )
        if (handle := opened.handle) is None:  # Another thread has just closed the Bank.
            raise self._closed_error()
        return handle

    def _open_same(self, table: Table) -> OpenTable:
        present = self.table(table.name, snapshot=table.snapshot)
        if present != table:
            raise NotFoundError(
                f"table {table.name!r} at {self.address} is not the one that this handle was "
                "made for, which has been reset or dropped, pruned or restored, or is on "
                "another cluster or in another namespace; bank.table(name) opens the present one"
            )
        return present._opened[self]

    def _write(self, table: Table, write: Callable[..., _T], *arguments: Any) -> _T:
        with Checking(write=True):
            handle = self._handle(table)
        self._report_pushes()
        with self._writing():
            return write(handle, *arguments)

    def _names(self, requests: Any) -> list[tuple[native.Table, Names]]:
        found = []
        for table, request in _pairs(requests, "ids"):
            with Checking(table.name):
                ids = request._ids if isinstance(request, Bags) else as_names(table.keys, request)
            found.append((self._handle(table), ids))
        return found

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
        self, requests: Any, *, save: bool, copy: bool, allocate: Allocate = empty
    ) -> tuple[list[native._Lookup], list[SavedLookup]]:
        """Returns the lookups, and the results whose arrays they will fill."""
        lookups, results = [], []
        for table, request in _pairs(requests, "ids"):
            lookup = encode_lookup(self._handle(table), table._info, request, save, copy, allocate)
            _, ids, _, out, pooled = lookup
            lookups.append(lookup)
            results.append(SavedLookup(table, out, cast(Names, ids), pooled))
        return lookups, results

    def _lookup(
        self, requests: Any, *, save: bool, allocate: Allocate = empty
    ) -> list[SavedLookup]:
        connection = self._connection()
        lookups, results = self._prepare_lookups(requests, save=save, copy=False, allocate=allocate)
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


class Table(TableReads):
    """A handle to one table, from `Bank.create_table` or `Bank.table`. Safe across threads.

    Ids may be lists, arrays of any integer type or a framework's tensors, in any shape. A uint64
    counts by its bits. A table of string keys takes str or bytes wherever others take ids.

    Once the table is dropped, renamed, reset or restored, calls raise NotFoundError.

    A copy or a pickle of a handle refers to the same live rows. Handles to one table are equal.
    """

    def __init__(self, fields: dict[str, Any], origin: dict[str, Any], bank: Bank | None) -> None:
        super().__init__(fields)
        self._origin = origin
        self._bank = bank
        self._borrows_bank = bank is None
        self._reopenings = 0  # How often reopen() has pointed it at other rows.
        self._earlier_steps = 0  # Those of an earlier run, which nobody has asked to go on from.
        self._resumes = False  # Whether it was opened with resume=True.

    @property
    def bank(self) -> Bank:
        """The connection that this handle uses."""
        if self._bank is None or (self._borrows_bank and self._bank.closed):
            self._bank = _bank_for_unpickled_table(self._origin)
        return self._bank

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

        `values` may be a column of vectors, of Arrow, pandas or Polars. Like `scatter_add` and
        `scatter_sub`, it leaves the optimizer's state and the step alone.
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
        self.bank._write(self, native.Table.delete, names)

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
        self._opened.clear()  # With its pattern, if it has one.
        return cast(SparseVariable, bank._adopt(pruned))

    def __repr__(self) -> str:
        bound = "" if self.rows is None else f" rows={self.rows}"
        bound += "" if self.snapshot is None else f" snapshot={self.snapshot!r}"
        bound += ' keys="string"' if self.keys == "string" else ""
        where = _dialing.describe(self._origin)
        return f"<rowbank.Table {self.name!r} dim={self.dim}{bound} at {where}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Table._from_reference, (self._reference(), self._latest_origin()["credentials"])

    def _latest_origin(self) -> dict[str, Any]:
        return self._origin if self._bank is None else self._bank._origin

    def _reference(self) -> dict[str, Any]:
        """Returns a dict, fit for JSON, by which another process can find this table.

        It has no credentials, and names no file of them.
        """
        origin = dict(self._latest_origin())
        if origin.pop("credentials") == ANONYMOUS:
            origin["anonymous"] = True
        version = _REFERENCE_VERSION if "namespace" in origin else 1
        return {"version": version, "bank": origin, "table": dict(self._fields)}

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
                f"Rowbank; this one reads up to format {_REFERENCE_VERSION}"
            )
        origin = dict(reference["bank"])
        by_default = ANONYMOUS if origin.pop("anonymous", False) else Credentials(is_saved=True)
        origin["credentials"] = credentials or by_default
        return _make_table(dict(reference["table"]), origin, None)

    def _handle(self) -> native.Table:
        return self.bank._handle(self)

    def _in_snapshot(self: _TableT, snapshot: str) -> _TableT:
        return cast(_TableT, self.bank.table(self.name, snapshot=snapshot))

    def _write(self, ids: Any, values: Any, write_rows: _Write, write_entries: _Write) -> None:
        """Writes whole rows or, if a sparse variable is given single entries, those."""
        given = as_gradient(ids, values)
        if (entries := encode_entries(self._info, given)) is not None:
            warn_of_rejected(self.bank._write(self, write_entries, entries))
        else:
            rows = encode_rows(self._info, given, "values")
            warn_of_rejected(self.bank._write(self, write_rows, *rows))


class SparseVariable(SparseReads, Table):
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

    def scan(self, *, format: str = "numpy") -> Iterator[Any]:
        """Not for a sparse variable, whose rows may be too wide: use `to_coo`."""
        raise InvalidArgumentError(
            f"table {self.name!r} is a sparse variable: read it with to_coo() or to_scipy()"
        )

    def __repr__(self) -> str:
        return (
            f"<rowbank.SparseVariable {self.name!r} shape={self.shape} nnz={self.nnz} "
            f"at {_dialing.describe(self._origin)}>"
        )


def _as_namespace(name: str) -> str:
    if not as_text(name, "namespace"):
        raise InvalidArgumentError('namespace must not be empty: the default one is "default"')
    return name


def _make_table(fields: dict[str, Any], origin: dict[str, Any], bank: Bank | None) -> Table:
    return (Table if fields["nnz"] is None else SparseVariable)(fields, origin, bank)


def open_banks() -> list[Bank]:
    """Returns the Banks that are connected, the latest first."""
    return [one for one in open_connections() if isinstance(one, Bank)]


def _bank_for_unpickled_table(origin: dict[str, Any]) -> Bank:
    """Prefers an open Bank of the table's cluster: a local server has a new port at each start."""
    usable = [bank for bank in open_banks() if scope_of(bank._origin) == scope_of(origin)]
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
