"""Time, memory and disk at many times the usual number of shards, tables, snapshots, key bytes."""

import numpy as np
import pytest

import rowbank
from confined import Confined, bytes_under, folder_in_memory
from support import unit_table, wait_until

KEY_BYTES = 16_384

in_memory = pytest.fixture(folder_in_memory)


def long_keys(count):
    return [f"{i:0{KEY_BYTES}}" for i in range(count)]


def test_a_backup_opens_each_shard_once_however_many_there_are(in_memory):
    with (
        Confined([], in_memory / "data", "--memory=512MiB", "--shards=40") as server,
        rowbank.connect(server.address) as bank,
    ):
        tables = [unit_table(bank, f"t{i}") for i in range(30)]
        bank.push({table: (range(256), np.ones((256, 1))) for table in tables})
        bank.snapshot("s")
        before = server.count("io", "syscr")
        bank.backup(in_memory / "backup", snapshot="s")
        assert server.count("io", "syscr") - before < 5 * 30 * 40


def test_tables_take_little_memory_on_each_shard(in_memory):
    with (
        Confined([], in_memory / "data", "--memory=320MiB", "--shards=64") as server,
        rowbank.connect(server.address) as bank,
    ):
        for i in range(100):
            unit_table(bank, f"{i:0255}")
        before = server.count("status", "RssAnon")
        for i in range(100, 612):
            unit_table(bank, f"{i:0255}")
        # The row cache, which can evict it, holds about 400 bytes of this.
        assert (server.count("status", "RssAnon") - before) * 1024 / (512 * 64) < 1100


def test_a_late_snapshot_takes_no_more_space_than_an_early_one(in_memory):
    with (
        Confined([], in_memory / "data", "--memory=128MiB", "--shards=1") as server,
        rowbank.connect(server.address) as bank,
    ):
        table = unit_table(bank)
        sizes = [0]
        for i in range(1, 513):
            table.push(range(100), np.ones((100, 1)))
            bank.snapshot(f"s{i}")
            if i % 128 == 0:
                sizes.append(bytes_under(in_memory / "data", "shard-*/snapshots/*/*"))
        assert sizes[4] - sizes[3] < 2 * sizes[1]


@pytest.mark.parametrize(("read", "times"), [("scan", 1.3), ("changes", 4)])
def test_paging_through_long_keys_reads_each_a_few_times(tmp_path, read, times):
    count = 3000
    with (
        Confined([], tmp_path / "data", "--memory=128MiB", "--shards=1") as server,
        rowbank.connect(server.address) as bank,
    ):
        table = unit_table(bank, dim=32, keys="string", keep_changes_seconds=3600)
        table.assign(long_keys(count), np.ones((count, 32)))
        bank.snapshot("for its checkpoint")
        before = server.count("io", "rchar")
        list(getattr(table, read)())
        assert server.count("io", "rchar") - before < times * count * KEY_BYTES
        assert sorted(key for keys, _ in table.scan() for key in keys) == long_keys(count)


def test_a_sweep_of_long_keys_stays_within_the_budget(tmp_path):
    count = 8192
    with (
        Confined([], tmp_path / "data", "--memory=128MiB", "--shards=8", "--no-sync") as server,
        rowbank.connect(server.address) as bank,
    ):
        table = unit_table(bank, keys="string", expire_after_steps=1, keep_changes_seconds=3600)
        table.assign(long_keys(count), np.ones((count, 1)))
        table.push(["last"], [[1]], step=10)
        table.sweep()
        assert len(table) == 1
        assert server.count("status", "VmHWM") < 128 << 10


def test_long_keys_are_deleted_from_a_table_that_keeps_changes(tmp_path):
    keys = long_keys(5000)
    with rowbank.local(tmp_path, memory="128MiB", shards=1, sync=False) as bank:
        table = unit_table(bank, keys="string", keep_changes_seconds=3600)
        table.assign(keys, np.ones((len(keys), 1)))
        table.delete(keys)
        assert len(table) == 0


def test_deleted_rows_give_their_disk_space_back(tmp_path):
    keys = long_keys(2000)
    with rowbank.local(tmp_path, memory="128MiB", shards=2) as bank:
        table = unit_table(bank, keys="string")
        table.assign(keys, np.ones((len(keys), 1)))
        assert sum(len(keys) for keys, _ in table.scan()) == len(keys)  # A scan checkpoints.
        assert bytes_under(tmp_path, "shard-*/db/*.sst") > len(keys) * KEY_BYTES
        table.delete(keys)
        assert not list(table.scan())
        wait_until(lambda: bytes_under(tmp_path, "shard-*/db/*.sst") < 1 << 20, seconds=20)
