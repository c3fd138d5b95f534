"""A step of a large sparse variable, beside one of PyTorch's CSR.

It multiplies the matrix by a dense one, takes the gradient of a squared error by the matrix's
values, and applies Adam to all of them.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import rowbank
import rowbank.torch as rb
from harness import ROOT
from harness.cluster import Cluster
from harness.contender import Figures
from harness.heat import say
from harness.peers import TUNED_MALLOC

RATE = 0.01
_WARM_UP = 2
_BATCH = 8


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


class CsrTrainer:
    """PyTorch's optimizers take no CSR tensor, so Adam is given the values that it shares."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.values = torch.from_numpy(problem.values.copy())
        starts, columns = (torch.from_numpy(a).int() for a in (problem.indptr, problem.columns))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It is in beta.
            self._matrix = torch.sparse_csr_tensor(starts, columns, self.values, problem.shape)
        self._matrix.requires_grad_()
        self._indices = starts, columns
        self._optimizer = torch.optim.Adam([self.values], lr=RATE, fused=True)

    def step(self) -> None:
        loss = self._problem.loss(torch.sparse.mm(self._matrix, self._problem.input))
        self.values.grad = torch.autograd.grad(loss, self._matrix)[0].values()
        self._optimizer.step()

    def bytes_held(self) -> int:
        state = self._optimizer.state[self.values].values()
        return sum(tensor.nbytes for tensor in (*self._indices, self.values, *state))


def variable_step(problem: Problem, variable: rowbank.SparseVariable) -> Callable[[], None]:
    weight = rb.SparseWeight(variable)
    optimizer = rb.Optimizer(weight)

    def step() -> None:
        torch.autograd.backward(problem.loss(weight(problem.input)))
        optimizer.step()
        optimizer.zero_grad()

    return step


def mean_ms(
    step: Callable[[], object], steps: int, settle: Callable[[], object] = lambda: None
) -> float:
    """`settle` waits for the background work, which is charged to the steps."""
    for _ in range(_WARM_UP):
        step()
    settle()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    settle()
    return 1000 * (time.perf_counter() - start) / steps


@dataclass
class SparseSteps:
    """Runs the trainers one after the other, on all cores."""

    size: int
    entries: int
    steps: int

    def _time_tuned_peer(self) -> float:
        """It needs a process of its own, since glibc reads its settings only at the start."""
        sizes = map(str, (self.size, self.entries, self.steps))
        environment = {**os.environ, **TUNED_MALLOC, "PYTHONPATH": str(ROOT / "bench")}
        command = ["setpriv", "--pdeathsig=KILL", sys.executable, "-m", __name__, *sizes]
        return float(subprocess.check_output(command, env=environment))

    def run(self, directory: Path) -> dict[str, Figures]:
        problem = Problem(self.size, self.entries, _BATCH)
        with ExitStack() as cleanup:
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(len(os.sched_getaffinity(0)))
            say("pytorch")
            tuned = self._time_tuned_peer()
            peer = CsrTrainer(problem)
            untuned = mean_ms(peer.step, self.steps)

            say("rowbank")
            scratch = tempfile.TemporaryDirectory(prefix="bench-", dir=directory)
            cluster = Cluster(Path(cleanup.enter_context(scratch)), 1)
            cleanup.callback(cluster.kill)
            cluster.start(["--no-shared-memory"])
            bank = cleanup.enter_context(rowbank.connect(cluster.addresses[0]))
            entries, rule = (problem.rows, problem.columns, problem.values), rowbank.Adam(lr=RATE)
            variable = bank.create_sparse("w", entries, shape=problem.shape, optimizer=rule)

            def settle() -> None:
                bank.flush()
                cluster.settle()

            ours = mean_ms(variable_step(problem, variable), self.steps, settle)
            # Where a gradient is next to zero, rounding decides which way Adam moves a value.
            close = np.mean(np.abs(variable.values() - peer.values.numpy()) < 1e-3)
        return {
            "rowbank": {"label": "Rowbank, Adam", "step_ms": ours, "agrees": bool(close > 0.99)},
            "pytorch": {"label": "PyTorch's CSR in process, Adam", "step_ms": tuned},
            "pytorch-untuned": {"label": "PyTorch's CSR, malloc as installed", "step_ms": untuned},
        }


if __name__ == "__main__":
    size, entries, steps = map(int, sys.argv[1:])
    print(mean_ms(CsrTrainer(Problem(size, entries, _BATCH)).step, steps))
