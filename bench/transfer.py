"""How fast the CLI imports and exports a table, and in how much memory."""

import argparse
import contextlib
import filecmp
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.cluster import Cluster
from harness.processes import BIN, peak_mib

MIB = 1 << 20


def write_array(path: Path, rows: int, dim: int) -> None:
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, dim)}
        np.lib.format.write_array_header_1_0(file, header)
        step = max(MIB // dim, 1)
        for first in range(0, rows, step):
            file.write(random.standard_normal((min(step, rows - first), dim), np.float32).tobytes())
        file.flush()
        os.fsync(file.fileno())


def write_parquet(array: Path, path: Path) -> None:
    """As pyarrow writes it by default: one row group, with dictionaries and Snappy."""
    values = np.load(array, "r")
    vectors = pa.FixedSizeListArray.from_arrays(values.reshape(-1), values.shape[1])
    pq.write_table(pa.table({"id": np.arange(len(values)), "embedding": vectors}), path)
    with path.open("rb") as file:
        os.fsync(file.fileno())


def check_parquet(path: Path, array: Path) -> None:
    values, done = np.load(array, "r"), 0
    for batch in pq.ParquetFile(path, pre_buffer=False).iter_batches():
        ids, bits = batch["id"].to_numpy(), batch["embedding"].flatten().to_numpy().view("u4")
        if not np.array_equal(ids, np.arange(done, done := done + len(ids))):
            raise SystemExit("the exported file has other ids than the imported one")
        if not np.array_equal(bits, values[ids].reshape(-1).view("u4")):
            raise SystemExit("the exported file has other values than the imported one")
    if done != len(values):
        raise SystemExit("the exported file lacks rows")


def with_children(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return [pid, *map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())]
    return [pid]


def server_seconds(cluster: Cluster) -> float:
    return sum(process.cpu_seconds() for process in cluster.processes)


def measure(cluster: Cluster, command: str, table: str, path: Path, *flags: str) -> None:
    needs_package = path.suffix in (".parquet", ".arrow")
    line = [
        str((Path(sys.executable).parent if needs_package else BIN) / "rowbank"),
        command,
        table,
        str(path),
        *flags,
        f"--server={cluster.addresses[0]}",
    ]
    start, servers = time.monotonic(), server_seconds(cluster)
    with subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        # The peak that wait4 reports would start from this process's.
        peaks: dict[int, int] = {}
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            for pid in with_children(process.pid):
                with contextlib.suppress(OSError):  # The child may have ended.
                    peaks[pid] = max(peaks.get(pid, 0), peak_mib(pid))
            time.sleep(0.02)
    _, status, usage = ended
    seconds = time.monotonic() - start
    if status != 0:
        raise SystemExit(f"rowbank {command} failed")
    size = path.stat().st_size
    print(
        f"| {command} {path.suffix} | {size / MIB:,.0f} MiB | {seconds:.1f} s "
        f"| {size / seconds / 1e6:.0f} MB/s | {sum(peaks.values())} MiB "
        f"| {usage.ru_utime + usage.ru_stime:.1f} s | {server_seconds(cluster) - servers:.1f} s |",
        flush=True,
    )


def round_trip(folder: Path, ending: str, given: argparse.Namespace) -> None:
    """Imports in.ENDING into a new server, and exports it. Then it tries the other formats."""
    source, copy = folder / f"in.{ending}", folder / f"out.{ending}"
    flags = [f"--optimizer={given.optimizer}", "--yes"]
    with tempfile.TemporaryDirectory(dir=folder) as data:
        cluster = Cluster(Path(data), 1)
        try:
            cluster.start(given.server_flag)
            measure(cluster, "import", "t", source, *flags)
            measure(cluster, "export", "t", copy)
            if ending == "parquet":
                check_parquet(copy, folder / "in.npy")
            elif not filecmp.cmp(source, copy, shallow=False):
                raise SystemExit("the exported file differs from the imported one")
            copy.unlink()
            for other in given.also if ending == "npy" else []:
                measure(cluster, "export", "t", path := folder / f"other.{other}")
                measure(cluster, "import", "t", path, *flags)
                path.unlink()
        finally:
            cluster.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024, help="the size of the values")
    parser.add_argument("--dim", type=int, default=256)
    parser.add_argument("--optimizer", default="adagrad", help="its state is written too")
    parser.add_argument(
        "--formats", nargs="+", default=["npy", "parquet"], choices=["npy", "parquet"]
    )
    parser.add_argument("--also", nargs="*", default=[], metavar="ENDING", help="such as vec csv")
    parser.add_argument("--directory", type=Path, help="where the files and the server's data go")
    parser.add_argument("--server-flag", action="append", default=[], metavar="FLAG")
    given = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=given.directory) as name:
        folder = Path(name)
        write_array(folder / "in.npy", given.mib * MIB // (4 * given.dim), given.dim)
        print("| | File | Time | Speed | CLI's memory | CLI's CPU | Server's CPU |")
        print("|---|---|---|---|---|---|---|")
        for ending in given.formats:
            if ending == "parquet":
                write_parquet(folder / "in.npy", folder / "in.parquet")
            round_trip(folder, ending, given)


if __name__ == "__main__":
    main()
