"""The stream of changes, through Python, plain gRPC and the example."""

import contextlib
import re
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import rowbank
from harness.cluster import Cluster
from rowbank._programs import path_of
from support import ROOT, run, unit_table, wait_until

KEPT = {"keep_changes_seconds": 3600}


def read(table, since=None):
    """The rows, the deleted ids or keys, and the next cursor. No row may come twice."""
    rows, deleted = {}, []
    for batch in table.changes(since):
        keys = batch.keys.tolist()
        assert rows.keys().isdisjoint(keys)
        rows.update(zip(keys, batch.values.tolist(), strict=True))
        deleted += batch.deleted_keys.tolist()
    return rows, sorted(deleted), batch.cursor


def stored(table):
    return {
        key: row.tobytes()
        for keys, rows in table.scan()
        for key, row in zip(keys.tolist(), rows, strict=True)
    }


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), 3)
    cluster.start(["--shards=6", "--memory=256MiB"])
    yield cluster
    cluster.kill()


def test_every_kind_of_write_comes_once_with_the_rows_last_value(make_table):
    table = make_table(**KEPT, padding_id=0)
    table.assign([-(2**63), 1, 2, 3, 4, 5, 2**63 - 1], np.ones((7, 1)))
    rows, deleted, cursor = read(table)
    assert (sorted(rows), deleted) == ([-(2**63), 1, 2, 3, 4, 5, 2**63 - 1], [])
    assert re.fullmatch(r"[a-z][\w-]+", cursor, re.ASCII)

    for _ in range(30):
        table.push([0, 1], [[1], [1]])
        read(table, cursor)
    table.scatter_add([2], [[2]])
    table.scatter_sub([6], [[2]])
    table.delete([3, 4, 99])
    table.assign([4], [[7]])
    table.lookup([5, 8])
    rows, deleted, cursor = read(table, cursor)
    assert (rows, deleted) == ({1: [-29], 2: [3], 4: [7], 6: [-2]}, [3])
    assert read(table, cursor) == ({}, [], cursor)


def test_a_push_to_several_tables_is_listed_for_each_that_keeps_changes(bank, make_table):
    first, plain, last = make_table(**KEPT), make_table(), make_table(**KEPT, admit_after=2)
    cursors = [read(first)[2], read(last)[2]]
    bank.push([(first, ([1], [[1]])), (plain, ([2], [[2]])), (last, ([1, 3], [[3], [3]]))])
    last.push([3], [[4]])
    assert read(first, cursors[0])[0] == {1: [-1]}
    assert read(last, cursors[1])[0] == {3: [-4]}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_rows_of_16_bits_come_as_lookups_give_them(make_table, dtype):
    table = make_table(3, **KEPT, dtype=dtype)
    table.assign([1], [[0.1, 0.2, 0.3]])
    rows, _, cursor = read(table)
    table.push([2], [[0.4, 0.5, 0.6]])
    assert [rows[1], read(table, cursor)[0][2]] == table.lookup([1, 2]).tolist()


def test_changed_and_deleted_rows_carry_their_keys(make_table):
    table = make_table(**KEPT, keys="string")
    # The long ones fill several pages of each shard.
    old, new = ([f"{n}{letter * 16_000}" for n in range(200)] for letter in "ab")
    table.assign(["", "König", "back", *old], np.ones((203, 1)))
    rows, _, cursor = read(table)
    assert rows.keys() == {"", "König", "back", *old}
    table.push(["König", "brief", "back", *new], np.ones((203, 1)))
    table.delete(["", "brief", "back", *old])
    table.assign(["back"], [[5]])
    rows, deleted, _ = read(table, cursor)
    assert rows == {"König": [0], "back": [5]} | {key: [-1] for key in new}
    assert deleted == sorted(["", "brief", *old])


def test_a_reader_that_stops_after_every_batch_gets_each_row_once(make_table):
    table = make_table(4096, **KEPT)
    cursor = None
    for value in (1, 2):  # The whole table, and then a change of all of it.
        table.assign(np.arange(400), np.full((400, 4096), value))
        batches = []
        while len((batch := next(table.changes(cursor))).ids) > 0:
            batches.append(batch)
            cursor = batch.cursor
            if len(batches) == 2 and value == 2:  # One write's rows have one cursor between them.
                batches += table.changes(cursor)
                cursor = batches[-1].cursor
        ids = np.concatenate([batch.ids for batch in batches])
        assert len(batches) > 2
        assert all((batch.values == value).all() for batch in batches)
        assert set(ids) == set(range(400))
        assert value == 2 or len(ids) == 400


def test_the_first_cursor_tells_of_deletes_in_shards_that_it_has_not_reached(own_server):
    own_server.kill()
    own_server.directory /= "wide"
    own_server.shards = 12
    own_server.start()
    with rowbank.connect(own_server.address) as bank:
        table = unit_table(bank, **KEPT)
        table.assign(np.arange(100), np.ones((100, 1)))
        first, *_, last = table.changes()
        table.delete(last.ids)  # The follower has them, and has died before keeping the cursor.
        assert read(table, first.cursor)[1] == sorted(last.ids)


def test_a_bad_cursor_says_what_is_wrong_with_it(make_table, cluster):
    table = make_table(**KEPT)
    cursor = read(table)[2]
    for place in range(len(cursor) - 1):
        mangled = cursor[:place] + ("A" if cursor[place] != "A" else "B") + cursor[place + 1 :]
        for text in (mangled, cursor[: place + 1]):
            with pytest.raises(rowbank.InvalidArgumentError, match="mangled"):
                table.changes(text)
    for text in ("\x1b[2J\udc80", cursor * 10_000):
        with pytest.raises(rowbank.InvalidArgumentError, match=r"mangled[ -~]{,400}$"):
            table.changes(text)
    with pytest.raises(rowbank.InvalidArgumentError, match="empty"):
        table.changes("")
    with pytest.raises(TypeError, match="not bytes"):
        table.changes(cursor.encode())
    with pytest.raises(rowbank.InvalidArgumentError, match="another table"):
        make_table(**KEPT).changes(cursor)
    with (
        rowbank.connect(cluster.addresses[0]) as other,
        pytest.raises(rowbank.InvalidArgumentError, match="another cluster"),
    ):
        unit_table(other, table.name, **KEPT).changes(cursor)


def test_a_table_without_a_stream_says_why(make_table):
    with pytest.raises(rowbank.FailedPreconditionError, match="keep_changes_seconds"):
        read(make_table())
    table = make_table(2, rows=2, **KEPT)
    table.assign([0, 1], [[1, 2], [3, 4]])
    cursor = read(table)[2]
    pruned = table.prune(keep=0.5)
    with pytest.raises(rowbank.StaleCursorError, match="a prune"):
        pruned.changes(cursor)
    with pytest.raises(rowbank.InvalidArgumentError, match="sparse variable"):
        pruned.changes()


def test_a_cursor_goes_stale_with_age_and_with_a_pause_in_the_keeping(make_table):
    table = make_table(keep_changes_seconds=1)
    cursor = read(table)[2]
    start = time.monotonic()
    table.push([1], [[1]])
    with pytest.raises(rowbank.StaleCursorError, match=r"too old.* 1s"):
        wait_until(lambda: not read(table, cursor))
    assert time.monotonic() - start >= 1

    cursor = read(table)[2]
    table.alter(keep_changes_seconds=0)
    table.push([2], [[1]])
    table.alter(**KEPT)
    with pytest.raises(rowbank.StaleCursorError, match="kept no changes"):
        read(table, cursor)
    assert read(table)[0] == {1: [-1], 2: [-1]}


def test_restores_make_cursors_stale_and_neither_they_nor_backups_carry_changes(
    own_server, tmp_path
):
    with rowbank.connect(own_server.address) as bank:
        plain, table = unit_table(bank, "plain"), unit_table(bank, **KEPT)
        for one in (plain, table):
            one.push(np.arange(5000), np.ones((5000, 1)))
        bank.snapshot("s")
        sizes = [bank.backup(tmp_path / n, snapshot="s", tables=[n]).bytes for n in ("plain", "t")]
        assert sizes[0] == sizes[1]
        for replace in (
            lambda: bank.restore("s"),
            lambda: bank.restore_backup(tmp_path / "t"),
            lambda: unit_table(bank, **KEPT, reset=True).push(np.arange(5000), np.ones((5000, 1))),
        ):
            table.push([1], [[1]])
            cursor = read(table)[2]
            replace()
            table = bank.table("t")
            with pytest.raises(rowbank.StaleCursorError, match="restore, a reset"):
                table.changes(cursor)
            rows, _, cursor = read(table)
            assert rows == {n: [-1] for n in range(5000)}
            table.push([2], [[1]])
            assert read(table, cursor)[0] == {2: [-2]}
    run([path_of("rowbank"), "verify", f"--server={own_server.address}"])
    own_server.kill()
    run([path_of("rowbank"), "verify", own_server.directory])


def test_plain_grpc_follows_through_any_server(cluster):
    with (
        grpc.insecure_channel(cluster.addresses[2], [("grpc.enable_http_proxy", 0)]) as channel,
        rowbank.connect(cluster.addresses[0]) as bank,
    ):
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        method = pool.FindServiceByName("rowbank.v1.Changes").methods_by_name["ReadChanges"]
        request, reply = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )
        stub = channel.unary_stream(
            "/rowbank.v1.Changes/ReadChanges", request.SerializeToString, reply.FromString
        )

        def call(**fields):
            return list(stub(request(table="words", **fields), timeout=60))

        table = unit_table(bank, "words", 2, **KEPT, keys="string")
        table.assign(["a", "b"], [[1, 2], [3, 4]])
        replies = call()
        keys = [key for one in replies for key in one.keys]
        values = np.reshape([value for one in replies for value in one.values], (-1, 2))
        rows = dict(zip(keys, values.tolist(), strict=True))
        assert rows == {b"a": [1, 2], b"b": [3, 4]}

        table.delete(["a"])
        table.push(["b"], [[1, 1]])
        cursor = replies[-1].cursor
        replies = call(since=cursor, as_bytes=True)
        assert [key for one in replies for key in one.deleted_keys] == [b"a"]
        assert sum(len(one.deleted_bytes) for one in replies) == 8
        assert b"".join(one.values_bytes for one in replies) == np.float32([2, 3]).tobytes()
        assert read(table, replies[-1].cursor)[:2] == ({}, [])

        unit_table(bank, "words", **KEPT, reset=True)
        for since, code in ((cursor, "OUT_OF_RANGE"), ("x", "INVALID_ARGUMENT")):
            with pytest.raises(grpc.RpcError) as error:
                call(since=since)
            assert error.value.code().name == code


@pytest.mark.parametrize("keys", ["integer", "string"])
def test_a_follower_that_is_killed_and_resumed_during_training_ends_equal_to_the_table(
    cluster, tmp_path, keys
):
    file = tmp_path / "copy.db"
    follow = [sys.executable, ROOT / "examples/follower.py", keys, file, "--every=0.01"]
    follow.append(f"--server={cluster.addresses[1]}")
    random = np.random.default_rng(1)
    stop = threading.Event()

    def query(sql):
        with contextlib.closing(sqlite3.connect(file, timeout=60)) as copy:
            try:
                return copy.execute(sql).fetchall()
            except sqlite3.OperationalError:  # It has no tables yet.
                return []

    def await_progress():
        cursors = set()
        wait_until(lambda: cursors.update(query("SELECT cursor FROM progress")) or len(cursors) > 3)

    def named(ids):
        return [f"word {n}" for n in ids] if keys == "string" else ids

    def train(table):
        """The vocabulary drifts, so that rows expire."""
        step = 0
        while not stop.wait(0.005):
            step += 1
            ids = 20 * step + random.zipf(1.2, 300) % 2000
            table.push(named(np.append(ids, 0)), random.standard_normal((301, 8)))
            if step % 3 == 0:
                table.delete(named(ids[:20]))

    with rowbank.connect(cluster.addresses[0]) as bank, ThreadPoolExecutor(1) as pool:
        table = bank.create_table(keys, 8, **KEPT, keys=keys, expire_after_steps=20)
        table.assign(named(np.arange(1, 3000) + 10**9), np.ones((2999, 8)))
        training = pool.submit(train, table)
        try:
            for server_to_kill in (None, 1, 0):
                with subprocess.Popen(follow) as follower:
                    try:
                        await_progress()
                        if server_to_kill is not None:
                            cluster.restart(server_to_kill)
                            await_progress()
                        assert follower.poll() is None
                    finally:
                        follower.kill()
            wait_until(lambda: training.done() or table.describe().step > 40)
        finally:
            stop.set()
        training.result()
        expected = stored(table)
        assert len(expected) > 100
        assert named([10**9 + 1])[0] not in expected
        wait_until(lambda: len(read(table)[0]) == len(expected))  # The sweep has come.
        run([*follow, "--once"])
        assert dict(query("SELECT key, value FROM rows")) == expected

        table = bank.create_table(keys, 8, **KEPT, keys=keys, reset=True)
        table.assign(named([7]), np.ones((1, 8)))
        assert "Begin again" in run([*follow, "--once"]).stderr
        assert dict(query("SELECT key, value FROM rows")) == stored(table)
