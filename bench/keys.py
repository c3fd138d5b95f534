"""What string keys cost: the same steps on a table of keys and on one of the keys' ids.

A step looks up a batch of 8-character hexadecimal keys, drawn by Zipf's law, and pushes a gradient
for each. Both tables are filled first, and take their steps in turn.
"""

import argparse
import statistics
import tempfile
import time

import numpy as np

import rowbank


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--batch", type=int, default=106_496)
    parser.add_argument("--steps", type=int, default=50)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    vocabulary = np.array([f"{n:08x}" for n in range(options.rows)], object)
    chances = np.arange(1, options.rows + 1) ** -1.05
    gradient = random.normal(0, 0.01, (options.batch, options.dim)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder, rowbank.local(folder) as bank:
        tables = [
            bank.create_table(kind, options.dim, keys=kind, optimizer=rowbank.RowwiseAdagrad())
            for kind in ("integer", "string")
        ]
        for keys in np.array_split(vocabulary, options.rows // options.batch + 1):
            for table, names in zip(tables, (rowbank.key_id(keys), keys), strict=True):
                table.assign(names, gradient[: len(keys)])
        times: dict[rowbank.Table, list[float]] = {table: [] for table in tables}
        for _ in range(options.steps):
            keys = random.choice(vocabulary, options.batch, p=chances / chances.sum())
            for table, names in zip(tables, (rowbank.key_id(keys), keys.tolist()), strict=True):
                start = time.perf_counter()
                table.lookup(names)
                table.push(names, gradient)
                times[table].append(time.perf_counter() - start)
    for table, seconds in times.items():
        print(f"{table.keys:8} {1000 * statistics.median(seconds):7.2f} ms a step (median)")


if __name__ == "__main__":
    main()
