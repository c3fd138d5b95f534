"""What Rowbank has to reach, and how the figures stand to that."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Target:
    """A figure, or the ratio of two. Each is "workload/contender/figure", by default the mean."""

    work: str
    meaning: str
    of: str
    over: str | None = None
    at_least: float | None = None
    at_most: float | None = None


# fmt: off
TARGETS = [
    Target("Beside a model, pipelined", "The median wait, over PyTorch's",
           "pipelined/rowbank/median_ms", "pipelined/pytorch/median_ms", at_most=0.5),
    Target("Beside a model, pipelined", "The mean wait, over PyTorch's",
           "pipelined/rowbank", "pipelined/pytorch", at_most=0.6),
    Target("Reference step, shared memory", "Time, over PyTorch's in process",
           "reference/rowbank", "reference/pytorch", at_most=1.1),
    Target("Reference step, shared memory", "The same, with malloc as installed",
           "reference/rowbank", "reference/pytorch-untuned"),
    Target("Reference step, shared memory", "CPU of both sides, over PyTorch's",
           "reference/rowbank/cpu_ms", "reference/pytorch/cpu_ms", at_most=1),
    Target("Reference step, shared memory", "MB written to disk",
           "reference/rowbank/written_mb", at_most=15),
    Target("Reference step, shared memory", "99th percentile, over the median",
           "reference/rowbank/p99_ms", "reference/rowbank/median_ms", at_most=2.5),
    Target("Reference step, TCP", "Time, over PyTorch's in process",
           "tcp/rowbank", "tcp/pytorch", at_most=1.4),
    Target("Reference step, TCP", "Speed, over that of TensorFlow's server",
           "tcp/tensorflow", "tcp/rowbank", at_least=1.5),
    Target("Reference step, TCP", "99th percentile, over the median",
           "tcp/rowbank/p99_ms", "tcp/rowbank/median_ms", at_most=2.5),
    Target("Reference step, row-wise", "Time, over the echo's",
           "rowwise/rowbank", "rowwise/echo"),
    Target("Reference step, row-wise", "Time, over FBGEMM's on one thread",
           "rowwise/rowbank", "rowwise/fbgemm"),
    Target("Reference step, row-wise", "Speed, over Redis's",
           "stores/redis", "stores/rowbank"),
    Target("Reference step, row-wise", "Speed, over plain RocksDB's in process",
           "stores/rocksdb", "stores/rowbank"),
    Target("Uniform ids", "Time, over PyTorch's in process",
           "uniform/rowbank", "uniform/pytorch", at_most=1.25),
    Target("26 tables, pooled", "Speed, over nn.EmbeddingBag's",
           "pooled/pytorch", "pooled/rowbank", at_least=1.25),
    Target("26 tables, pooled", "Speed, over FBGEMM's on one thread",
           "pooled/fbgemm", "pooled/rowbank", at_least=1.25),
    Target("A step of 26 ids, from C++", "Time, over the echo's",
           "small/rowbank", "small/echo", at_most=2),
    Target("The sparse variable", "Time, over that of PyTorch's CSR",
           "sparse/rowbank/step_ms", "sparse/pytorch/step_ms", at_most=1.5),
    Target("Two copies", "Time, over that of one",
           "copies/rowbank-2", "copies/rowbank-1", at_most=1.5),
    Target("A table of ten times --memory", "Time, over PyTorch's in memory",
           "spill/rowbank", "spill/pytorch", at_most=4),
    Target("A table of ten times --memory", "Peak resident memory, over the budget",
           "spill/rowbank/server_peak_bytes", "spill/rowbank/memory_budget", at_most=1.15),
    Target("The same, with direct reads", "Time, over the step's in memory",
           "direct/rowbank", "tcp/rowbank"),
    Target("The same, with direct reads", "Peak resident memory, over the budget",
           "direct/rowbank/server_peak_bytes", "direct/rowbank/memory_budget", at_most=1.15),
    Target("Ten times the ids", "Time, over the reference step's",
           "tenfold/rowbank", "tcp/rowbank", at_most=12),
    Target("Restart with a full log", "Seconds until it serves",
           "restart/cached/restart_seconds", at_most=15),
    Target("Restart with a full log", "The same, with nothing in the page cache",
           "restart/uncached/restart_seconds"),
]
# fmt: on


def judge(workloads: dict[str, Any]) -> list[dict[str, Any]]:
    """The targets whose figures are all there. "met" is None for one without a bound."""

    def figure(path: str) -> float | None:
        workload, contender, name = [*path.split("/"), "mean_ms"][:3]
        value = workloads.get(workload, {}).get("contenders", {}).get(contender, {}).get(name)
        return None if value is None else float(value)

    judged = []
    for target in TARGETS:
        value, divisor = figure(target.of), figure(target.over) if target.over else 1
        if value is None or divisor is None:
            continue
        value /= divisor
        met = None
        if target.at_least is not None:
            met = value >= target.at_least
        elif target.at_most is not None:
            met = value <= target.at_most
        judged.append({**vars(target), "value": value, "met": met})
    return judged
