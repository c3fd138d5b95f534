"""A server that runs for as long as the Banks that use it."""

from __future__ import annotations

import atexit
import collections
import logging
import os
import re
import subprocess
import threading
import time
import weakref
from pathlib import Path
from typing import Any

from rowbank import _fork
from rowbank._arrays import as_int, as_text
from rowbank._bank import Bank, as_timeout, connect, finish_pushes
from rowbank._errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
)
from rowbank._programs import path_of
from rowbank._spec import as_dtype

_READY = "listening on "
_TROUBLE = re.compile(r"\S+ (warning|error): ")
# In a server's environment: the id of the process that started it.
_OWNER = "_ROWBANK_OWNER"
_USAGE_EXIT_STATUS = 2
# How long a server may take to write back its cache. After a kill it replays its log instead.
_STOP_SECONDS = 60

_log = logging.getLogger("rowbank.server")
# Both by data directory, whose lock guards its server. Collecting a Bank releases its server, and
# may happen on any thread at any allocation, so the locks are reentrant and none is global.
_locks: dict[str, threading.RLock] = {}
_servers: dict[str, _Server] = {}


def local(
    path: str | os.PathLike[str],
    *,
    memory: int | str | None = None,
    shards: int | None = None,
    sync: bool = False,
    timeout: float = 60,
    wire_dtype: Any = "float32",
) -> Bank:
    """Runs a server on a free loopback port, with its data in `path`, and connects to it.

    The server stops when the Bank is closed or this process ends, however it ends. Calls for the
    same directory in one process share a server. Its log goes to the logger "rowbank.server".
    It has neither TLS nor tokens, whatever the ROWBANK_ variables say.

    Args:
        path: The data directory, which is created if need be.
        memory: The server's budget, in bytes or as text such as "8GiB".
        shards: The number of shards of a new directory.
        sync: Makes each acknowledged write survive a power loss too.
        timeout: As in `connect`. It also bounds the wait for the server to start.
        wire_dtype: As in `connect`.
    """
    _fork.refuse_if_forked()
    timeout = as_timeout(timeout)
    wire_dtype = as_dtype(wire_dtype, "wire_dtype")
    directory = _as_directory(path)
    flags = []
    if memory is not None:
        size = as_text(memory, "memory") if isinstance(memory, str) else as_int(memory, "memory", 1)
        flags.append(f"--memory={size}")
    if shards is not None:
        flags.append(f"--shards={as_int(shards, 'shards', 1)}")
    if sync:
        flags.append("--sync")

    with _locks.setdefault(directory, threading.RLock()):
        server = _servers.get(directory)
        if server is None or not server.running():
            server = _servers[directory] = _Server(directory, flags, timeout)
        elif not set(flags) <= set(server.flags):
            raise FailedPreconditionError(
                f"this process already runs a server in {directory!r}, with other options "
                f"({' '.join(server.flags) or 'the defaults'}); close its Bank first"
            )
        server.users += 1
    try:
        bank = connect(server.address, timeout, wire_dtype=wire_dtype, tls=False, token="")
    except BaseException:
        server.release()
        raise
    release = weakref.finalize(bank, server.release)
    release.atexit = False  # _stop_servers does it, once the pushes under way have ended.
    bank._on_close = release
    return bank


class _Server:
    """A child process that serves one directory. Only the process that started it stops it."""

    def __init__(self, directory: str, flags: list[str], timeout: float) -> None:
        self.directory = directory
        self.flags = flags
        self.users = 0
        self.address = ""
        self._owner = os.getpid()
        self._stopping = False
        self._last_lines: collections.deque[str] = collections.deque(maxlen=20)
        self._ready_or_ended = threading.Event()
        program = path_of("rowbank-server")
        own_flags = ["--listen=127.0.0.1:0", f"--data={directory}", "--exit-with-parent"]
        # Settings meant for another server, such as its peers, must not reach this one.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("ROWBANK_")}
        environment[_OWNER] = str(self._owner)
        _wait_for_orphan(directory, timeout)
        try:
            self._process = subprocess.Popen(
                [program, *own_flags, *flags],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                env=environment,
                # Ctrl-C in the terminal is for the trainer, which may want to save first.
                start_new_session=True,
                # SIGPIPE stays ignored, so that the server can log after its reader has died.
                restore_signals=False,
            )
        except OSError as error:
            raise FailedPreconditionError(f"cannot run {program}: {error.strerror}") from None
        try:
            threading.Thread(target=self._read_log, name="rowbank-log", daemon=True).start()
            self._wait_until_ready(timeout)
        except BaseException:
            self._stopping = True
            self._process.kill()
            self._process.wait()
            raise

    def running(self) -> bool:
        return self._process.poll() is None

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
            self._stopping = True
            self._process.terminate()
            try:
                self._process.wait(_STOP_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()

    def _wait_until_ready(self, timeout: float) -> None:
        if not self._ready_or_ended.wait(min(timeout, threading.TIMEOUT_MAX)):
            raise DeadlineExceededError(
                f"the server in {self.directory!r} did not start within {timeout:g} s{self._said()}"
            )
        if not self.address:
            status = self._process.wait()
            kind = InvalidArgumentError if status == _USAGE_EXIT_STATUS else FailedPreconditionError
            raise kind(
                f"the server in {self.directory!r} could not start (exit status {status})"
                + self._said()
            )

    def _said(self) -> str:
        return ":\n" + "\n".join(list(self._last_lines)) if self._last_lines else ""

    def _read_log(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as output:
            for raw in output:
                line = raw.decode(errors="backslashreplace").rstrip()
                if not self.address and line.startswith(_READY):
                    self.address = line.removeprefix(_READY).split()[0]
                    self._ready_or_ended.set()
                self._last_lines.append(line)
                # What goes wrong before it is ready is in the exception.
                trouble = self.address and _TROUBLE.match(line)
                _log.log(logging.WARNING if trouble else logging.INFO, "%s", line)
        self._ready_or_ended.set()
        if self.address and not self._stopping:
            status = self._process.wait()
            how = (
                f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            )
            _log.error("The server in %r %s", self.directory, how)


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
    finish_pushes()
    for server in list(_servers.values()):
        server.stop()
