"""Admission and expiry."""

import collections
import json
import sys
import time

import numpy as np
import pytest

import rowbank
from rowbank._programs import path_of
from support import ROOT, Server, run, unit_table, wait_until


def column(table, ids):
    return table.lookup(ids)[:, 0].tolist()


def push_ones(table, ids, **options):
    table.push(ids, np.ones((len(ids), table.dim)), **options)


def scanned(table):
    return {key: row[0] for ids, rows in table.scan() for key, row in zip(ids, rows, strict=True)}


def test_a_row_is_stored_at_its_kth_push_and_only_pushes_wait(make_table):
    table = make_table(admit_after=3)
    for _ in range(2):
        push_ones(table, [1, 1, 1, 2])  # Duplicates count once.
        assert (column(table, [1, 2]), len(table)) == ([0, 0], 0)
    push_ones(table, [1, 1])
    table.assign([3], [[7]])
    table.scatter_add([4], [[8]])
    push_ones(table, [1, 3])
    assert scanned(table) == {1: -3, 3: 6, 4: 8}
    table.delete([1])
    push_ones(table, [1, 2])
    assert column(table, [1, 2]) == [0, -1]


def test_an_endless_stream_of_new_ids_neither_gets_in_nor_keeps_frequent_ids_out(make_table):
    table = make_table(admit_after=3, admit_window=4096)
    for step in range(60):  # Fifteen times the window.
        frequent = -1 - np.arange(100 * step, 100 * (step + 3))  # Each comes in three steps.
        push_ones(table, np.concatenate([np.arange(1000 * step, 1000 * (step + 1)), frequent]))
    stored = np.array(list(scanned(table)))
    assert stored.max() < 0
    assert len(stored) > 0.99 * 5800
    push_ones(table, np.arange(1000))
    push_ones(table, np.arange(1000))
    assert len(table) == len(stored)  # Their first push has long been forgotten.


class Model:
    """SGD with momentum, admission and expiry, in whole numbers."""

    def __init__(self, admit_after, term):
        self.admit_after, self.term = admit_after, term
        self.rows, self.counts, self.step = {}, collections.Counter(), 0

    def push(self, ids):
        self.step += 1
        self.rows = {i: row for i, row in self.rows.items() if self.step - row[2] <= self.term}
        for i in ids:
            if i not in self.rows:
                self.counts[i] += 1
                if self.counts[i] < self.admit_after:
                    continue
                del self.counts[i]
            value, momentum, _ = self.rows.get(i, (0, 0, 0))
            self.rows[i] = (value - momentum - 1, momentum + 1, self.step)

    def assign(self, i, value):
        self.rows[i] = (value, self.rows.get(i, (0, 0, 0))[1], self.step)

    def values(self):
        return {i: row[0] for i, row in self.rows.items()}


@pytest.mark.parametrize(
    ("admit_after", "sweeps", "dtype"),
    [(1, 0, "float32"), (1, 1, "float32"), (2, 0.3, "float32"), (3, 0.3, "float16")],
)
def test_results_follow_the_rules_whenever_the_sweep_runs(
    make_table, server, admit_after, sweeps, dtype
):
    random = np.random.default_rng(admit_after)
    optimizer = rowbank.SGD(lr=1, momentum=1)
    table = make_table(
        optimizer=optimizer, dtype=dtype, admit_after=admit_after, expire_after_steps=6
    )
    model = Model(admit_after, 6)
    with rowbank.connect(server) as connection:
        bystander = connection.table(table.name)  # Which knows nothing of the steps.
        for _ in range(120):
            ids = random.choice(16, random.integers(4), replace=False).tolist()  # Few shards.
            push_ones(table, ids)
            model.push(ids)
            if random.random() < 0.1:
                bystander.assign([row := int(random.integers(16))], [[3]])
                model.assign(row, 3)
            if random.random() < sweeps:
                table.sweep()
                assert len(table) == len(model.rows)
            assert column(bystander, range(16)) == [model.values().get(i, 0) for i in range(16)]
    assert scanned(table) == model.values()
    wait_until(lambda: len(table) == len(model.rows))


def test_expiry_that_another_client_turns_on_reaches_the_shards_that_get_no_ids(make_table, server):
    table = make_table()
    ids = np.arange(1, 41)
    push_ones(table, ids)
    for _ in range(5):
        push_ones(table, [0])
    table.assign(ids[20:], np.ones((20, 1)))  # At step 6, which most shards have not seen.
    with rowbank.connect(server) as operator:
        operator.table(table.name).alter(expire_after_steps=3)
    for _ in range(3):
        assert column(table, ids) == [0] * 20 + [1] * 20
        push_ones(table, [0])
    assert column(table, ids) == [0] * 20 + [1] * 20
    push_ones(table, [0])
    assert column(table, ids) == [0] * 40


def test_a_push_from_a_client_whose_step_is_behind_does_not_expire_at_once(make_table):
    table = make_table(expire_after_steps=3)
    push_ones(table, [1], step=100)
    push_ones(table, [2], step=1)
    assert column(table, [1, 2]) == [-1, -1]


@pytest.mark.parametrize(
    "relaxed", [{"expire_after_steps": 0}, {"expire_after_steps": 99}, {"frozen": True}]
)
def test_an_expired_row_does_not_come_back_when_expiry_is_relaxed(make_table, relaxed):
    table = make_table(expire_after_steps=1)
    push_ones(table, [1])
    push_ones(table, [2], step=3)
    assert table.alter(**relaxed).rows_stored == 1
    assert column(table, [1, 2]) == [0, -1]


def test_string_keys_come_and_go_with_their_rows(bank, make_table, tmp_path):
    table = make_table(keys="string", admit_after=2, expire_after_steps=2)
    for keys in (["a", "b", "once"], ["a", "b"], ["b"], [], []):
        push_ones(table, keys)
    assert scanned(table) == {"b": -2}
    push_ones(table, ["a", "b"])
    table.sweep()
    push_ones(table, ["a"])
    assert (scanned(table), len(table)) == ({"a": -1}, 1)
    bank.backup(tmp_path / "backup", tables=[table.name])
    bank.restore_backup(tmp_path / "backup")
    assert scanned(bank.table(table.name)) == {"a": -1}


def test_no_command_shows_an_expired_row(make_table, server, tmp_path):
    def cli(line):
        return run([path_of("rowbank"), *line.split(), f"--server={server}"], cwd=tmp_path).stdout

    table = make_table(expire_after_steps=1)
    push_ones(table, [1])
    for line, holds in (
        ("stats {} --json", lambda said: int(json.loads(said)["rows"]) == 1),
        ("nearest {} --vector=1 --json", lambda said: len(json.loads(said)["neighbors"]) == 1),
        ("export {} - --format csv", lambda said: "7777" not in said),
    ):
        table.assign([7777], [[1]])
        push_ones(table, [2], step=table.describe().step + 2)
        assert holds(cli(line.format(table.name)))


def test_rows_expire_by_time_though_they_are_read_unless_the_table_is_frozen(make_table):
    table, frozen = make_table(expire_after_seconds=1), make_table()
    frozen.assign([1], [[1]])
    frozen.alter(expire_after_seconds=1, frozen=True)
    start = time.monotonic()
    table.assign(np.arange(40), np.ones((40, 1)))
    wait_until(lambda: not table.lookup(np.arange(40)).any())
    assert time.monotonic() - start > 1
    wait_until(lambda: len(table) == 0)
    assert (frozen.sweep(), column(frozen, [1])) == (0, [1])
    frozen.alter(frozen=False)
    wait_until(lambda: scanned(frozen) == {})


def test_counts_outlast_a_crash_and_rows_outside_the_cache_expire_and_free_the_disk(tmp_path):
    def disk():
        try:
            return sum(file.stat().st_size for file in tmp_path.rglob("*.sst"))
        except FileNotFoundError:
            return disk()

    server = Server(tmp_path, memory="128MiB")
    try:
        with rowbank.connect(server.address) as bank:
            counted = unit_table(bank, "counted", admit_after=3)
            table = unit_table(bank, dim=1024, expire_after_steps=2)
            for _ in range(2):
                push_ones(counted, [1])
            ids = np.arange(16_000)  # 64 MB, which is more than the cache.
            table.assign(ids, np.ones((len(ids), 1024), np.float32))
            push_ones(table, ids[:100])
            assert disk() > 20e6
            push_ones(table, ids[:10], step=3)
            server.kill()
            server.start()
            push_ones(counted, [1, 2])
            assert scanned(counted) == {1: -1}
            wait_until(lambda: len(table) == 100)
            wait_until(lambda: disk() < 2e6)
            assert column(table, [0, 10, 100]) == [-1, 0, 0]
            assert sorted(scanned(table)) == list(range(100))
    finally:
        server.kill()


def test_a_drifting_stream_holds_its_rows_level():
    flags = ["--ids=600000", "--batch=2000", "--expire-after-steps=20", "--admit-window=50000"]
    command = [sys.executable, ROOT / "bench/drift.py", *flags, "--shards=2", "--compare", "--json"]
    runs = json.loads(run(command).stdout)
    # How near to its level it stays depends on the steps that pass between two sweeps.
    assert runs["with policies"][-1]["rows"] < runs["without"][-1]["rows"] / 4
    assert runs["without"][-1]["rows"] > 1.8 * runs["without"][4]["rows"]
