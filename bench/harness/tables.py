"""A report as Markdown, which reads in a terminal too."""

from collections.abc import Callable
from typing import Any

from harness.contender import Figures
from harness.report import Report
from harness.targets import judge

Columns = dict[str, Callable[[Figures], str]]
_MACHINE = (
    "{cores} cores of {cpu}, {memory_gib} GiB, data on {file_system}; "
    "PyTorch {torch}, TensorFlow {tensorflow}."
)


def number(value: float | None) -> str:
    """To three digits, or more if it has them before the point."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 99.95 or value == 0 else f"{value:#.3g}"


def _plain(name: str) -> Callable[[Figures], str]:
    return lambda figures: number(figures[name])


def _size(name: str, unit: int = 1 << 20) -> Callable[[Figures], str]:
    return lambda figures: number(figures[name] / unit)


def _agreement(figures: Figures) -> str:
    if "agrees" not in figures:
        return ""
    difference = "not finite" if figures["difference"] is None else f"{figures['difference']:.0e}"
    return difference if figures["agrees"] else f"**{difference}: wrong**"


def _setting(figures: Figures) -> str:
    tried: dict[str, float] = figures["settings_tried_ms"]
    return min(tried, key=tried.__getitem__, default="")


_TIMES: Columns = {
    "Steps": lambda figures: f"{figures['steps']:,}",
    "Mean": _plain("mean_ms"),
    "Median": _plain("median_ms"),
    "99th": _plain("p99_ms"),
    "Lookup": _plain("lookup_ms"),
    "Settling": lambda figures: f"{figures['settle_ms']:.2f}",
    "Trainer's CPU": _plain("trainer_cpu_ms"),
    "Server's CPU": _plain("server_cpu_ms"),
}
_COSTS: Columns = {
    "MB written a step": _plain("written_mb"),
    "Trainer's peak, MiB": _size("trainer_peak_bytes"),
    "Server's peak, MiB": _size("server_peak_bytes"),
    "From PyTorch's rows": _agreement,
    "Best setting": _setting,
}
_SERVERS: Columns = {
    "Checkpoints": lambda figures: str(figures["checkpoints"]),
    "Cache hits": lambda figures: f"{figures['cache_hit_rate']:.1%}",
    "Disk, GiB": _size("disk_bytes", 1 << 30),
    "Calls a step": _plain("requests"),
    "KiB in": _size("bytes_to_servers", 1 << 10),
    "KiB out": _size("bytes_from_servers", 1 << 10),
}
_OPTIONS: Columns = {
    name: (_TIMES | _COSTS | _SERVERS)[name]
    for name in (
        *("Mean", "Median", "Lookup", "Trainer's CPU", "Server's CPU", "KiB in", "KiB out"),
        *("MB written a step", "Server's peak, MiB", "From PyTorch's rows"),
    )
}
_RESTARTS: Columns = {
    "Seconds": _plain("restart_seconds"),
    "Replayed, MiB": _size("log_bytes"),
    "A full log, MiB": _size("log_capacity"),
    "From PyTorch's rows": _agreement,
}


def _table(lines: list[list[str]], left: int = 2) -> str:
    """The first line is the heading. Columns after the first `left` are set to the right."""
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * (width - 1) + "-:"[i >= left] for i, width in enumerate(widths)]
    return "\n".join(
        "| "
        + " | ".join(f"{cell:{'<>'[i >= left]}{widths[i]}}" for i, cell in enumerate(line))
        + " |"
        for line in [lines[0], rule, *lines[1:]]
    )


def _figures(workloads: dict[str, Any], title: str, needs: str, columns: Columns) -> list[str]:
    """A section with the contenders that have the figure `needs`, if there are any."""
    lines = [
        [workload, figures["label"], *(cell(figures) for cell in columns.values())]
        for workload, results in workloads.items()
        for figures in results["contenders"].values()
        if needs in figures
    ]
    return [f"## {title}", _table([["Workload", "Contender", *columns], *lines])] if lines else []


def _target(target: dict[str, Any], quick: bool) -> list[str]:
    bounds = [f"{k.replace('_', ' ')} {target[k]}" for k in ("at_least", "at_most") if target[k]]
    verdict = "" if quick else {True: "met", False: "**missed**", None: ""}[target["met"]]
    return [target["work"], target["meaning"], number(target["value"]), "".join(bounds), verdict]


def render(report: Report) -> str:
    parts = [_MACHINE.format(**report.machine)]
    if report.machine["file_system"] in ("tmpfs", "ramfs"):
        parts.append("**The data was in memory, so no figure includes a disk.**")
    if report.quick:
        parts.append("This is a quick run, at a small scale. Its times mean nothing.")
    if targets := [_target(target, report.quick) for target in judge(report.workloads)]:
        parts += ["## Targets", _table([["Work", "Figure", "Measured", "Target", ""], *targets])]
    usual = {n: results for n, results in report.workloads.items() if not results["optional"]}
    optional = {n: results for n, results in report.workloads.items() if results["optional"]}
    parts += _figures(usual, "Milliseconds a step", "mean_ms", _TIMES)
    parts += _figures(usual, "Disk, memory and agreement", "mean_ms", _COSTS)
    parts += _figures(usual, "Rowbank's servers", "checkpoints", _SERVERS)
    parts += _figures(usual, "The sparse variable", "step_ms", {"ms a step": _plain("step_ms")})
    parts += _figures(usual, "The disk", "mb_a_second", {"MB/s": _plain("mb_a_second")})
    parts += _figures(usual, "Restart after kill -9", "restart_seconds", _RESTARTS)
    parts += _figures(optional, "Off by default", "mean_ms", _OPTIONS)
    parts += [
        f"Not measured: {figures['label']}, because {figures['unavailable']}."
        for results in report.workloads.values()
        for figures in results["contenders"].values()
        if "unavailable" in figures
    ]
    parts += [f"**Invalid:** {fault}." for fault in report.faults()]
    return "\n\n".join(parts) + "\n"
