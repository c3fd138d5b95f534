import json

import pytest

from harness import ROOT, Failure, chart, tables
from harness.report import Report
from harness.targets import TARGETS, judge
from harness.workloads import Catalog, Workload


def verdicts(**workloads):
    judged = judge({name: {"contenders": figures} for name, figures in workloads.items()})
    return {target["of"]: (target["value"], target["met"]) for target in judged}


def test_a_target_is_met_on_the_right_side_of_its_bound():
    ours = {"mean_ms": 40, "median_ms": 20, "p99_ms": 70}
    assert verdicts(
        tcp={"rowbank": ours, "tensorflow": {"mean_ms": 60}},
        pooled={"rowbank": {"mean_ms": 50}, "pytorch": {"mean_ms": 60}},
        tenfold={"rowbank": {"mean_ms": 480}},
        direct={"rowbank": {"mean_ms": 800}},
        restart={"cached": {"restart_seconds": 16}},
    ) == {
        "tcp/tensorflow": (1.5, True),
        "tcp/rowbank/p99_ms": (3.5, False),
        "pooled/pytorch": (1.2, False),
        "tenfold/rowbank": (12, True),
        "direct/rowbank": (20, None),
        "restart/cached/restart_seconds": (16, False),
    }


def test_a_target_without_its_figures_is_left_out():
    rowwise = {"rowbank": {"mean_ms": 1}, "fbgemm": {"unavailable": "it is absent"}}
    assert verdicts(rowwise=rowwise, spill={"rowbank": {"mean_ms": 1}}) == {}


def test_every_target_names_contenders_that_are_run():
    run = {
        (name, contender.name)
        for name, workload in Catalog().workloads().items()
        for heat in workload.heats
        for contender in getattr(heat, "contenders", [])
    }
    named = {tuple(p.split("/")[:2]) for t in TARGETS for p in (t.of, t.over) if p}
    assert named - run == {
        ("restart", "cached"),
        ("restart", "uncached"),
        ("sparse", "rowbank"),
        ("sparse", "pytorch"),
    }


def test_the_report_says_what_could_not_run_and_what_is_invalid():
    report = Report(False, ROOT)
    contenders = {
        "fbgemm": {"label": "FBGEMM", "unavailable": "it does not load"},
        "a": {"label": "A", "agrees": False},
        "b": {"label": "B", "agrees": True, "enough_checkpoints": False},
    }
    report.add("rowwise", Workload("Title", []), contenders, 1)
    text = tables.render(report)
    assert "Not measured: FBGEMM, because it does not load." in text
    assert "**Invalid:** rowwise, a: its rows do not agree" in text
    assert "**Invalid:** rowwise, b: a shard took fewer than two checkpoints" in text
    assert len(report.faults()) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "newer"),
        ({"quick": True}, "--quick"),
        ({"machine": {}}, "its machine"),
        ({"workloads": 7}, "not a report"),
    ],
)
def test_a_report_that_does_not_fit_is_not_merged(tmp_path, change, cause):
    report, path = Report(False, ROOT), tmp_path / "report.json"
    path.write_text(json.dumps(json.loads(report.to_json()) | change))
    with pytest.raises(Failure, match=cause):
        report.merge(path)


def test_a_report_without_peers_leaves_no_old_chart(tmp_path):
    (tmp_path / "chart.svg").touch()
    chart.draw(Report(False, ROOT), tmp_path / "chart.svg")
    assert list(tmp_path.iterdir()) == []
