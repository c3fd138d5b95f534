"""What keeping a table's changes, and following them, cost the servers on the reference step."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import rowbank
from harness.batches import Batches
from harness.cluster import Cluster
from harness.shape import ACCUMULATOR, LR, Shape


def measure(cluster: Cluster, table: rowbank.Table, shape: Shape, steps: int, every: int) -> str:
    """Pushes, and follows after each `every` pushes, if that is not zero."""
    (server,) = cluster.processes
    cursor = None
    if every:
        for batch in table.changes():
            cursor = batch.cursor
    batches, line = Batches(shape), np.empty((1, 1, shape.line), np.int64)
    gradient = np.ones((shape.line, shape.dim), np.float32)
    cluster.settle()
    logged = -sum(shard.log_bytes_written for shard in cluster.shards())
    cpu = -server.cpu_seconds()
    following = following_cpu = 0.0
    pushed = sent = 0
    for step in range(1, steps + 1):
        batches.draw(line)
        table.push(line[0, 0], gradient)
        pushed += len(np.unique(line))
        if every and step % every == 0:
            following -= time.monotonic()
            following_cpu -= server.cpu_seconds()
            for batch in table.changes(cursor):
                cursor = batch.cursor
                sent += len(batch.ids)
            following += time.monotonic()
            following_cpu += server.cpu_seconds()
    cluster.settle()
    cpu += server.cpu_seconds() - following_cpu
    logged += sum(shard.log_bytes_written for shard in cluster.shards())
    said = f"a push takes {1000 * cpu / steps:.1f} ms of CPU and logs {logged / steps:,.0f} bytes"
    if not every:
        return said
    return (
        f"{said}; {sent / pushed:.0%} of its {pushed / steps:,.0f} rows are sent, "
        f"at {sent / following:,.0f} a second and {1e6 * following_cpu / sent:.2f} us of CPU each"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=Shape().rows)
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    shape = Shape(rows=options.rows)
    optimizer = rowbank.RowwiseAdagrad(lr=LR, initial_accumulator_value=ACCUMULATOR)
    for name, seconds, every in [
        ("off", 0, 0),
        ("kept, no follower", 3600, 0),
        ("followed every 100 pushes", 3600, 100),
        ("followed every push", 3600, 1),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            cluster = Cluster(Path(folder), 1)
            try:
                cluster.start(["--memory=4GiB"])
                with rowbank.connect(cluster.addresses[0]) as bank:
                    table = bank.create_table("t", shape.dim, rows=shape.rows, optimizer=optimizer)
                    for ids in np.array_split(np.arange(shape.rows), 40):
                        table.push(ids, np.ones((len(ids), shape.dim), np.float32))
                    table.alter(keep_changes_seconds=seconds)
                    print(f"{name}: {measure(cluster, table, shape, options.steps, every)}")
            finally:
                cluster.kill()


if __name__ == "__main__":
    main()
