"""The processes that the driver starts, and what they cost."""

import atexit
import collections
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rowbank
from harness import ROOT, Failure
from rowbank._server import ServerProcess

BIN = ROOT / "build" / "bin"
TIMEOUT = 600  # Seconds, for any one answer.
_READY = "listening on "
_MOST_RESERVATIONS = 100
_reservations: collections.deque[socket.socket] = collections.deque()


def free_addresses(count: int) -> list[str]:
    """Returns loopback addresses that no other process gets, even while their servers restart.

    Each stays bound to a socket that does not listen, so the kernel does not hand out its port. A
    server can still take it by number, with SO_REUSEADDR.
    """
    addresses = []
    for _ in range(count):
        _reservations.append(holder := socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        addresses.append(f"127.0.0.1:{holder.getsockname()[1]}")
    _release_addresses(keep=_MOST_RESERVATIONS)
    return addresses


@atexit.register
def _release_addresses(keep: int = 0) -> None:
    while len(_reservations) > keep:
        _reservations.popleft().close()


def peak_mib(pid: int) -> int:
    """The most memory that a process has had so far, or 0 once it has ended."""
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) >> 10 if found else 0


@contextmanager
def _interrupts_noted() -> Iterator[list[int]]:
    """Lists the signals that would have raised KeyboardInterrupt, in place of raising it."""
    noted: list[int] = []
    numbers = [
        number
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) is signal.default_int_handler
        and threading.current_thread() is threading.main_thread()
    ]
    for number in numbers:
        signal.signal(number, lambda which, _: noted.append(which))
    try:
        yield noted
    finally:
        for number in numbers:
            signal.signal(number, signal.default_int_handler)


class Child(ABC):
    """A child process, and what it has cost so far."""

    pid: int

    @abstractmethod
    def kill(self) -> None:
        """Ends it as kill -9 does, and waits for that."""

    def cpu_seconds(self) -> float:
        """Counts all its threads, on the clock that clock_getcpuclockid gives."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def bytes_written(self) -> int:
        """Counts a page each time that it turns dirty, unless it is deleted unwritten."""
        return self._field("io", "write_bytes") - self._field("io", "cancelled_write_bytes")

    def peak_memory(self) -> int:
        return self._field("status", "VmHWM") * 1024

    def _field(self, file: str, key: str) -> int:
        for line in Path(f"/proc/{self.pid}/{file}").read_text().splitlines():
            if line.startswith(f"{key}:"):
                return int(line.split()[1])
        raise self._ended()

    @abstractmethod
    def _ended(self) -> Failure:
        """Waits for it to end, and says how it did."""


class Server(Child):
    """One run of rowbank-server."""

    def __init__(self, directory: Path, flags: Sequence[str], address: str = "127.0.0.1:0") -> None:
        with _interrupts_noted() as interrupts:
            self._server = ServerProcess(directory, flags, address=address)
        if interrupts:
            self.kill()
            raise KeyboardInterrupt
        self.pid = self._server.process.pid

    def kill(self) -> None:
        self._server.kill()

    def await_address(self) -> str:
        try:
            return self._server.wait_until_ready(TIMEOUT)
        except rowbank.Error as error:
            raise Failure(str(error)) from None

    def _ended(self) -> Failure:
        ended = f"rowbank-server ended with status {self._server.process.wait(TIMEOUT)}:"
        return Failure("\n    ".join([ended, *self._server.last_lines()]))


class Process(Child):
    """Any other program. It ends with the thread that started it, however that ends."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        environment: Mapping[str, str] | None = None,
        descriptors: Sequence[int] = (),
    ) -> None:
        self.name = name
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._unread = b""
        # A client's credentials have variables, and gRPC sends even loopback through a proxy.
        inherited = {
            key: value
            for key, value in os.environ.items()
            if not key.startswith("ROWBANK_") and not key.lower().endswith("_proxy")
        }
        inherited["PYTHONPATH"] = str(ROOT / "bench")
        # Without bytecode, importing a framework takes several times as long.
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)
        # Interrupted in there, nobody would know of the child, which writes on during the cleanup.
        with _interrupts_noted() as interrupts:
            self._process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                bufsize=0,
                env={**inherited, **(environment or {})},
                pass_fds=descriptors,
                start_new_session=True,
            )
        if interrupts:
            self.kill()
            raise KeyboardInterrupt
        self.pid = self._process.pid

    def kill(self) -> None:
        with self._errors, self._process:
            self._process.kill()

    def read_line(self) -> str:
        output = self._process.stdout
        assert output is not None
        while b"\n" not in self._unread:
            if not select.select([output], [], [], TIMEOUT)[0]:
                raise Failure(f"{self.name} has not answered for {TIMEOUT} s")
            if not (more := output.read(1 << 16)):
                raise self._ended()
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace")

    def await_address(self) -> str:
        """Waits for the program to print "listening on HOST:PORT"."""
        while not (line := self.read_line()).startswith(_READY):
            pass
        return line.removeprefix(_READY)

    def send(self, order: str, **fields: Any) -> None:
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(json.dumps({"order": order, **fields}).encode() + b"\n")
        except BrokenPipeError:
            raise self._ended() from None

    def receive(self) -> dict[str, Any]:
        return dict(json.loads(self.read_line()))

    def ask(self, order: str, **fields: Any) -> dict[str, Any]:
        self.send(order, **fields)
        return self.receive()

    def _ended(self) -> Failure:
        status = self._process.wait(TIMEOUT)
        self._errors.seek(0)
        last = self._errors.read().decode(errors="replace").splitlines()[-20:]
        return Failure("\n    ".join([f"{self.name} ended with status {status}:", *last]))


def start_etcd(directory: Path) -> tuple[Process, str]:
    """Returns it with the address for its clients."""
    clients, peers = free_addresses(2)
    command = [
        *("etcd", f"--data-dir={directory}"),
        *(f"--{flag}-client-urls=http://{clients}" for flag in ("listen", "advertise")),
        *(f"--{flag}-peer-urls=http://{peers}" for flag in ("listen", "initial-advertise")),
        f"--initial-cluster=default=http://{peers}",
    ]
    return Process("etcd", command), clients
