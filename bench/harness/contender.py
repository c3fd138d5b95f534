"""The driver's handle on one contender."""

import dataclasses
import sys
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness import Unavailable
from harness.arrays import Arrays
from harness.oracle import Optimizer, Oracle
from harness.processes import BIN, Child, Process
from harness.shape import Shape

NATIVE = BIN / "rowbank-contender"
Figures = dict[str, Any]


@dataclass(frozen=True)
class Stage:
    """What the contenders of a heat have in common."""

    shape: Shape
    arrays: Arrays
    directory: Path
    cleanup: ExitStack


class Contender(ABC):
    """Call launch, ready and warm_up; then play each round; then ask for the figures."""

    # How far a trained value may lie from PyTorch's. An update moves it by 1e-4 to 1e-2.
    tolerance = 1e-5

    def __init__(self, name: str, label: str, steps: int, optimizer: Optimizer | None) -> None:
        """It takes `steps` in each round. Without an optimizer it keeps no rows."""
        self.name = name
        self.label = label
        self.steps = steps
        self.optimizer = optimizer
        self.servers: list[Child] = []
        self.oracle: Oracle | None = None
        self._settings: list[str] = []
        self._trials: dict[str, float] = {}
        self._rounds: list[dict[str, Any]] = []
        self.totals: dict[str, float] = defaultdict(float)

    def launch(self, stage: Stage) -> None:
        """Starts its processes, which get ready beside the other contenders'."""
        self.stage = stage
        self._launch()

    def ready(self) -> None:
        if self.optimizer is not None:
            self.oracle = Oracle(self.stage.shape, self.stage.arrays, self.optimizer)
        answer = self.worker.receive()
        if "unavailable" in answer:
            raise Unavailable(answer["unavailable"])
        self._settings = answer["settings"]

    def warm_up(self, steps: int) -> None:
        """Runs the first batches untimed, and then again with each setting, to keep the best."""
        self.train(steps)
        for setting in self._settings:
            self.worker.ask("choose", setting=setting)
            self._trials[setting] = float(np.median(self.train(steps)))
        if self._trials:
            self.worker.ask("choose", setting=min(self._trials, key=self._trials.__getitem__))
        self._settle()

    def train(self, steps: int) -> list[float]:
        """Steps that do not count. Returns their times."""
        self.worker.ask("prepare", steps=steps)
        times = list(self.worker.ask("run")["step_ms"])
        self._replay(steps)
        return times

    def play(self) -> None:
        """One round: its steps back to back, and then all the work that they have left."""
        self.worker.ask("prepare", steps=self.steps)
        before = self._counters()
        answer = self.worker.ask("run")
        last_step = time.perf_counter()
        self._after_steps()
        self._settle()
        self._rounds.append({**answer, "settle_ms": 1000 * (time.perf_counter() - last_step)})
        for name, value in self._counters().items():
            self.totals[name] += value - before[name]
        self._replay(self.steps)

    def wants_another_round(self) -> bool:
        return False

    def agreement(self) -> Figures:
        if self.oracle is None:
            return {}
        self.stage.arrays.sample_rows[:] = np.nan
        self.worker.ask("read")
        difference, moved = self.oracle.compare(self.stage.arrays.sample_rows)
        return {
            "difference": difference if np.isfinite(difference) else None,
            "moved": moved,
            "agrees": difference <= self.tolerance < moved,
        }

    def figures(self) -> Figures:
        """Times, CPU and bytes moved are for one step."""
        rounds = self._rounds
        step_ms, lookup_ms = (np.hstack([r[k] for r in rounds]) for k in ("step_ms", "lookup_ms"))
        steps = len(step_ms)
        settle_ms = sum(r["settle_ms"] for r in rounds) / steps
        figures = {
            "label": self.label,
            "steps": steps,
            "mean_ms": step_ms.mean() + settle_ms,
            "settle_ms": settle_ms,
            "median_ms": np.median(step_ms),
            "p99_ms": np.percentile(step_ms, 99, method="inverted_cdf"),
            "lookup_ms": lookup_ms.mean() if len(lookup_ms) else None,
            "round_means_ms": [(sum(r["step_ms"]) + r["settle_ms"]) / self.steps for r in rounds],
            "trainer_cpu_ms": 1000 * self.totals["trainer_cpu"] / steps,
            "server_cpu_ms": 1000 * self.totals["server_cpu"] / steps,
            "bytes_written": max(0, int(self.totals["written"])),
            "trainer_peak_bytes": self.worker.peak_memory(),
            "server_peak_bytes": sum(server.peak_memory() for server in self.servers),
            "settings_tried_ms": self._trials,
        }
        figures["cpu_ms"] = 1000 * (self.totals["trainer_cpu"] + self.totals["server_cpu"]) / steps
        figures["written_mb"] = max(0, self.totals["written"]) / steps / 1e6
        if "bytes_moved" in rounds[0]:
            figures["bytes_moved"] = sum(r["bytes_moved"] for r in rounds) / steps
        return figures | self.agreement()

    @abstractmethod
    def _launch(self) -> None:
        """Starts any servers, and calls _start_worker."""

    def _after_steps(self) -> None:  # noqa: B027
        pass

    def _settle(self) -> None:
        self.worker.ask("settle")

    def _counters(self) -> dict[str, float]:
        return {
            "trainer_cpu": self.worker.cpu_seconds(),
            "server_cpu": sum(server.cpu_seconds() for server in self.servers),
            "written": sum(process.bytes_written() for process in [self.worker, *self.servers]),
        }

    def _replay(self, steps: int) -> None:
        if self.oracle is not None:
            self.oracle.replay(self.stage.arrays.batches[:steps])

    def _start_server(
        self, command: Sequence[str | Path], environment: Mapping[str, str] | None = None
    ) -> Process:
        server = Process(f"the server of {self.name}", command, environment)
        self.stage.cleanup.callback(server.kill)
        self.servers.append(server)
        return server

    def _start_worker(
        self,
        trainer: str,
        options: Mapping[str, Any],
        environment: Mapping[str, str] | None = None,
        python: str | Path = sys.executable,
    ) -> None:
        """`trainer` is "module:Class" in trainers/, or else a name that the C++ worker knows."""
        command: list[str | Path]
        command = [python, "-m", "harness.worker"] if ":" in trainer else [NATIVE, "work"]
        arrays = self.stage.arrays
        self.worker = Process(self.name, command, environment, arrays.descriptors)
        self.stage.cleanup.callback(self.worker.kill)
        shape = dataclasses.asdict(self.stage.shape)
        self.worker.send(
            "start", trainer=trainer, shape=shape, arrays=arrays.layout, options=options
        )
