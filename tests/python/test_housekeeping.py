"""Patterns, renames, and who is writing a table."""

import itertools
import os
import pickle
import threading

import numpy as np
import pytest

import rowbank
from support import unit_table, wait_until


@pytest.fixture
def space(watched, new_namespace):
    """A connection to a namespace of the test's own, on two servers."""
    with rowbank.connect(watched.address, namespace=new_namespace(watched.address)) as bank:
        yield bank


@pytest.fixture
def cli(watched, space):
    return lambda *words, **options: watched.cli(
        *words, f"--namespace={space.namespace}", **options
    )


@pytest.fixture
def runs(space):
    for name in "run1/users", "run1/items", "run10/users":
        unit_table(space, name).assign([1], [[1]])
    space.snapshot("run1/final")
    space.snapshot("best", tables="run1/users")
    space.snapshot("nightly")
    return space


def test_a_pattern_lists_and_drops_a_run_with_its_snapshots(runs):
    assert list(runs.tables("run1/*")) == ["run1/items", "run1/users"]
    assert list(runs.tables("run1?/*")) == ["run10/users"]
    expected = rowbank.Dropped(["run1/items", "run1/users"], ["run1/final", "best"])
    assert runs.drop_tables("run1/*", snapshots=True, dry_run=True) == expected
    assert len(runs.tables()) == len(runs.snapshots()) == 3
    assert runs.drop_tables("run1/*", snapshots=True) == expected
    assert (list(runs.tables()), list(runs.snapshots())) == (["run10/users"], ["nightly"])
    assert runs.drop_tables("*") == rowbank.Dropped(["run10/users"], [])
    assert list(runs.snapshots()) == ["nightly"]


def test_a_renamed_table_takes_its_snapshots_out_of_its_run(runs):
    runs.rename_table("run1/users", "serving")
    assert runs.drop_tables("run1/*", snapshots=True).snapshots == ["run1/final"]
    assert runs.drop_tables("serving", snapshots=True).snapshots == ["best"]


def test_a_frozen_table_keeps_a_pattern_from_dropping_anything(runs):
    runs.table("run1/users").alter(frozen=True)
    with pytest.raises(rowbank.FailedPreconditionError, match="'run1/users' is frozen"):
        runs.drop_tables("run1/*", snapshots=True)
    assert len(runs.tables()) == len(runs.snapshots()) == 3


def test_the_cli_asks_before_it_drops_by_pattern(runs, cli):
    assert "run10" not in cli("tables", "run1/*")
    assert "--yes" in cli("drop", "run1/*", status=2)
    assert "Would drop 2 tables and 2 snapshots" in cli(
        "drop", "run1/*", "--snapshots", "--dry-run"
    )
    assert "no table matching 'run2*'" in cli("drop", "run2*", "--yes", status=1)
    assert len(runs.tables()) == 3
    assert "Dropped 2 tables and 2 snapshots" in cli("drop", "run1/*", "--snapshots", "--yes")
    assert "Dropped 1 table and 1 snapshot" in cli("namespace", "drop", runs.namespace, "--yes")
    assert runs.namespace not in runs.namespaces()


@pytest.mark.parametrize("more", [[], ["--snapshots"]])
def test_a_name_that_looks_like_a_pattern_drops_only_its_table(runs, cli, more):
    unit_table(runs, "run*")
    cli("drop", "run*", "--yes", *more)
    assert list(runs.tables()) == ["run1/items", "run1/users", "run10/users"]
    assert len(runs.snapshots()) == 3


def test_a_renamed_table_trains_on_as_if_nothing_had_happened(own_server):
    ids, gradient = np.arange(50), np.random.default_rng(0).standard_normal((50, 3))
    with rowbank.connect(own_server.address) as bank:
        old = bank.create_table("old", 3, optimizer=rowbank.Adam())
        twin = bank.create_table("twin", 3, optimizer=rowbank.Adam(), seed=old.seed)
        bank.step({old: (ids, gradient), twin: (ids, gradient)})
        bank.snapshot("before")
        new = bank.rename_table("old", "new")
        assert new != old
        own_server.kill()
        own_server.start()
        bank.push({new: (ids, gradient), twin: (ids, gradient)})
        assert new.lookup(range(60)).tobytes() == twin.lookup(range(60)).tobytes()
        assert list(bank.tables()) == ["new", "twin"]
        assert list(bank.snapshot_tables("before")) == ["old", "twin"]
        bank.snapshot("after")
        assert (
            bank.table("new", snapshot="after").lookup(ids).tobytes() == twin.lookup(ids).tobytes()
        )

        bank.create_table("old", 3)
        for call in lambda: old.lookup([1]), lambda: old.push(ids, gradient):
            with pytest.raises(rowbank.NotFoundError, match="renamed to 'new'"):
                call()
        with pytest.raises(rowbank.NotFoundError):
            pickle.loads(pickle.dumps(old)).lookup([1])
        assert len(bank.table("old")) == 0


def test_a_rename_takes_no_name_that_is_in_use(runs, cli):
    assert "exists already" in cli("rename", "run1/users", "run1/items", status=1)
    assert "there is no table 'user'" in cli("rename", "user", "other", status=1)
    with pytest.raises(rowbank.InvalidArgumentError):
        runs.rename_table("run1/users", "")
    assert "Renamed" in cli("rename", "run1/users", "users")
    assert runs.table("users").lookup([1]).tolist() == [[1]]


@pytest.mark.parametrize("write", ["push", "step"])
def test_a_write_that_meets_a_rename_applies_whole_or_not_at_all(watched, space, write):
    ids, applied = np.arange(20_000), []

    def train(bank, table):
        with bank, pytest.raises(rowbank.NotFoundError, match="renamed"):  # noqa: PT012
            for _ in range(10_000):
                getattr(bank, write)({table: (ids, np.full((len(ids), 1), -1))})
                applied.append(1)

    unit_table(space, "0")
    for old, new in itertools.pairwise(map(str, range(12))):
        bank = rowbank.connect(watched.address, namespace=space.namespace)
        trainer = threading.Thread(target=train, args=(bank, bank.table(old)))
        trainer.start()
        before = len(applied)
        wait_until(lambda before=before: len(applied) > before)
        table = space.rename_table(old, new)
        trainer.join()
        assert np.unique(table.lookup(ids)).tolist() == [len(applied)]


def test_a_cursor_of_changes_outlasts_a_rename(space):
    table = unit_table(space, keep_changes_seconds=600)
    table.assign([1], [[1]])
    cursor = list(table.changes())[-1].cursor
    renamed = space.rename_table("t", "u")
    renamed.assign([2], [[2]])
    assert 2 in np.concatenate([batch.keys for batch in renamed.changes(cursor)])


def test_describe_and_the_page_show_who_is_writing(watched, space, cli):
    table, who = unit_table(space), f"process {os.getpid()}"
    assert "nobody now" in cli("describe", "t")
    with rowbank.connect(watched.address, namespace=space.namespace) as writer:
        writer.table("t").assign([1], [[1]])
        wait_until(lambda: table.describe().writers)
        assert [one.endswith(who) for one in space.tables()["t"].writers] == [True]
        assert who in cli("describe", "t")
        wait_until(lambda: who in watched.servers[1].request("/api/activity").text)
    del writer
    wait_until(lambda: not table.describe().writers)
