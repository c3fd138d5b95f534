"""The processes that the driver starts, and what they cost."""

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
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from harness import ROOT, Failure

BIN = ROOT / "build" / "bin"
PATIENCE = 600  # Seconds, for any one answer.
_READY = "listening on "


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{listener.getsockname()[1]}" for listener in taken]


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


class Process:
    """A child that ends with the thread that started it, however that ends."""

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
        # A server's flags have variables, and gRPC sends even loopback through a proxy.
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
            if not select.select([output], [], [], PATIENCE)[0]:
                raise Failure(f"{self.name} has not answered for {PATIENCE} s")
            if not (more := output.read(1 << 16)):
                raise self._ended()
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        return line.decode(errors="replace")

    def await_address(self) -> str:
        """Of a server that prints "listening on HOST:PORT"."""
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

    def cpu_seconds(self) -> float:
        """Of all its threads. This is the clock that clock_getcpuclockid gives."""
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

    def _ended(self) -> Failure:
        status = self._process.wait(PATIENCE)
        self._errors.seek(0)
        last = self._errors.read().decode(errors="replace").splitlines()[-20:]
        return Failure("\n    ".join([f"{self.name} ended with status {status}:", *last]))
