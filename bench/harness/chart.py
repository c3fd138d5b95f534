"""A report's chart: a panel for each workload in which Rowbank has peers."""

from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.contender import Figures
from harness.report import Report
from harness.tables import number

_OURS, _PEER, _FLOOR, _INK = "#1f6fb2", "#8c96a0", "#cfd5db", "#24292f"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.color": _INK,
    "svg.fonttype": "none",
    "svg.hashsalt": "rowbank",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
}


def draw(report: Report, path: Path) -> None:
    """Writes nothing if there is no such workload. The name's ending gives the format."""
    panels = {}
    for results in report.workloads.values():
        timed = {name: f for name, f in results["contenders"].items() if "mean_ms" in f}
        if "rowbank" in timed and len(timed) > 1 and not results["optional"]:
            panels[results["title"]] = timed
    if not panels:
        path.unlink(missing_ok=True)
        return
    bars = [len(timed) for timed in panels.values()]
    with matplotlib.rc_context(_STYLE):
        size = (8, 0.7 + 0.24 * sum(bars) + 0.36 * len(bars))
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(len(bars), squeeze=False, height_ratios=bars)
        for axes, (title, timed) in zip(grid.flat, panels.items(), strict=True):
            _panel(axes, title, timed)
        figure.suptitle(
            "Mean milliseconds a step: shorter is better, and each panel has its own scale"
            + "\n(a quick run, whose times mean nothing)" * report.quick,
            fontsize=10,
        )
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def _panel(axes: Axes, title: str, timed: dict[str, Figures]) -> None:
    means = [figures["mean_ms"] for figures in timed.values()]
    colors = [
        _OURS if name.startswith("rowbank") else _PEER if "agrees" in figures else _FLOOR
        for name, figures in timed.items()
    ]
    bars = axes.barh([figures["label"] for figures in timed.values()], means, 0.75, color=colors)
    axes.bar_label(bars, [number(mean) for mean in means], padding=4)
    axes.set_title(title, loc="left", fontsize=9, fontweight="bold", pad=3)
    axes.set(xlim=(0, 1.1 * max(means)), ylim=(len(means) - 0.5, -0.5), xticks=[])
    axes.tick_params(length=0, labelcolor=_INK)
    axes.set_frame_on(False)
