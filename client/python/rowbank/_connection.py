"""The life of a connection: how it is opened and shared, and how its writes are seen to the end."""

from __future__ import annotations

import atexit
import contextlib
import functools
import logging
import multiprocessing.util
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

from rowbank import _dialing, _fork
from rowbank._credentials import Credentials
from rowbank._errors import Error, FailedPreconditionError, WriteOutcome, warn_of_rejected
from rowbank._extension import native
from rowbank._pending import Pending, PushesUnderWay

_Self = TypeVar("_Self", bound="Connection")
_POLL_SECONDS = 0.005

_log = logging.getLogger("rowbank")
# The open connections of this process, oldest first.
_open: weakref.WeakValueDictionary[int, Connection] = weakref.WeakValueDictionary()
# The connections of unpickled handles, by address, scope, wire dtype and credentials.
_shared: dict[tuple[str, tuple[int, str], str, Credentials], Connection] = {}
# These keep alive the connections that have asynchronous pushes which nobody has waited for, and
# those that have a write which was cut short.
_pushing: set[Connection] = set()
_cut_short: set[Connection] = set()
# The interpreter does not wait for daemon threads, so the exit waits for those that are writing.
_writing_daemons: set[threading.Thread] = set()
_exiting = threading.Event()


class OpenTable:
    """The extension's handle to a table, which lasts until its connection or its last Table."""

    def __init__(self, handle: native.Table) -> None:
        self.handle: native.Table | None = handle


class Connection:
    """The part of a Bank that knows nothing of what tables do."""

    def __init__(self, origin: dict[str, Any]) -> None:
        self._origin = origin  # The arguments of connect() and, once known, the cluster's id.
        self._native: native.Bank | None = None
        self._tables: weakref.WeakValueDictionary[tuple[int, int, str], OpenTable] = (
            weakref.WeakValueDictionary()
        )
        self._pushes = PushesUnderWay()
        self._why_closed: str | None = None
        self._on_close: Callable[[], object] | None = None  # Stops the server of rowbank.local.
        self._temporary: set[str] = set()  # The names of the temporary tables that it has made.

    @property
    def address(self) -> str:
        """The HOST:PORT by which the cluster was reached."""
        return str(self._origin["address"])

    @property
    def namespace(self) -> str:
        """The namespace of this Bank's tables and snapshots."""
        return _dialing.namespace_of(self._origin)

    @property
    def wire_dtype(self) -> str:
        """What the rows of lookups and the gradients of pushes travel as."""
        return str(self._origin["wire_dtype"])

    @property
    def closed(self) -> bool:
        return self._why_closed is not None

    def flush(self) -> None:
        """Has the writes begun so far on disk, and completes one that failed part of the way."""
        rejected = self._connection().flush()
        _cut_short.discard(self)
        warn_of_rejected(rejected)
        self._report_pushes(wait=True)

    def close(self) -> None:
        """Flushes and disconnects. After `rowbank.local`, it also stops the server."""
        if self.closed:
            return
        try:
            if self._native is not None and not _fork.is_forked():
                self.flush()
        finally:
            self._end_uses()
            self._disconnect("is closed")

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        where = _dialing.describe(self._origin)
        return f"<rowbank.Bank at {where}{', closed' if self.closed else ''}>"

    def __copy__(self: _Self) -> _Self:
        return self

    def __deepcopy__(self: _Self, memo: object) -> _Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._shared_for, (self._origin,)

    @classmethod
    def _shared_for(cls: type[_Self], origin: dict[str, Any]) -> _Self:
        """This process's one Bank for the handles unpickled from `origin`. It connects on use."""
        key = (
            origin["address"],
            _dialing.scope_of(origin),
            origin["wire_dtype"],
            origin["credentials"],
        )
        shared = _shared.get(key)
        if shared is None or shared.closed:
            shared = _shared[key] = cls(origin)
        return cast(_Self, shared)

    def _connection(self) -> native.Bank:
        _fork.refuse_if_forked()
        if self._why_closed is not None:
            raise self._closed_error()
        if self._native is not None:
            return self._native
        _fork.note_connection()
        connection, origin = _dialing.dial(self._origin)
        if self._native is None:  # Or another thread was quicker.
            self._native, self._origin = connection, origin
            _open[id(self)] = self
            _flush_when_worker_ends()
        return self._native

    def _closed_error(self) -> Error:
        return FailedPreconditionError(f"the Bank at {self.address} {self._why_closed}")

    def _disconnect(self, why: str) -> None:
        """Closes without a flush. Later calls fail with `why`, which follows the Bank's name."""
        self._why_closed = why
        self._pushes.abandon()
        if self._native is not None:
            native.abandon_writes(self._native)
        self._native = None
        for reference in self._tables.valuerefs():
            if (table := reference()) is not None:
                table.handle = None  # Each handle keeps the extension's connection open.
        _pushing.discard(self)
        _cut_short.discard(self)
        _open.pop(id(self), None)
        if self._on_close is not None:
            self._on_close()

    def _end_uses(self) -> None:
        """Drops its temporary tables, and tells the cluster that it uses none any more."""
        if self._native is None or _fork.is_forked():
            return
        with contextlib.suppress(Error):  # The cluster then does it within a minute.
            while self._temporary:
                self._native.drop_table(self._temporary.pop())
        native.end_uses(self._native)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Surrounds each write, so that the program's exit can finish it."""
        thread = threading.current_thread()
        if thread.daemon:
            _writing_daemons.add(thread)
        try:
            if thread.daemon and _exiting.is_set():
                raise SystemExit
            yield
            _cut_short.discard(self)
        except BaseException as error:
            if getattr(error, "outcome", None) is not WriteOutcome.NOT_APPLIED:
                _cut_short.add(self)
            raise
        finally:
            _writing_daemons.discard(thread)

    def _start_push(self, connection: native.Bank, pushes: list[native._Push]) -> Pending[None]:
        with self._writing():
            pending = self._pushes.add(connection.push_async(pushes))
            _pushing.add(self)
        return pending

    def _report_pushes(self, *, wait: bool = False) -> None:
        if self._pushes:
            self._pushes.report(wait=wait)
        if not self._pushes:
            _pushing.discard(self)


def open_connections() -> list[Connection]:
    """Returns those that are connected, the latest first."""
    connections = (reference() for reference in reversed(_open.valuerefs()))
    return [one for one in connections if one is not None]


def _flush_all() -> None:
    if _fork.is_forked():
        return
    for connection in open_connections():
        try:
            connection.flush()
        except Error as error:
            _log.error("A write to %s failed as the program ended: %s", connection.address, error)
            connection._end_uses()
            connection._disconnect("is closed")


@functools.cache
def _flush_when_worker_ends() -> None:
    """A worker that multiprocessing has forked ends without running atexit's functions."""
    if multiprocessing.parent_process() is not None:
        multiprocessing.util.Finalize(None, _flush_all, exitpriority=0)


@atexit.register
def finish_writes() -> None:
    """Finishes the writes of the connections that were never closed, and ends their uses."""
    if _fork.is_forked() or _exiting.is_set():
        return
    _exiting.set()
    while _writing_daemons:
        time.sleep(_POLL_SECONDS)
    _flush_all()
    for connection in open_connections():
        connection._end_uses()
