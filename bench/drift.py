"""Streams ids whose vocabulary drifts for ever, and shows the server's rows, memory and disk.

Half of each batch comes from a Zipf distribution over a window of ids that slides on, a quarter
from a fixed set of popular ids, and a quarter are ids that never come again. Each step looks its
ids up and pushes a gradient for them.
"""

import argparse
import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import rowbank
from rowbank._server import ServerProcess

MIB = 1 << 20
POPULAR = 10_000
SAMPLES = 10


def batches(steps: int, size: int) -> Iterator[NDArray[np.int64]]:
    random = np.random.default_rng(0)
    window, slide, quarter = 25 * size, size // 8, size // 4
    for step in range(steps):
        # The newest ids of the window are the most frequent.
        ages = np.exp(random.uniform(0, np.log(window), size - 2 * quarter)).astype(np.int64)
        drifting = POPULAR + window + slide * step - ages * 7 % window
        once = -1 - np.arange(quarter * step, quarter * (step + 1))
        yield np.concatenate([drifting, random.integers(0, POPULAR, quarter), once])


def resident_bytes(pid: int) -> int:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) << 10


def disk_bytes(directory: Path, pattern: str) -> int:
    total = 0
    for file in directory.rglob(pattern):
        try:
            total += file.stat().st_blocks * 512
        except FileNotFoundError:  # A compaction has replaced it.
            continue
    return total


def stream(options: argparse.Namespace, policies: bool) -> list[dict[str, int]]:
    """The most rows, memory and disk within each tenth of the stream."""
    steps = options.ids // options.batch // SAMPLES * SAMPLES
    with tempfile.TemporaryDirectory() as directory:
        flags = [f"--memory={options.memory}", f"--log-size={options.log_size}"]
        server = ServerProcess(directory, [*flags, f"--shards={options.shards}"])
        try:
            with rowbank.connect(server.wait_until_ready(600)) as bank:
                table = bank.create_table("drift", options.dim)
                if policies:
                    table.alter(
                        admit_after=options.admit_after,
                        admit_window=options.admit_window,
                        expire_after_steps=options.expire_after_steps,
                    )
                return list(train(table, steps, options.batch, server.process.pid, Path(directory)))
        finally:
            server.kill()


def train(
    table: rowbank.Table, steps: int, size: int, pid: int, directory: Path
) -> Iterator[dict[str, int]]:
    most: dict[str, int] = {}
    for step, ids in enumerate(batches(steps, size), 1):
        table.push(ids, table.lookup(ids) - 1)
        if step % 5 == 0 or step % (steps // SAMPLES) == 0:
            now = {
                "rows": len(table),
                "memory": resident_bytes(pid),
                "database": disk_bytes(directory, "*.sst"),
                "logs": disk_bytes(directory, "redo"),
            }
            most = {key: max(value, most.get(key, 0)) for key, value in now.items()}
        if step % (steps // SAMPLES) == 0:
            yield {"ids": step * size, **most}
            most = {}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--ids", type=int, default=20_000_000, help="in the whole stream")
    parser.add_argument("--batch", type=int, default=10_000, help="ids in a step")
    parser.add_argument("--dim", type=int, default=8, help="of the rows")
    parser.add_argument("--admit-after", type=int, default=2, help="pushes")
    parser.add_argument("--admit-window", type=int, default=1_000_000, help="ids")
    parser.add_argument("--expire-after-steps", type=int, default=100, help="without a write")
    parser.add_argument("--memory", default="2GiB", help="of the server")
    parser.add_argument("--log-size", default="256MiB", help="of the server")
    parser.add_argument("--shards", type=int, default=16, help="of the server")
    parser.add_argument("--compare", action="store_true", help="also run without the policies")
    parser.add_argument("--json", action="store_true", help="in place of a table")
    options = parser.parse_args()
    if options.batch < 8 or options.ids < SAMPLES * options.batch:
        parser.error(f"a batch needs at least 8 ids, and the stream at least {SAMPLES} batches")
    runs = {"with policies": stream(options, policies=True)}
    if options.compare:
        runs["without"] = stream(options, policies=False)
    if options.json:
        print(json.dumps(runs))
        return
    for name, samples in runs.items():
        print(f"\nThe most within each tenth of the stream, {name}:\n")
        print("| Ids so far | Rows | Memory, MiB | Database, MiB | Logs, MiB |")
        print("|---" * 5 + "|")
        for sample in samples:
            sizes = [f"{sample[key] / MIB:.0f}" for key in ("memory", "database", "logs")]
            print(f"| {sample['ids']:,} | {sample['rows']:,} | {' | '.join(sizes)} |")


if __name__ == "__main__":
    main()
