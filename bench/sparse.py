"""A sparse variable at size: its bytes per entry, and its step beside PyTorch's CSR.

    .venv/bin/python bench/sparse.py

A step multiplies the matrix by a dense one, takes the gradient of a squared error by the matrix's
values, and applies Adam to all of them. docs/reference/performance.md has the figures.
"""

import argparse
import contextlib
import os
import re
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import rowbank
from harness.sparse import RATE, CsrTrainer, Problem, mean_ms, variable_step
from rowbank._server import ServerProcess


class Server(ServerProcess):
    def __init__(self, directory: Path, memory: str) -> None:
        super().__init__(directory, [f"--memory={memory}"])
        self.address = self.wait_until_ready(600)

    def memory(self, field: str) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", status)[0])

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


@contextlib.contextmanager
def counting_relay(address: str) -> Iterator[tuple[str, list[int]]]:
    """An address that passes one connection on, and the sizes of what has passed either way."""
    sizes: list[int] = []

    def pump(source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                sizes.append(len(data))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def serve() -> None:
        host, port = address.split(":")
        with listener.accept()[0] as near, socket.create_connection((host, int(port))) as far:
            threading.Thread(target=pump, args=(far, near), daemon=True).start()
            pump(near, far)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", sizes


def show(what: str, value: float, unit: str) -> None:
    print(f"{what:<58}{value:>9,.1f} {unit}", flush=True)


@contextlib.contextmanager
def timed(what: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    show(what, time.perf_counter() - start, "s")


def time_steps(what: str, step: Callable[[], object], steps: int) -> None:
    show(what, mean_ms(step, steps), "ms")


def exchange(w: rowbank.SparseVariable, rows: NDArray[np.int64] | None = None) -> None:
    """The part of a step that is the server's."""
    w.push(rowbank.PatternValues(w.values(rows), rows))


def open_variable(bank: rowbank.Bank) -> rowbank.SparseVariable:
    w = bank.table("w")
    assert isinstance(w, rowbank.SparseVariable)
    return w


def run(problem: Problem, directory: Path, memory: str, steps: int) -> None:
    nnz = len(problem.values)
    peer = CsrTrainer(problem)
    time_steps("Step: PyTorch CSR, in process", peer.step, steps)
    show("Memory: PyTorch CSR and Adam's state", peer.bytes_held() / nnz, "B")
    expected = peer.values.numpy()

    with Server(directory, memory) as server, rowbank.connect(server.address) as bank:
        idle = server.memory("VmRSS")
        entries = (problem.rows, problem.columns, problem.values)
        with timed("Creation"):
            bank.create_sparse("w", entries, shape=problem.shape, optimizer=rowbank.Adam(lr=RATE))
        show(
            "Memory: the server's growth, once created", (server.memory("VmRSS") - idle) / nnz, "B"
        )
    on_disk = sum(path.stat().st_size for path in directory.glob("shard-*/db/*"))
    show("Disk: once created", on_disk / nnz, "B")

    with Server(directory, memory) as server, rowbank.connect(server.address) as bank:
        w = open_variable(bank)
        time_steps("Step: Rowbank, through rowbank.torch", variable_step(problem, w), steps)
        agree = np.mean(np.abs(w.values() - expected) < 1e-3)
        show("Values within 0.001 of PyTorch's", 100 * float(agree), "%")
        time_steps("Read and push alone: every row", lambda: exchange(w), steps)
        random = np.random.default_rng(1)
        some = random.choice(problem.shape[0], problem.shape[0] // 100, replace=False)
        some = some[some != problem.shape[0] // 2]
        time_steps("Read and push alone: 1% of the rows", lambda: exchange(w, some), steps)
        with counting_relay(server.address) as (address, sizes), rowbank.connect(address) as other:
            relayed = open_variable(other)
            relayed.values()
            sizes.clear()
            exchange(relayed)
            show("Wire: a step, both ways", sum(sizes) / nnz, "B")
        show("The server's peak memory", server.memory("VmHWM") / 2**20, "MiB")
        server.process.kill()

    with contextlib.ExitStack() as stack:
        with timed("Restart after kill -9, to the first read of everything"):
            server = stack.enter_context(Server(directory, memory))
            w = open_variable(stack.enter_context(rowbank.connect(server.address)))
            w.values()
        with timed("Pruning to a tenth"):
            w.prune(keep=0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000, help="rows, and columns")
    parser.add_argument("--nnz", type=int, default=10_000_000)
    parser.add_argument("--batch", type=int, default=8, help="columns of the dense side")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--memory", default="1GiB")
    given = parser.parse_args()
    print(
        f"{given.size:,} x {given.size:,}, {given.nnz:,} entries, batch {given.batch}, Adam; "
        f"{len(os.sched_getaffinity(0))} cores, PyTorch {torch.__version__}. B is bytes an entry."
    )
    with tempfile.TemporaryDirectory(prefix="rowbank-bench-") as directory:
        problem = Problem(given.size, given.nnz, given.batch)
        run(problem, Path(directory, "data"), given.memory, given.steps)


if __name__ == "__main__":
    main()
