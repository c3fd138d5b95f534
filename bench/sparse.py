"""A sparse variable at size: its bytes per entry, and its step beside PyTorch's CSR.

    .venv/bin/python bench/sparse.py

A step multiplies the matrix by a dense one, takes the gradient of a squared error by the matrix's
values, and applies Adam to all of them. docs/sparse.md has the figures.
"""

import argparse
import contextlib
import os
import re
import socket
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import rowbank
import rowbank.torch as rb
from rowbank._server import ServerProcess

RATE = 0.01
WARMUP = 2


class Problem:
    """A square matrix in CSR order, a twentieth of whose entries are in one row, and a batch."""

    def __init__(self, size: int, nnz: int, batch: int) -> None:
        random = np.random.default_rng(0)
        long = min(nnz // 20, size)
        lengths = np.bincount(random.integers(0, size - 1, nnz - long), minlength=size - 1)
        lengths = np.insert(lengths, size // 2, long)
        self.shape = (size, size)
        self.indptr = np.concatenate([[0], np.cumsum(lengths)])
        self.rows = np.repeat(np.arange(size), lengths)
        # A row's k-th entry lies somewhere in the k-th of as many equal stretches.
        stretch = size // lengths[self.rows]
        place = np.arange(nnz) - self.indptr[self.rows]
        self.columns = place * stretch + random.integers(0, stretch)
        self.values = random.standard_normal(nnz, np.float32)
        self.input = torch.from_numpy(random.standard_normal((size, batch), np.float32))
        self.target = torch.from_numpy(random.standard_normal((size, batch), np.float32))

    def loss(self, output: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(output, self.target, reduction="sum")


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
    """By the mean, which pays for checkpoints and compactions."""
    for _ in range(WARMUP):
        step()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    show(what, 1000 * (time.perf_counter() - start) / steps, "ms")


def train_in_process(problem: Problem, steps: int) -> NDArray[np.float32]:
    """PyTorch's optimizers take no CSR tensor, so Adam is given the values that it shares."""
    values = torch.from_numpy(problem.values.copy())
    indices = [torch.from_numpy(a.astype(np.int32)) for a in (problem.indptr, problem.columns)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It is in beta.
        matrix = torch.sparse_csr_tensor(indices[0], indices[1], values, problem.shape)
    matrix.requires_grad_()
    optimizer = torch.optim.Adam([values], lr=RATE, fused=True)

    def step() -> None:
        loss = problem.loss(torch.sparse.mm(matrix, problem.input))
        values.grad = torch.autograd.grad(loss, matrix)[0].values()
        optimizer.step()

    time_steps("Step: PyTorch CSR, in process", step, steps)
    held = [*indices, values, *optimizer.state[values].values()]
    show("Memory: PyTorch CSR and Adam's state", sum(t.nbytes for t in held) / len(values), "B")
    return values.numpy()


def train_variable(problem: Problem, w: rowbank.SparseVariable, steps: int) -> None:
    weight = rb.SparseWeight(w)
    optimizer = rb.Optimizer(weight)

    def step() -> None:
        torch.autograd.backward(problem.loss(weight(problem.input)))
        optimizer.step()
        optimizer.zero_grad()

    time_steps("Step: Rowbank, through rowbank.torch", step, steps)


def exchange(w: rowbank.SparseVariable, rows: NDArray[np.int64] | None = None) -> None:
    """The part of a step that is the server's."""
    w.push(rowbank.PatternValues(w.values(rows), rows))


def open_variable(bank: rowbank.Bank) -> rowbank.SparseVariable:
    w = bank.table("w")
    assert isinstance(w, rowbank.SparseVariable)
    return w


def run(problem: Problem, directory: Path, memory: str, steps: int) -> None:
    nnz = len(problem.values)
    expected = train_in_process(problem, steps)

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
        train_variable(problem, w, steps)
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
