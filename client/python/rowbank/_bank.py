"""A connection to a cluster."""

from __future__ import annotations

import atexit
import logging
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast, overload

from rowbank import _fork, _job
from rowbank._arrays import ArrayLike, Floats, as_float, as_int, as_text, empty
from rowbank._bags import Bags, SavedLookup
from rowbank._credentials import Credentials
from rowbank._entries import as_matrix
from rowbank._errors import (
    Checking,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    warn_of_rejected,
)
from rowbank._extension import native
from rowbank._pending import Pending, PushesUnderWay
from rowbank._policies import ADMIT_WINDOW, encode_settings
from rowbank._requests import encode_lookups, encode_prefetches, encode_pushes
from rowbank._snapshots import PathLike, SnapshotCalls
from rowbank._sparse import SparseVariable, class_of
from rowbank._spec import (
    Adagrad,
    Initializer,
    Normal,
    Optimizer,
    TableInfo,
    Zeros,
    as_dtype,
    decode_info,
    encode_spec,
)
from rowbank._table import Table
from rowbank._transfer import ImportCalls

if TYPE_CHECKING:
    from rowbank import _native

_T = TypeVar("_T")
_Lookups: TypeAlias = Iterable[tuple[Table, ArrayLike | Bags]]
_Gradients: TypeAlias = Mapping[Table, Any] | Iterable[tuple[Table, Any]]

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


def as_timeout(timeout: float) -> float:
    seconds = as_float(timeout, "timeout")
    if not 0 < seconds < math.inf:
        raise InvalidArgumentError(f"timeout must be a positive number of seconds, not {timeout}")
    return seconds


class Bank(ImportCalls, SnapshotCalls):
    """A connection, from `rowbank.connect` or `rowbank.local`. Safe across threads.

    Calls retry through a server's restart, and a write applies exactly once. The writes of one
    Bank apply in the order of the calls. A lookup sees every write acknowledged before it.
    """

    def __init__(self, origin: dict[str, Any]) -> None:
        self._origin = origin  # The arguments of connect() and, once known, the cluster's id.
        self._native: _native.Bank | None = None
        self._handles: dict[tuple[int, int], _native.Table] = {}
        self._pushes = PushesUnderWay()
        self._closed = False
        self._on_close: Callable[[], object] | None = None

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
        connection = self._connection()
        handle, existed = _job.create(
            connection, name, bool(reset), lambda anew: connection.create_table(spec, anew)
        )
        table = self._adopt(handle)
        if existed and not reset:
            _log_resuming(table.describe())
        return table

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
    ) -> SparseVariable:
        """Creates a sparse variable, all or nothing. Its pattern is fixed from then on.

        If one of that spec and pattern exists, it is opened with the values that it has. With
        another spec or pattern it raises AlreadyExistsError, which shows the difference.

        Args:
            name: Up to 255 bytes of text.
            matrix: A SciPy matrix, a sparse torch.Tensor, a tf.SparseTensor, a tuple of (rows,
                columns, values) or (rows, columns), or a dense array or mask, whose non-zeros
                count. Duplicate coordinates are summed, and a stored zero stays in the pattern.
            shape: (rows, columns), for a tuple.
            init: If given, only the pattern of `matrix` counts, and each entry starts as it would
                in a dense table with this initializer.
            optimizer: How a push moves entries.
            seed: For `init`. By default it is derived from the name.
            reset: Replaces a table of this name, whatever it is.
        """
        with Checking(as_text(name, "a table's name")):
            coo = as_matrix(matrix, shape, with_values=init is None)
            if coo.values is None and init is None:
                raise InvalidArgumentError("a pattern without values needs init=")
            rows, columns = cast("tuple[int, int]", coo.shape)
            columns = as_int(columns, "the number of columns", 1, 2**31 - 1)
            rows = as_int(rows, "the number of rows", 1)
        init = Zeros() if init is None else init
        spec = encode_spec(name, 1, rows, None, optimizer, init, seed, "float32")
        spec["dim"] = columns
        entries = (coo.rows, coo.columns, empty(0) if coo.values is None else coo.values, None)
        connection = self._connection()
        handle, existed = _job.create(
            connection,
            name,
            bool(reset),
            lambda anew: native.create_sparse(connection, spec, entries, anew),
        )
        variable = cast(SparseVariable, self._adopt(handle))
        if existed and not reset:
            _log_resuming(variable.describe())
        return variable

    def table(self, name: str) -> Table:
        """Opens a table that exists. That of a sparse variable is a SparseVariable."""
        return self._adopt(self._connection().open_table(as_text(name, "a table's name")))

    def tables(self) -> dict[str, TableInfo]:
        """Every table's spec and counts, by name and in the names' order."""
        return {fields["name"]: decode_info(fields) for fields in self._connection().list_tables()}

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
        """As `lookup`, in the background. The ids are copied, so their arrays may be reused.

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
        self._connection().prefetch(encode_prefetches(requests, self._handle))

    def lookup_saved(self, requests: _Lookups) -> list[SavedLookup]:
        """As `lookup`, but each result can also turn its gradient into the table's."""
        return self._lookup(requests, save=True)

    def lookup_saved_async(self, requests: _Lookups) -> Pending[list[SavedLookup]]:
        """As `lookup_saved`, in the background. See `lookup_async`."""
        return self._start_lookup(requests, True, lambda found: found)

    def push(
        self,
        gradients: _Gradients,
        *,
        lr: float | Mapping[Table, float | None] | None = None,
        step: int | Mapping[Table, int | None] | None = None,
    ) -> None:
        """One step for each of many tables, in one round trip. All is checked before any is sent.

        Args:
            gradients: A dict, or pairs, of table and gradient. A table may appear once. A gradient
                is a tuple (ids, grads) or (Bags, grads), or any kind of IndexedSlices. A sparse
                variable also takes PatternValues or COO.
            lr: As in `Table.push`, for all tables or by table.
            step: Likewise.
        """
        with Checking(write=True):
            connection = self._connection()
            pushes = encode_pushes(gradients, lr, step, self._handle)
        self._report_pushes()
        warn_of_rejected(connection.push(pushes))

    def push_async(
        self,
        gradients: _Gradients,
        *,
        lr: float | Mapping[Table, float | None] | None = None,
        step: int | Mapping[Table, int | None] | None = None,
    ) -> Pending[None]:
        """As `push`, but returns once the gradients are checked and copied.

        It blocks while eight writes are waiting. If the push fails and nobody asks for its result,
        a later write, `flush` or `close` raises its error instead of doing its own work.
        """
        with Checking(write=True):
            connection = self._connection()
            pushes = encode_pushes(gradients, lr, step, self._handle)
        self._report_pushes()
        pending = self._pushes.add(connection.push_async(pushes))
        _pushing.add(self)
        return pending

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
        origin = {"credentials": Credentials(), **origin}
        key = (origin["address"], origin["cluster"], origin["wire_dtype"], origin["credentials"])
        bank = _shared.get(key)
        if bank is None or bank.closed:
            bank = _shared[key] = cls(origin)
        return bank

    def _connection(self) -> _native.Bank:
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

    def _adopt(self, handle: _native.Table) -> Table:
        fields = handle.info()
        table = class_of(fields)(fields, self._origin, self)
        self._handles[table._key] = handle
        return table

    def _handle(self, table: Table) -> _native.Table:
        """This connection's handle to `table`, which may have come from another."""
        connection = self._connection()
        handle = self._handles.get(table._key)
        if handle is None:
            handle = connection.open_table(table.name)
            if self._adopt(handle) != table:
                raise NotFoundError(
                    f"table {table.name!r} at {self.address} is not the one that this handle was "
                    "made for, which has been reset or dropped, pruned or restored, or is on "
                    "another cluster; bank.table(name) opens the present one"
                )
        return handle

    def _handle_for_write(self, table: Table) -> _native.Table:
        with Checking(write=True):
            handle = self._handle(table)
        self._report_pushes()
        return handle

    def _report_pushes(self, *, wait: bool = False) -> None:
        if self._pushes:
            self._pushes.report(wait=wait)
        if not self._pushes:
            _pushing.discard(self)

    def _lookup(self, requests: Any, *, save: bool) -> list[SavedLookup]:
        connection = self._connection()
        lookups, results = encode_lookups(requests, self._handle, save=save, copy=False)
        connection.lookup(lookups)
        return results

    def _start_lookup(
        self, requests: Any, save: bool, finish: Callable[[list[SavedLookup]], _T]
    ) -> Pending[_T]:
        connection = self._connection()
        lookups, results = encode_lookups(requests, self._handle, save=save, copy=True)
        call = connection.lookup_async(lookups)

        def result() -> _T:
            call.result()
            return finish(results)

        return Pending(call.done, result)


def bank_for_unpickled_table(origin: dict[str, Any]) -> Bank:
    """Prefers an open Bank of the table's cluster: a local server has a new port at each start."""
    banks = (reference() for reference in reversed(_open.valuerefs()))
    usable = [b for b in banks if b is not None and b._origin["cluster"] == origin["cluster"]]
    if usable:
        return next((b for b in usable if b.wire_dtype == origin["wire_dtype"]), usable[0])
    return Bank._shared_for(origin)


def _log_resuming(info: TableInfo) -> None:
    # A warning is what Python shows unasked, and old rows can spoil a new experiment. A sparse
    # variable has rows from the start.
    trained = info.rows_stored if info.nnz is None else info.step
    _log.log(
        logging.WARNING if trained or info.altered else logging.INFO,
        "Resuming table %r at step %d, with %d rows stored%s; reset=True starts afresh",
        info.name,
        info.step,
        info.rows_stored,
        _alterations(info),
    )


def _alterations(info: TableInfo) -> str:
    settings = vars(info) | vars(info.optimizer)
    kept = ", ".join(f"{name}={settings[name]}" for name in info.altered)
    return kept and f" and as it has been altered: {kept}"


def _values_of(found: list[SavedLookup], as_dict: bool) -> Any:
    return {one.table: one.values for one in found} if as_dict else [one.values for one in found]


@atexit.register
def finish_pushes() -> None:
    """Waits for the asynchronous pushes of Banks that were never closed."""
    if _fork.is_forked():
        return
    for bank in list(_pushing):
        try:
            bank.close()
        except Error as error:
            _log.error("A push to %s failed as the program ended: %s", bank.address, error)
