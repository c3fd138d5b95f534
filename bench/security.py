"""What TLS and tokens cost the reference step, on a lone server over loopback."""

import argparse
import contextlib
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import rowbank
from harness import ROOT
from harness.batches import Batches
from harness.processes import BIN, Process
from harness.shape import ACCUMULATOR, LR, Shape


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Contender:
    """A server with the reference table in it, and the times of its rounds."""

    def __init__(
        self,
        stack: contextlib.ExitStack,
        data: Path,
        shape: Shape,
        flags: list[str],
        **credentials: Any,
    ) -> None:
        own = ["--listen=127.0.0.1:0", f"--data={data}", "--memory=4GiB"]
        self._server = Process("rowbank-server", [BIN / "rowbank-server", *own, *flags])
        stack.callback(self._server.kill)
        bank = stack.enter_context(rowbank.connect(self._server.await_address(), **credentials))
        optimizer = rowbank.RowwiseAdagrad(lr=LR, initial_accumulator_value=ACCUMULATOR)
        self._table = bank.create_table("t", shape.dim, rows=shape.rows, optimizer=optimizer)
        for ids in np.array_split(np.arange(shape.rows), 40):
            self._table.push(ids, np.ones((len(ids), shape.dim), np.float32))
        self.rounds: list[tuple[float, ...]] = []

    def play(self, batches: Any) -> None:
        before = self._clocks()
        for (ids,) in batches:
            self._table.push(ids, self._table.lookup(ids))
        self.rounds.append(tuple(1000 * (self._clocks() - before) / len(batches)))

    def _clocks(self) -> Any:
        return np.array([time.monotonic(), time.process_time(), cpu_seconds(self._server.pid)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=Shape().rows)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=100, help="in each round")
    options = parser.parse_args()
    shape = Shape(rows=options.rows)
    batches = np.empty((options.steps, 1, shape.line), np.int64)
    Batches(shape).draw(batches)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        subprocess.run([ROOT / "scripts/credentials", folder], check=True)
        files = {"tls-cert": "server.pem", "tls-key": "server.key", "tokens": "tokens"}
        flags = [f"--{flag}={folder / name}" for flag, name in files.items()]
        given = {"tls_ca": folder / "ca.pem", "token_file": folder / "train.token"}
        contenders = {
            "Plain": Contender(stack, folder / "plain", shape, [], tls=False, token=""),
            "TLS and a token": Contender(stack, folder / "secure", shape, flags, **given),
        }
        # They take turns, so that a drift of the machine's speed meets both. The first warms up.
        for _ in range(1 + options.rounds):
            for contender in contenders.values():
                contender.play(batches)
                time.sleep(1)  # For a checkpoint under way.
    print("| Median ms a step | Elapsed | Client's CPU | Server's CPU |\n|---|---|---|---|")
    for name, contender in contenders.items():
        medians = (statistics.median(times) for times in zip(*contender.rounds[1:], strict=True))
        print(f"| {name} | {' | '.join(f'{median:.1f}' for median in medians)} |")


if __name__ == "__main__":
    main()
