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
    Target("Reference step, Adagrad", "Speed, over PyTorch's in process",
           "reference/pytorch", "reference/rowbank", at_least=1.25),
    Target("Reference step, Adagrad", "The same, with malloc as installed",
           "reference/pytorch-untuned", "reference/rowbank"),
    Target("Reference step, Adagrad", "Speed, over that of TensorFlow's server",
           "tensorflow/tensorflow", "tensorflow/rowbank", at_least=2),
    Target("Reference step, row-wise", "Time, over the echo's",
           "rowwise/rowbank", "rowwise/echo", at_most=3),
    Target("Reference step, row-wise", "Time, over FBGEMM's in process",
           "rowwise/rowbank", "rowwise/fbgemm"),
    Target("Reference step, row-wise", "Speed, over Redis's",
           "stores/redis", "stores/rowbank"),
    Target("Reference step, row-wise", "Speed, over plain RocksDB's in process",
           "stores/rocksdb", "stores/rowbank"),
    Target("Uniform ids", "Time, over PyTorch's in process",
           "uniform/rowbank", "uniform/pytorch", at_most=1.5),
    Target("26 tables, pooled", "Speed, over nn.EmbeddingBag's",
           "pooled/pytorch", "pooled/rowbank", at_least=1.5),
    Target("A step of 26 ids, from C++", "Time, over the echo's",
           "small/rowbank", "small/echo", at_most=2),
    Target("Reference step, Adagrad", "99th percentile, over the median",
           "reference/rowbank/p99_ms", "reference/rowbank/median_ms", at_most=3),
    Target("Reference step, row-wise", "99th percentile, over the median",
           "rowwise/rowbank/p99_ms", "rowwise/rowbank/median_ms", at_most=3),
    Target("A table of ten times --memory", "Time, over the step's in memory",
           "spill/rowbank", "reference/rowbank", at_most=4),
    Target("A table of ten times --memory", "Peak resident memory, over the budget",
           "spill/rowbank/server_peak_bytes", "spill/rowbank/memory_budget", at_most=1.15),
    Target("The same, with direct reads", "Time, over the step's in memory",
           "direct/rowbank", "reference/rowbank"),
    Target("The same, with direct reads", "Peak resident memory, over the budget",
           "direct/rowbank/server_peak_bytes", "direct/rowbank/memory_budget", at_most=1.15),
    Target("Ten times the ids", "Time, over the reference step's",
           "tenfold/rowbank", "reference/rowbank", at_most=12),
    Target("Restart with a full log", "Seconds until it serves",
           "restart/cached/restart_seconds", at_most=10),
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
