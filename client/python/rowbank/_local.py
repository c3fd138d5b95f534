"""A server that runs for as long as the Banks that use it."""

from __future__ import annotations

import atexit
import logging
import os
import re
import shutil
import tempfile
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from rowbank import _fork
from rowbank._arrays import as_int, as_text, as_timeout
from rowbank._bank import Bank, connect
from rowbank._connection import finish_writes
from rowbank._errors import Error, FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from rowbank._extension import native
from rowbank._server import ServerProcess
from rowbank._spec import as_dtype

# This variable of a server's environment holds the id of the process that started it.
_OWNER = "_ROWBANK_OWNER"

_log = logging.getLogger("rowbank.server")
# Both by data directory, whose lock guards its server. Collecting a Bank releases its server, and
# may happen on any thread at any allocation, so the locks are reentrant and none is global.
_locks: dict[str, threading.RLock] = {}
_servers: dict[str, _SharedServer] = {}


def local(
    path: str | os.PathLike[str] | None = None,
    *,
    memory: int | str | None = None,
    shards: int | None = None,
    sync: bool = True,
    timeout: float = 60,
    namespace: str = "default",
    wire_dtype: Any = "float32",
) -> Bank:
    """Runs a server on a free loopback port, with its data in `path`, and connects to it.

    The server stops when the Bank is closed or this process ends, however it ends. Calls for the
    same directory in one process share a server. Its log goes to the logger "rowbank.server".
    It has neither TLS nor tokens, whatever the ROWBANK_ variables say.

    Args:
        path: The data directory, which is created if need be. By default it is a temporary one,
            which is removed when the server stops.
        memory: The server's budget, in bytes or as text such as "8GiB".
        shards: The number of shards of a new directory.
        sync: If false, a write is acknowledged before it is on disk. It then outlasts a crash of
            any process, but a power loss may take it, even after `flush`.
        timeout: As in `connect`. It also bounds the wait for the server to start.
        namespace: That of the Bank's tables and snapshots. ROWBANK_NAMESPACE is ignored.
        wire_dtype: As in `connect`.
    """
    _fork.refuse_if_forked()
    timeout = as_timeout(timeout)
    wire_dtype = as_dtype(wire_dtype, "wire_dtype")
    flags = []
    if memory is not None:
        size = as_text(memory, "memory") if isinstance(memory, str) else as_int(memory, "memory", 1)
        flags.append(f"--memory={size}")
    if shards is not None:
        flags.append(f"--shards={as_int(shards, 'shards', 1)}")
    if not isinstance(sync, bool):
        raise InvalidTypeError(f"sync must be True or False, not {sync!r}")
    flags.append("--sync" if sync else "--no-sync")
    directory = _as_directory(tempfile.mkdtemp(prefix="rowbank-") if path is None else path)

    with _locks.setdefault(directory, threading.RLock()):
        server = _servers.get(directory)
        if server is not None and not server.has_its_directory():
            server.stop()
        if server is None or not server.running():
            server = _servers[directory] = _SharedServer(directory, flags, timeout, path is None)
        elif not set(flags) <= set(server.flags):
            raise FailedPreconditionError(
                f"this process already runs a server in {directory!r}, with other options "
                f"({' '.join(server.flags)}); close its Bank first"
            )
        server.users += 1
    try:
        bank = connect(
            server.address, timeout, namespace=namespace, wire_dtype=wire_dtype, tls=False, token=""
        )
    except BaseException:
        server.release()
        raise
    server.banks.add(bank)
    collected = weakref.finalize(bank, _flush_and_release, bank._connection(), server)
    collected.atexit = False  # _stop_servers does it, once the writes under way have ended.

    def release() -> None:
        if collected.detach() is not None:
            server.release()

    bank._on_close = release
    return bank


def _flush_and_release(connection: native.Bank, server: _SharedServer) -> None:
    """The last steps of a Bank that was never closed need its server."""
    try:
        if not _fork.is_forked() and server.running():
            connection.flush()
    except Error as error:
        _log.error("A write to %s failed as its Bank was freed: %s", server.directory, error)
    finally:
        native.abandon_writes(connection)
        server.release()


class _SharedServer:
    """The server of one directory, and a count of its Banks. A forked child never stops it."""

    def __init__(self, directory: str, flags: list[str], timeout: float, temporary: bool) -> None:
        self.directory = directory
        self._temporary = temporary
        self.flags = flags
        self.users = 0
        self.banks: weakref.WeakSet[Bank] = weakref.WeakSet()
        self._owner = os.getpid()
        _wait_for_orphan(directory, timeout)
        environment = {_OWNER: str(self._owner)}
        try:
            self._server = ServerProcess(directory, flags, environment=environment, logger=_log)
            self.address = self._server.wait_until_ready(timeout)
        except BaseException:
            self._remove_temporary()
            raise
        # The server holds this file open, so no other file can get its inode meanwhile.
        self._lock_file = _identity_of(directory, "lock")

    def has_its_directory(self) -> bool:
        """False once the directory has been deleted, emptied, moved or replaced."""
        return _identity_of(self.directory, "lock") == self._lock_file

    def running(self) -> bool:
        return self._server.process.poll() is None

    def release(self) -> None:
        if os.getpid() != self._owner:
            return
        with _locks[self.directory]:
            self.users -= 1
            if self.users == 0:
                self.stop()

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return
        with _locks[self.directory]:
            if _servers.get(self.directory) is self:
                del _servers[self.directory]
            if self.has_its_directory():
                self._server.stop()
            else:
                self._server.kill()  # Or it would write back its cache to what is there now.
                for bank in [one for one in self.banks if not one.closed]:
                    bank._disconnect(f"is closed, because its data in {self.directory!r} is gone")
            self._remove_temporary()

    def _remove_temporary(self) -> None:
        if self._temporary:
            shutil.rmtree(self.directory, ignore_errors=True)


def _identity_of(*path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(os.path.join(*path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def _wait_for_orphan(directory: str, timeout: float) -> None:
    """Lets the server of an owner that was just killed, as a notebook's kernel is, finish."""
    deadline = time.monotonic() + timeout
    for process in Path("/proc").glob("[0-9]*"):
        while _is_orphan(process, directory) and time.monotonic() < deadline:
            time.sleep(0.02)


def _is_orphan(process: Path, directory: str) -> bool:
    try:
        arguments = (process / "cmdline").read_bytes().split(b"\0")
        if os.fsencode(f"--data={directory}") not in arguments:
            return False
        parent = (process / "stat").read_bytes().rpartition(b") ")[2].split()[1]
        owner = re.search(rf"\b{_OWNER}=(\d+)".encode(), (process / "environ").read_bytes())
    except OSError:
        return False
    return owner is not None and owner[1] != parent


def _as_directory(path: str | os.PathLike[str]) -> str:
    try:
        text = os.fsdecode(path)
    except TypeError:
        raise InvalidTypeError(f"path must name a directory, not {path!r}") from None
    if not text or "\0" in text:
        raise InvalidArgumentError(f"path must name a directory, not {path!r}")
    return os.path.realpath(os.path.expanduser(text))


@atexit.register
def _stop_servers() -> None:
    try:
        finish_writes()
    finally:
        for server in list(_servers.values()):
            server.stop()
