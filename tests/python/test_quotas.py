"""Past a quota growth is refused, and all else goes on."""

import contextlib

import numpy as np
import pytest

import rowbank
from replicated import ReplicatedCluster
from support import unit_table, wait_until

DIM = 60
ROOM = 2000


@pytest.fixture
def team(watched, new_namespace):
    with rowbank.connect(watched.address, namespace=new_namespace(watched.address)) as bank:
        yield bank


def ones(ids):
    return ids, np.ones((len(ids), DIM), np.float32)


def is_refused(table, ids):
    with contextlib.suppress(rowbank.ResourceExhaustedError):
        table.assign(*ones(ids))
        return False
    return True


def full_table(bank, **options):
    """Its namespace has room for just its ROOM rows."""
    table = unit_table(bank, dim=DIM, **options)
    table.assign(*ones(range(ROOM)))
    assert bank.set_quota(bytes=table.stats().bytes).bytes == table.stats().bytes
    return table


def test_a_full_namespace_is_read_and_updated_but_gets_no_new_row(team, watched, new_namespace):
    table = full_table(team)
    for write in table.push, table.assign, table.scatter_add:
        with pytest.raises(
            rowbank.ResourceExhaustedError, match="quota of stored bytes.*left out 1 new row"
        ):
            write(*ones([ROOM]))
    with pytest.raises(rowbank.ResourceExhaustedError, match=team.namespace) as caught:
        table.push(*ones([0, 1, -5]))
    assert caught.value.outcome is rowbank.WriteOutcome.INCOMPLETE
    table.push(*ones([1]))
    team.flush()
    assert table.lookup([0, 1, 2, -5, ROOM])[:, 0].tolist() == [0, -1, 1, 0, 0]
    assert len(table) == ROOM

    with rowbank.connect(watched.address, namespace=new_namespace(watched.address)) as other:
        assert not is_refused(unit_table(other, dim=DIM), range(2 * ROOM))
    table.delete(range(100))
    wait_until(lambda: not is_refused(table, [ROOM]))
    team.drop_table("t")
    assert not is_refused(unit_table(team, dim=DIM), range(ROOM // 2))


def test_steps_of_a_pipeline_lose_no_update_of_a_stored_row(team):
    table, refusals = full_table(team), 0
    for step in range(6):
        team.look_ahead({table: range(step, ROOM, 7)})
        try:
            team.step({table: ones([*range(ROOM), ROOM + step])})
        except rowbank.ResourceExhaustedError:
            refusals += 1
        try:
            team.flush()
        except rowbank.ResourceExhaustedError:
            refusals += 1
    assert refusals == 6
    assert np.unique(table.lookup(range(ROOM))).tolist() == [-5]


def test_one_large_write_does_not_go_far_past_the_quota(team):
    table = full_table(team)
    table.delete(range(ROOM))
    wait_until(lambda: not is_refused(table, [0]))
    assert is_refused(table, range(50 * ROOM))
    assert ROOM <= len(table) < 1.25 * ROOM


def test_tables_of_the_same_ids_are_not_refused_below_the_quota(team):
    tables = [unit_table(team, f"t{i}", dim=DIM) for i in range(40)]
    tables[0].assign(*ones(range(50)))
    team.set_quota(bytes=tables[0].stats().bytes * len(tables) + 1)
    assert not any(is_refused(table, range(50)) for table in tables)


def test_nothing_else_that_makes_rows_gets_past_it(team, tmp_path):
    table = full_table(team, rows=ROOM)
    team.snapshot("s")
    team.backup(tmp_path / "backup")
    table.export(tmp_path / "t.npy")
    for grow in (
        lambda: team.restore("s", {"t": "copy"}),
        lambda: team.restore_backup(tmp_path / "backup", {"t": "copy"}),
        lambda: team.import_table("copy", tmp_path / "t.npy"),
        lambda: team.create_sparse("copy", np.eye(100)),
    ):
        with pytest.raises(rowbank.ResourceExhaustedError, match="quota"):
            grow()
        assert list(team.tables()) == ["t"]


def test_a_full_namespace_can_still_load_its_checkpoint(team):
    table = full_table(team)
    team.snapshot("s")
    team.set_quota(bytes=table.stats().bytes, tables=1, snapshots=1)
    for _ in range(3):
        table.push(*ones(range(ROOM)))
        table = team.restore("s")["t"]
        assert np.unique(table.lookup(range(ROOM))).tolist() == [1]
    assert len(team.snapshots()) == 2


def test_tables_and_snapshots_are_counted(team, tmp_path):
    team.set_quota(tables=1, snapshots=1)
    unit_table(team).assign([1], [[1]])
    team.snapshot("s")
    with pytest.raises(rowbank.ResourceExhaustedError, match="quota of tables, which is 1"):
        unit_table(team, "u")
    with pytest.raises(rowbank.ResourceExhaustedError, match="quota of snapshots, which is 1"):
        team.snapshot("more")
    team.snapshot("s", replace=True)
    team.backup(tmp_path / "backup")
    unit_table(team, reset=True)
    team.rename_table("t", "u")
    assert team.describe_namespace() == rowbank.NamespaceInfo(
        team.namespace, 0, 1, 1, rowbank.Quota(None, 1, 1)
    )


def test_the_cli_changes_only_the_limits_that_it_is_given(team, watched):
    name = team.namespace
    unit_table(team).assign([1], [[1]])
    assert "1 of 5" in watched.cli("namespace", "quota", name, "--bytes=2MiB", "--tables=5")
    quota = watched.json("namespace", "quota", name, "--snapshots=0", "--tables=none")["quota"]
    assert quota == {"bytes": 2 << 20, "tables": None, "snapshots": 0}
    assert watched.json("namespace", "describe", name) in watched.json("namespace", "list")
    metric = watched.metrics()
    assert metric("rowbank_quota_bytes", namespace=name) == 2 * (2 << 20)  # From two servers.
    assert metric("rowbank_table_bytes", namespace=name) == team.describe_namespace().bytes > 0
    assert "--tables" in watched.cli("namespace", "quota", name, "--tables=-1", status=2)
    assert "cannot be a namespace" in watched.cli("namespace", "describe", "a/b", status=2)


def test_a_quota_outlasts_a_failover_and_a_restart(tmp_path):
    with (
        ReplicatedCluster(tmp_path) as cluster,
        rowbank.connect(cluster.servers[0].address, namespace="ads") as bank,
    ):
        table = full_table(bank)
        lost = cluster.primary_of(0)
        lost.kill()
        table.push(*ones(range(ROOM)))
        assert bank.describe_namespace().quota.bytes == table.stats().bytes
        new_ids = iter(range(ROOM, 2 * ROOM))
        wait_until(lambda: is_refused(table, [next(new_ids)]))
        lost.start()
        for server in cluster.servers:
            server.kill()
        for server in cluster.servers:
            server.launch()
        assert np.unique(table.lookup(range(ROOM))).tolist() == [0]
        wait_until(lambda: is_refused(table, [next(new_ids)]))
        assert len(table) < ROOM + 100
