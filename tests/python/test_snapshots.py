"""Snapshots and backups from Python. tests/system has the kills and the kinds of damage."""

import getpass
import pickle
import socket
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest

import rowbank
from replicated import ReplicatedCluster
from support import unit_table


@pytest.fixture
def bank(tmp_path):
    """A cluster of the test's own, since a snapshot takes every table."""
    with rowbank.local(tmp_path / "data", memory="128MiB", shards=2) as own:
        yield own


def test_a_restore_returns_new_handles_and_an_old_one_works_again_only_once_reopened(bank):
    table = unit_table(bank)
    rates = {table: 1.0}
    start = datetime.now(timezone.utc).replace(microsecond=0)
    table.push_async([1, 2], [[-1], [-2]])
    info = bank.snapshot("epoch 3")
    assert (info.table_count, info.rows_stored, info.unfinished_writes) == (1, 2, 0)
    assert start <= info.created <= datetime.now(timezone.utc)
    assert bank.snapshots() == {"epoch 3": info}
    assert bank.snapshot_tables("epoch 3") == bank.tables()
    table.push([1], [[-10]])

    restored = bank.restore("epoch 3")
    assert restored["t"].lookup([1, 2]).tolist() == [[1], [2]]
    with pytest.raises(rowbank.NotFoundError, match="'t'.*restore"):
        table.push([1], [[-10]])
    table.reopen()
    assert table == restored["t"]
    bank.push({table: ([1], [[-1]])}, lr=rates)
    assert table.lookup([1]).tolist() == [[2]]
    assert table.describe().step == 2

    unit_table(bank, dim=2, reset=True)
    with pytest.raises(ValueError, match="dim=1, but .* has dim=2"):
        table.reopen()
    bank.delete_snapshot("epoch 3")
    assert [one.purpose for one in bank.snapshots().values()] == ["undo"]


def test_a_job_that_creates_its_tables_starts_again_on_forks(bank):
    def create(name, **options):
        dense = bank.create_table(name, 2, **options)
        return dense, bank.create_sparse(f"{name} sparse", np.eye(2), **options)

    seeds = [table.seed for table in create("a")]
    bank.snapshot("s")
    bank.restore("s", {"a": "b", "a sparse": "b sparse"})
    assert [table.seed for table in create("b")] == seeds
    with pytest.raises(rowbank.AlreadyExistsError, match=f"seed is {seeds[0]}, not 1"):
        create("b", seed=1)


def test_a_fork_trains_apart_and_a_diff_measures_from_the_initial_values(bank):
    table = bank.create_table("users", 3, optimizer=rowbank.SGD(lr=1), init=rowbank.Normal(std=1))
    table.push([1, 2], np.ones((2, 3)))
    before = table.lookup([1, 2, 3])
    bank.snapshot("s")
    fork = bank.restore("s", {"users": "fork"})["fork"]
    table.push([1, 3], [[0, 3, 4], [1, 2, 2]])
    table.delete([2])
    assert np.array_equal(fork.lookup([1, 2, 3]), before)

    diffs = bank.diff("s")
    assert diffs["fork"].change == "created"
    users = diffs["users"]
    assert (users.rows_added, users.rows_removed, users.rows_changed) == (1, 1, 1)
    assert users.moved_most == [(i, pytest.approx(d)) for i, d in [(1, 5), (3, 3), (2, 3**0.5)]]
    assert bank.diff("s", "s", tables="users", top=0)["users"].rows_changed == 0


def test_a_backup_loads_elsewhere_and_a_progress_callback_can_stop_it(bank, tmp_path):
    table = unit_table(bank)
    table.assign(range(10), np.arange(10.0)[:, None])
    folder = tmp_path / "bä\udcffckup"
    seen = []
    info = bank.backup(folder, progress=lambda *done: seen.append(done))
    assert (seen[0], seen[-1]) == ((0, 10), (10, 10))
    assert info == rowbank.describe_backup(folder)
    assert info.tables == bank.tables()

    def stop_at_the_end(done, total):
        if done == total:
            raise KeyboardInterrupt

    with rowbank.local(tmp_path / "other", memory="128MiB", shards=3) as other:
        with pytest.raises(KeyboardInterrupt):
            other.restore_backup(folder, progress=stop_at_the_end)
        assert other.tables() == {}
        assert other.restore_backup(folder)["t"].lookup(range(10))[:, 0].tolist() == [*range(10)]
        (folder / "table-0000.rows").unlink()
        with pytest.raises(rowbank.DataLossError, match=r"table-0000\.rows is missing"):
            other.restore_backup(folder)


def test_a_sparse_variable_is_compared_by_entry_and_comes_back_with_its_pattern(bank):
    # Row 1 is stored in several chunks.
    rows, columns = np.array([0] + [1] * 3000), np.array([7, *range(3000)])
    values = np.arange(1.0, 3002)
    w = bank.create_sparse("w", (rows, columns, values), shape=(3, 10**6), optimizer=rowbank.SGD())
    assert bank.snapshot("whole").rows_stored == 2
    w.scatter_add((np.array([1, 1]), np.array([0, 2999]), np.array([3.0, 4.0])))
    diff = bank.diff("whole")["w"]
    assert (diff.change, diff.rows_changed, diff.moved_most) == ("kept", 1, [(1, 5)])

    pruned = w.prune(keep=2)
    assert pruned.indices.tolist() == [2998, 2999]
    assert bank.diff("whole")["w"].change == "reshaped"
    bank.restore("whole")
    pruned.reopen()
    np.testing.assert_array_equal(pruned.to_coo(), (rows, columns, values))
    np.testing.assert_array_equal(pruned.indices, columns)
    assert len(pruned) == 2
    assert pruned.prune(keep=1).nnz == 1


def test_bad_arguments_are_named_and_change_nothing(bank):
    table = unit_table(bank)
    bank.snapshot("s")
    for call, error, words in [
        (lambda: bank.snapshot("s"), rowbank.AlreadyExistsError, "'s' exists"),
        (lambda: bank.snapshot(3), TypeError, "snapshot's name"),
        (lambda: bank.restore(""), ValueError, "empty"),
        (lambda: bank.restore("none"), KeyError, "no snapshot 'none'"),
        (lambda: bank.restore("s", []), ValueError, "must name a table"),
        (lambda: bank.restore("s", {"t": ""}), ValueError, "must name a table"),
        (lambda: bank.restore("s", table), TypeError, "table's name"),
        (lambda: bank.diff("s", top=1001), ValueError, "top"),
        (lambda: bank.backup("a\0b"), ValueError, "not a path"),
        (lambda: bank.backup(None), TypeError, "path"),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert len(table) == 0


def every_kind(bank):
    """Returns tables that have had a step, each with some ids or keys of its rows."""
    adam = {"optimizer": rowbank.Adam(lr=0.1)}
    tables = {
        bank.create_table("open", 3, **adam): [-(2**63), 5],
        bank.create_table("half", 3, rows=9, dtype="float16", padding_id=0, **adam): [0, 8],
        bank.create_table("keyed", 3, keys="string", **adam): ["a", "ü"],
        bank.create_sparse("sparse", np.eye(3), **adam): [0, 2],
    }
    for table, ids in tables.items():
        table.push(ids, np.ones((2, 3)))
    return tables


def test_a_snapshots_table_is_read_in_place_and_takes_no_write(bank, tmp_path):
    tables = every_kind(bank)
    before = {table: (table.lookup(ids).tolist(), len(table)) for table, ids in tables.items()}
    bank.snapshot("s")
    for table, ids in tables.items():
        table.push(ids, np.ones((2, 3)))
        old = bank.table(table.name, snapshot="s")
        assert old != table
        bank.drop_table(table.name)
        assert (old.lookup(ids).tolist(), len(old)) == before[table]
        assert pickle.loads(pickle.dumps(old)).lookup(ids).tolist() == before[table][0]
        assert (old.describe().step, old.snapshot) == (1, "s")
        for write in (old.push, old.assign):
            with pytest.raises(rowbank.FailedPreconditionError, match=f"'{old.name}'.*snapshot"):
                write(ids, np.ones((2, 3)))
        with pytest.raises(rowbank.FailedPreconditionError, match=f"'{old.name}'.*snapshot"):
            old.alter(lr=1)
    assert bank.tables() == {}

    old = bank.table("keyed", snapshot="s")
    assert sorted(key for keys, _ in old.scan() for key in keys) == ["a", "ü"]
    with pytest.raises(rowbank.NotFoundError, match="'s'.*'other'|'other'.*'s'"):
        bank.table("other", snapshot="s")
    bank.delete_snapshot("s")
    with pytest.raises(rowbank.NotFoundError, match="snapshot"):
        old.lookup(["a"])


def test_a_snapshot_of_some_tables_holds_and_keeps_on_disk_only_those(bank, tmp_path):
    tables = every_kind(bank)
    unit_table(bank, "large", 256).assign(range(20_000), np.ones((20_000, 256)))
    before = {table.name: table.lookup(ids).tolist() for table, ids in tables.items()}
    info = bank.snapshot("s", tables=before)
    assert (info.table_count, info.partial, info.purpose) == (4, True, "manual")
    assert (info.user, info.host) == (getpass.getuser(), socket.gethostname())
    assert sum(file.stat().st_size for file in tmp_path.glob("data/*/snapshots/*/*.sst")) < 100_000
    with pytest.raises(rowbank.NotFoundError, match="'missing'"):
        bank.snapshot("other", tables=["open", "missing"])
    with pytest.raises(rowbank.NotFoundError, match="'large'"):
        bank.restore("s", "large")

    bank.backup(tmp_path / "backup", snapshot="s")
    bank.close()
    with rowbank.local(tmp_path / "data", memory="128MiB") as again:
        for restored in (again.restore("s"), again.restore_backup(tmp_path / "backup")):
            assert set(restored) == set(before)
        for table, ids in tables.items():
            assert restored[table.name].lookup(ids).tolist() == before[table.name]
        assert len(again.table("large")) == 20_000


def test_what_a_restore_replaces_is_kept_for_a_day_and_can_be_restored(bank, tmp_path):
    table, _ = unit_table(bank), unit_table(bank, "bystander")
    bank.backup(tmp_path / "backup", tables="t")
    table.push([1], [[-7]])
    bank.restore_backup(tmp_path / "backup", {"t": "fork"})
    assert bank.snapshots() == {}
    assert bank.restore_backup(tmp_path / "backup")["t"].lookup([1]).tolist() == [[0]]
    (undo,) = bank.snapshots().values()
    assert (undo.purpose, undo.expires - undo.created) == ("undo", timedelta(days=1))
    assert bank.prune_snapshots(tmp_path, older_than=0) == []
    assert {name: one.lookup([1]).item() for name, one in bank.restore(undo.name).items()} == {
        "t": 7
    }


def test_a_snapshot_of_some_tables_outlasts_the_primaries_that_took_it(tmp_path):
    with (
        ReplicatedCluster(tmp_path) as cluster,
        rowbank.connect(cluster.servers[0].address) as bank,
    ):
        table, ids = unit_table(bank), np.arange(100)
        unit_table(bank, "large", 256).assign(range(5000), np.ones((5000, 256)))
        table.push(ids, -ids[:, None])
        bank.snapshot("s", tables="t")
        table.push(ids, -ids[:, None])
        old = bank.table("t", snapshot="s")
        cluster.primary_of(0).lose_disk()
        assert old.lookup(ids)[:, 0].tolist() == ids.tolist()
        assert list(bank.snapshot_tables("s")) == ["t"]
        assert bank.restore("s")["t"].lookup(ids)[:, 0].tolist() == ids.tolist()
