"""What a second copy and TLS cost a step, and how long a failover and a move make one wait."""

import argparse
import concurrent.futures
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import rowbank
from harness import ROOT, Failure
from harness.batches import Batches
from harness.processes import BIN, Server, free_addresses, start_etcd
from harness.shape import ACCUMULATOR, LR, Shape

MEMORY_MIB = 3072  # For each copy of the table, over all servers.


class Servers:
    """A lone server or, with `copies`, three on an etcd of their own."""

    def __init__(self, stack: ExitStack, copies: int = 0, tls: bool = False) -> None:
        self._stack = stack
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.running: dict[str, Server] = {}
        stack.callback(self._kill_all)
        memory = MEMORY_MIB * copies // 3 or MEMORY_MIB
        self._flags = [f"--memory={memory}MiB", "--no-shared-memory"]
        self.credentials: dict[str, Any] = {"tls": False, "token": ""}
        if tls:
            self._secure()
        if copies:
            etcd, address = start_etcd(self._folder / "etcd")
            stack.callback(etcd.kill)
            self._flags += [f"--etcd={address}", f"--replicas={copies}"]
        for _ in range(3 if copies else 1):
            self.add()
        if copies:
            self.cluster("rebalance")

    def _kill_all(self) -> None:
        for server in self.running.values():
            server.kill()

    def _secure(self) -> None:
        subprocess.run([ROOT / "scripts/credentials", self._folder], check=True)
        files = {"tls-cert": "server.pem", "tls-key": "server.key", "tokens": "tokens"}
        self._flags += [f"--{flag}={self._folder / name}" for flag, name in files.items()]
        self.credentials = {
            "tls_ca": self._folder / "ca.pem",
            "token_file": self._folder / "train.token",
        }

    def add(self) -> None:
        (address,) = free_addresses(1)
        server = Server(self._folder / address, self._flags, address)
        self.running[address] = server
        server.await_address()

    def remove(self, address: str) -> None:
        self.running.pop(address).kill()
        shutil.rmtree(self._folder / address)

    def cluster(self, *words: str) -> None:
        command = [str(BIN / "rowbank"), "cluster", *words, f"--server={[*self.running][-1]}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={})


class Trainer:
    """Looks up and pushes the batches of `shape`, on tables that have every row stored."""

    def __init__(self, stack: ExitStack, servers: Servers, shape: Shape) -> None:
        self._servers = servers
        self._bank = stack.enter_context(
            rowbank.connect(next(iter(servers.running)), **servers.credentials)
        )
        optimizer = rowbank.RowwiseAdagrad(lr=LR, initial_accumulator_value=ACCUMULATOR)
        self._tables = [
            self._bank.create_table(f"t{n}", shape.dim, rows=shape.rows, optimizer=optimizer)
            for n in range(shape.tables)
        ]
        for table in self._tables:
            for ids in np.array_split(np.arange(shape.rows), 1 + shape.rows // 100_000):
                table.push(ids, np.ones((len(ids), shape.dim), np.float32))
        self._batches = np.empty((100, shape.tables, shape.line), np.int64)
        Batches(shape).draw(self._batches)
        self._steps = 0

    def step(self) -> None:
        batch = dict(
            zip(self._tables, self._batches[self._steps % len(self._batches)], strict=True)
        )
        self._steps += 1
        rows = self._bank.lookup(batch)
        self._bank.step({table: (ids, rows[table]) for table, ids in batch.items()})

    def time_round(self, steps: int) -> Any:
        """Milliseconds a step: elapsed, and of the client's and all servers' CPU."""

        def clocks() -> Any:
            servers = sum(server.cpu_seconds() for server in self._servers.running.values())
            return np.array([time.monotonic(), time.process_time(), servers])

        before = clocks()
        for _ in range(steps):
            self.step()
        return 1000 * (clocks() - before) / steps


def compare(shape: Shape, rounds: int, steps: int, setups: dict[str, dict[str, Any]]) -> None:
    with ExitStack() as stack:
        trainers = {
            name: Trainer(stack, Servers(stack, **setup), shape) for name, setup in setups.items()
        }
        times: dict[str, list[Any]] = {name: [] for name in trainers}
        # They take turns, so that a drift of the machine's speed meets both. The first warms up.
        for _ in range(1 + rounds):
            for name, trainer in trainers.items():
                times[name].append(trainer.time_round(steps))
                time.sleep(1)  # For a checkpoint under way.
    for name, rows in times.items():
        print(
            f"| {name} | {' | '.join(f'{ms:.1f}' for ms in np.median(rows[1:], 0))} |", flush=True
        )


def time_pauses(name: str, shape: Shape, rounds: int) -> None:
    # The pool comes first, because a server ends with the thread that started it.
    with concurrent.futures.ThreadPoolExecutor(1) as pool, ExitStack() as stack:
        servers = Servers(stack, copies=2)
        trainer = Trainer(stack, servers, shape)

        def longest_step(event: Callable[[], None]) -> float:
            done, longest, steps_after = pool.submit(event), 0.0, 0
            while steps_after < 5:
                start = time.monotonic()
                trainer.step()
                longest = max(longest, time.monotonic() - start)
                steps_after += done.done()
            done.result()
            return longest

        def oldest() -> str:
            return next(iter(servers.running))

        def grow() -> None:
            servers.add()
            servers.cluster("rebalance")

        def drain() -> None:
            servers.cluster("drain", oldest())
            servers.remove(oldest())

        events: dict[str, Callable[[], None]] = {
            "Nothing": lambda: time.sleep(3),
            "A server joins": grow,
            "One is drained": drain,
            "One is killed": lambda: servers.remove(oldest()),
            "Its copies are rebuilt": grow,
        }
        pauses: dict[str, list[float]] = {event: [] for event in events}
        for _ in range(rounds):
            for event, action in events.items():
                pauses[event].append(longest_step(action))
    for event, seconds in pauses.items():
        print(f"| {name} | {event} | {statistics.median(seconds):.2f} | {max(seconds):.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=Shape().rows)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=100, help="in each round")
    parser.add_argument("--only", choices=["costs", "pauses"])
    options = parser.parse_args()
    if not shutil.which("etcd"):
        raise Failure("this needs etcd, which Debian's package etcd-server has")
    shape = Shape(rows=options.rows)
    if options.only != "pauses":
        print("| Median ms a step | Elapsed | Client's CPU | Servers' CPU |\n|---|---|---|---|")
        pairs: list[dict[str, dict[str, Any]]] = [
            {"One server": {}, "With TLS and a token": {"tls": True}},
            {"Three servers, one copy": {"copies": 1}, "Two copies": {"copies": 2}},
        ]
        for setups in pairs:
            compare(shape, options.rounds, options.steps, setups)
    if options.only != "costs":
        print("\n| Step | While | Longest step, s: median | Most |\n|---|---|---|---|")
        clicks = Shape(rows=options.rows // 400, dim=16, tables=26, samples=128)
        time_pauses("The click model's", clicks, options.rounds)
        time_pauses("Reference", shape, options.rounds)


if __name__ == "__main__":
    main()
