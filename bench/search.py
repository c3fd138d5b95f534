"""An exact search on the servers, beside FAISS's IndexFlatIP in this process, on the same cores.

The contenders take turns. Every result is checked against NumPy's in float64. Last, it measures
what a search that never pauses costs a trainer of another table.
"""

import argparse
import concurrent.futures
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

import rowbank

STEP_ROWS = 4096


def best_by_numpy(queries: NDArray[Any], rows: NDArray[Any], top: int) -> NDArray[np.int64]:
    wide = rows.astype(np.float64)
    found = []
    for some in np.array_split(queries, len(queries) // 32 + 1):
        scores = some.astype(np.float64) @ wide.T
        ids = np.argpartition(-scores, top)[:, :top]
        order = np.argsort(-np.take_along_axis(scores, ids, 1))
        found.append(np.take_along_axis(ids, order, 1))
    return np.concatenate(found)


def median_step(table: rowbank.Table, goes_on: Callable[[], bool]) -> tuple[float, float]:
    """Trains while `goes_on()`, and returns the median and the mean time of a step."""
    random = np.random.default_rng(1)
    times = []
    while goes_on():
        ids = random.integers(0, 100_000, STEP_ROWS)
        start = time.perf_counter()
        table.bank.step([(table, (ids, table.lookup(ids)))])
        times.append(time.perf_counter() - start)
    return statistics.median(times), statistics.mean(times)


def time_training(bank: rowbank.Bank, search: Callable[[], object], seconds: float) -> None:
    with rowbank.connect(bank.address) as own, concurrent.futures.ThreadPoolExecutor(1) as pool:
        table = own.create_table("trained", 64, optimizer=rowbank.RowwiseAdagrad())
        table.push(np.arange(100_000), np.ones((100_000, 64), np.float32))
        end = time.monotonic() + seconds
        alone = median_step(table, lambda: time.monotonic() < end)
        end = time.monotonic() + seconds
        training = pool.submit(median_step, table, lambda: time.monotonic() < end)
        start, searches = time.monotonic(), 0
        while not training.done():
            search()
            searches += 1
        each = (time.monotonic() - start) / searches
    for label, (median, mean) in ("alone", alone), ("beside searches", training.result()):
        print(f"step {label:16} {1000 * median:6.2f} ms (median), {1000 * mean:6.2f} ms (mean)")
    print(f"search beside steps   {each:6.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--dim", type=int, default=64)
    parser.add_argument("--queries", type=int, default=1024)
    parser.add_argument("--top", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=10, help="of training, each time")
    parser.add_argument("--memory", help="the server's; by default, its own choice")
    options = parser.parse_args()

    random, top = np.random.default_rng(0), options.top
    rows = random.standard_normal((options.rows, options.dim), np.float32)
    queries = random.standard_normal((options.queries, options.dim), np.float32)
    expected = best_by_numpy(queries, rows, top)
    index = faiss.IndexFlatIP(options.dim)
    index.add(rows)
    with (
        tempfile.TemporaryDirectory() as folder,
        rowbank.local(folder, memory=options.memory) as bank,
    ):
        table = bank.create_table("items", options.dim, optimizer=rowbank.RowwiseAdagrad())
        for ids in np.array_split(np.arange(options.rows), 10):
            table.assign(ids, rows[ids])
        bank.snapshot("kept")
        kept = bank.table("items", snapshot="kept")
        contenders: dict[str, Callable[[], NDArray[Any]]] = {
            "FAISS": lambda: index.search(queries, top)[1],
            "Rowbank": lambda: table.search(queries, top=top)[0],
            "Rowbank, snapshot": lambda: kept.search(queries, top=top)[0],
        }
        times: dict[str, list[float]] = {name: [] for name in contenders}
        wrong = dict.fromkeys(contenders, 0)
        for _ in range(options.rounds):
            for name, search in contenders.items():
                time.sleep(0.3)  # OpenMP's threads spin for a while after their work.
                start = time.perf_counter()
                found = search()
                times[name].append(time.perf_counter() - start)
                wrong[name] = max(wrong[name], int((found != expected).any(1).sum()))
        print(f"FAISS {faiss.__version__} with {faiss.omp_get_max_threads()} threads")
        for name, seconds in times.items():
            median = statistics.median(seconds)
            print(
                f"{name:18} {median:6.3f} s ({min(seconds):.3f} to {max(seconds):.3f}), "
                f"{median / statistics.median(times['FAISS']):.2f} of FAISS; "
                f"{wrong[name]} queries differ from NumPy"
            )
        time_training(bank, contenders["Rowbank"], options.seconds)


if __name__ == "__main__":
    main()
