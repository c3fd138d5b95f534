"""Real servers and fresh interpreters for tests."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import sysconfig
import textwrap
import threading
import time
from pathlib import Path

import pytest

import rowbank
from harness.processes import free_addresses
from rowbank._server import ServerProcess

ROOT = Path(__file__).resolve().parents[2]


class Server:
    """A server that a test may freeze, kill and restart. It keeps its address."""

    def __init__(self, directory, shards=2, memory="256MiB", flags=(), *, address=None, wait=True):
        self.directory = directory
        self.flags = flags
        self.shards = shards
        self.memory = memory
        self.address = address or free_addresses(1)[0]
        self.launch()
        if wait:
            self.await_ready()

    def start(self):
        self.launch()
        self.await_ready()

    def launch(self):
        """Does not wait, since a server with peers is ready only once they all run."""
        flags = [f"--shards={self.shards}", f"--memory={self.memory}", *self.flags]
        hooks = {k: v for k, v in os.environ.items() if k.startswith("ROWBANK_TEST_")}
        options = {"address": self.address, "environment": hooks, "stderr": None}
        self._server = ServerProcess(self.directory, flags, **options)
        self.process = self._server.process

    def await_ready(self):
        self._server.wait_until_ready(240)

    def kill(self):
        self._server.kill()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        threads = Path(f"/proc/{self.process.pid}/task")
        wait_until(lambda: all(_state(thread) in ("T", None) for thread in threads.iterdir()))

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def peer_servers(folder, count, **options):
    """The servers of a cluster with --peers, once all have met. They are killed afterwards."""
    addresses = free_addresses(count)
    options |= {"flags": [f"--peers={','.join(addresses)}"], "wait": False}
    servers = [Server(folder / f"server{i}", address=a, **options) for i, a in enumerate(addresses)]
    try:
        for server in servers:
            server.await_ready()
        yield servers
    finally:
        for server in servers:
            server.kill()


def unit_table(bank, name="t", dim=1, **options):
    """A table of zeros in which a push subtracts its gradient."""
    return bank.create_table(
        name, dim, optimizer=rowbank.SGD(lr=1), init=rowbank.Zeros(), **options
    )


def python_command(code, *arguments):
    return [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]


def run(command, timeout=240, **options):
    """Runs a command that must succeed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def run_python(code, *arguments, **options):
    return run(python_command(code, *arguments), **options)


def run_with_rowbank_from(folder, *arguments):
    """Runs this interpreter, with its packages, but with the `rowbank` that is in `folder`."""
    path = os.pathsep.join([str(folder), sysconfig.get_path("purelib")])
    # -S leaves out the import hook of an editable installation, which would come before the path.
    return run([sys.executable, "-S", *arguments], env={**os.environ, "PYTHONPATH": path})


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


@contextlib.contextmanager
def peak_growth():
    """Gives a function that tells by how many bytes the process grew at most, within the block."""

    def peak():
        return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) << 10

    Path("/proc/self/clear_refs").write_text("5")
    peaks = [peak()]
    yield lambda: peaks[1] - peaks[0]
    peaks.append(peak())


@contextlib.contextmanager
def ctrl_c_soon():
    """Expects the block to be stopped by a SIGINT. Another thread sends it, and needs the GIL."""
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()


def numbers(text):
    return [float(number) for number in re.findall(r"\d+\.?\d*", text)]


def servers_in(directory):
    """The ids of the running processes that serve `directory`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"--data={directory}".encode() in (process / "cmdline").read_bytes().split(b"\0"):
                found.append(int(process.name))
        except OSError:
            continue
    return found


def _state(thread):
    try:
        return (thread / "stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return None
