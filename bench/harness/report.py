"""The results of one run or of several, as JSON."""

import datetime
import importlib.metadata
import json
import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from harness import ROOT, Failure
from harness.contender import Figures
from harness.targets import judge
from harness.workloads import Workload

FORMAT = 1


class Report:
    def __init__(self, quick: bool, data: Path) -> None:
        self.quick = quick
        self.machine = _machine(data)
        self.workloads: dict[str, Any] = {}

    def merge(self, path: Path) -> None:
        """Takes in an earlier report, whose figures must be fit to set against this one's."""
        try:
            earlier = json.loads(path.read_text())
            if earlier["format"] > FORMAT:
                raise Failure(f"{path} has format {earlier['format']}, from a newer Rowbank")
            if (earlier["quick"], earlier["machine"]) != (self.quick, self.machine):
                raise Failure(f"{path} differs in its machine, file system or --quick")
            self.workloads |= earlier["workloads"]
        except (ValueError, KeyError, TypeError):
            raise Failure(f"{path} is not a report of bench/run") from None

    def add(
        self, name: str, workload: Workload, contenders: dict[str, Figures], seconds: float
    ) -> None:
        describe = ["git", "-C", str(ROOT), "describe", "--always", "--dirty"]
        try:
            commit = subprocess.run(describe, capture_output=True, text=True, check=False).stdout
        except FileNotFoundError:
            commit = ""
        self.workloads[name] = {
            "title": workload.title,
            "optional": workload.optional,
            "commit": commit.strip(),
            "date": datetime.date.today().isoformat(),
            "seconds": seconds,
            "contenders": contenders,
        }

    def faults(self) -> list[str]:
        """What makes a figure worthless. A missed target is not that."""
        checks = {
            "agrees": "its rows do not agree with PyTorch's",
            "enough_checkpoints": "a shard took fewer than two checkpoints",
        }
        return [
            f"{workload}, {name}: {fault}"
            for workload, results in self.workloads.items()
            for name, figures in results["contenders"].items()
            for check, fault in checks.items()
            if not figures.get(check, True)
        ]

    def to_json(self) -> str:
        whole = {
            "format": FORMAT,
            "quick": self.quick,
            "machine": self.machine,
            "targets": judge(self.workloads),
            "faults": self.faults(),
            "workloads": self.workloads,
        }
        return json.dumps(whole, indent=2) + "\n"


def _machine(data: Path) -> dict[str, Any]:
    find = ["findmnt", "--noheadings", "--output=FSTYPE", f"--target={data}"]
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "cpu": next(models, platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30),
        # Of those mounted at one place, the last is on top.
        "file_system": subprocess.check_output(find, text=True).split()[-1],
        "torch": importlib.metadata.version("torch"),
        "tensorflow": importlib.metadata.version("tensorflow"),
    }
