"""What snapshots cost a trainer on the reference step, and what backups and restores take."""

import argparse
import contextlib
import itertools
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rowbank
from harness.batches import Batches
from harness.cluster import Cluster
from harness.processes import BIN, peak_mib
from harness.shape import ACCUMULATOR, LR, Shape

MIB = 1 << 20


@contextlib.contextmanager
def serving(directory: Path, servers: int, shards: int, memory: int) -> Iterator[Cluster]:
    cluster = Cluster(directory, servers)
    try:
        cluster.start([f"--shards={shards}", f"--memory={memory // servers}MiB"])
        yield cluster
    finally:
        cluster.kill()


def filled_table(bank: rowbank.Bank, shape: Shape) -> rowbank.Table:
    optimizer = rowbank.RowwiseAdagrad(lr=LR, initial_accumulator_value=ACCUMULATOR)
    table = bank.create_table("reference", shape.dim, rows=shape.rows, optimizer=optimizer)
    for ids in np.array_split(np.arange(shape.rows), 40):
        table.push(ids, np.ones((len(ids), shape.dim), np.float32))
    return table


def time_snapshots(table: rowbank.Table, shape: Shape, count: int) -> None:
    """Trains without a break, and takes a snapshot after each two seconds without one."""
    batches = np.empty((64, 1, shape.line), np.int64)
    Batches(shape).draw(batches)
    steps: list[tuple[float, float]] = []
    stop = threading.Event()

    def train() -> None:
        for (ids,) in itertools.takewhile(lambda _: not stop.is_set(), itertools.cycle(batches)):
            start = time.monotonic()
            table.push(ids, table.lookup(ids))
            steps.append((start, time.monotonic()))

    trainer = threading.Thread(target=train)
    trainer.start()
    calls, pauses = [], []
    try:
        with rowbank.connect(table.bank.address) as bank:
            for _ in range(count):
                time.sleep(2)
                start = time.monotonic()
                pauses.append(bank.snapshot("latest", replace=True).pause)
                calls.append((start, time.monotonic()))
    finally:
        stop.set()
        trainer.join()
    lengths: dict[bool, list[float]] = {False: [], True: []}
    for start, end in steps:
        lengths[any(start < last and first < end for first, last in calls)].append(end - start)
    for what, seconds in {
        "writes held back": pauses,
        "a step during a snapshot": lengths[True],
        "any other step": lengths[False],
        "the call": [end - start for start, end in calls],
    }.items():
        median, longest = 1000 * statistics.median(seconds), 1000 * max(seconds)
        print(f"{what}: median {median:.1f} ms, longest {longest:.1f} ms")


def time_command(cluster: Cluster, *words: str) -> None:
    start, peak = time.monotonic(), 0
    command = [str(BIN / "rowbank"), *words, f"--server={cluster.addresses[0]}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, peak_mib(process.pid))
            time.sleep(0.02)
    if process.returncode != 0:
        raise SystemExit(process.returncode)
    servers = sum(peak_mib(server.pid) for server in cluster.processes)
    print(
        f"{' '.join(words)}: {time.monotonic() - start:.1f} s; "
        f"peak memory {peak} MiB, and {servers} MiB in the servers so far"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=Shape().rows)
    parser.add_argument("--servers", type=int, default=1, help="that train, and share 4 GiB")
    parser.add_argument("--snapshots", type=int, default=6)
    parser.add_argument("--no-restores", action="store_true", help="time only the snapshots")
    options = parser.parse_args()
    shape = Shape(rows=options.rows)
    with tempfile.TemporaryDirectory() as name:
        folder, backup = Path(name), f"{name}/backup"
        with serving(folder / "first", options.servers, 16, 4096) as cluster:
            with rowbank.connect(cluster.addresses[0]) as bank:
                time_snapshots(filled_table(bank, shape), shape, options.snapshots)
            if options.no_restores:
                return
            time_command(cluster, "snapshot", "diff", "latest")
            time_command(cluster, "backup", backup, "--snapshot=latest")
            print(f"the backup has {rowbank.describe_backup(backup).bytes / MIB:.0f} MiB")
            time_command(cluster, "snapshot", "restore", "latest", "--yes")
        shutil.rmtree(folder / "first")
        with serving(folder / "second", 3, 12, 3 * 256) as cluster:
            time_command(cluster, "restore", backup)


if __name__ == "__main__":
    main()
