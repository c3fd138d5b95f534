"""Snapshots and backups from Python. tests/system has the kills and the kinds of damage."""

from datetime import datetime, timezone

import numpy as np
import pytest

import rowbank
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
    assert bank.snapshots() == {}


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
