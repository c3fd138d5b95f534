"""The command line of bench/run."""

import argparse
import signal
import sys
import time
from pathlib import Path

import torch

import rowbank
from harness import ROOT, Failure, chart, tables
from harness.contender import Figures
from harness.heat import Heat, say
from harness.report import Report
from harness.workloads import Catalog, Workload


def parse_arguments() -> argparse.Namespace:
    known = Catalog().workloads()

    def workloads(text: str) -> list[str]:
        for name in (names := text.split(",")):
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return names

    def positive(text: str) -> int:
        if not text.isdecimal() or int(text) < 1:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above zero")
        return int(text)

    parser = argparse.ArgumentParser(
        "bench/run",
        description="Time Rowbank beside its peers, and write report.md, report.json and chart.svg."
        "\nThe exit status is 1 if a run is invalid, and 0 even if a target is missed.",
        epilog="workloads:\n" + "\n".join(f"  {n:12}{w.title}" for n, w in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--only", type=workloads, metavar="NAME,...", help="run only these workloads")
    add("--merge", action="store_true", help="add to the report in --out; by default what it lacks")
    add("--json", action="store_true", help="print the report as JSON")
    add("--quick", action="store_true", help="shrink everything, to check that it runs")
    add("--no-peers", action="store_true", help="run Rowbank alone, as for a profile")
    add("--rounds", type=positive, metavar="N", help="take this many rounds in each workload")
    add("--server-flag", action="append", default=[], metavar="FLAG", help="add a server's flag")
    build = ROOT / "build"
    add("--out", type=Path, default=build / "report", help="for the report (build/report)")
    add("--data", type=Path, default=build, help="for the data, during the run (build)")
    return parser.parse_args()


def measure(workload: Workload, arguments: argparse.Namespace, report: Report, name: str) -> None:
    say(workload.title)
    start = time.monotonic()
    figures: dict[str, Figures] = {}
    # Each heat is let go once it has run, and its arrays with it.
    while workload.heats:
        heat = workload.heats.pop(0)
        if not isinstance(heat, Heat):
            figures |= heat.run(arguments.data)
            continue
        heat.rounds = arguments.rounds or heat.rounds
        if arguments.no_peers:
            heat.contenders = [c for c in heat.contenders if c.name.startswith("rowbank")]
        if heat.contenders:
            figures |= heat.run(arguments.data)
    report.add(name, workload, figures, time.monotonic() - start)


def run(arguments: argparse.Namespace) -> bool:
    workloads = Catalog(arguments.quick, arguments.server_flag).workloads()
    arguments.data.mkdir(parents=True, exist_ok=True)
    report = Report(arguments.quick, arguments.data)
    arguments.out.mkdir(parents=True, exist_ok=True)
    saved = arguments.out / "report.json"
    if arguments.merge and saved.exists():
        report.merge(saved)
    wanted = arguments.only or workloads.keys() - report.workloads.keys()
    for name, workload in workloads.items():
        if name in wanted:
            measure(workload, arguments, report, name)
            report.workloads = {n: report.workloads[n] for n in workloads if n in report.workloads}
            saved.write_text(report.to_json())

    text = tables.render(report)
    (arguments.out / "report.md").write_text(text)
    chart.draw(report, arguments.out / "chart.svg")
    print(report.to_json() if arguments.json else text, end="")
    say(f"the report is in {arguments.out}")
    return not report.faults()


def main() -> int:
    arguments = parse_arguments()
    # The oracle's idle threads would spin beside the next contender.
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        return 0 if run(arguments) else 1
    except KeyboardInterrupt:
        print("bench/run: interrupted; --merge goes on from here", file=sys.stderr)
    except (Failure, OSError, rowbank.Error) as error:
        print(f"bench/run: {error}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
