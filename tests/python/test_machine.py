"""A server on a small disk, under limits, and with its directory taken away."""

import contextlib
import os
import shutil
import stat

import numpy as np
import pytest

import rowbank
from confined import Confined, bytes_under, folder_in_memory, kept_full, private_tmpfs
from support import unit_table, wait_until

in_memory = pytest.fixture(folder_in_memory)


def takes_a_push(table):
    try:
        table.bank.flush()
        table.assign([0], np.ones((1, table.dim)))
    except rowbank.ResourceExhaustedError:
        return False
    return True


def test_the_default_logs_leave_room_on_a_small_disk(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    with (
        private_tmpfs(data, "64m") as (enter, disk),
        Confined(enter, data, "--memory=512MiB", "--shards=4") as server,
        rowbank.connect(server.address) as bank,
    ):
        table = unit_table(bank, dim=64)
        wait_until(lambda: takes_a_push(table))
        for _ in range(200):  # 120 MB of records, for a table of 0.6 MB.
            table.push(np.arange(1, 2001), np.ones((2000, 64)))
        assert (table.lookup([1, 2000]) == -200).all()
        wait_until(lambda: bytes_under(disk, "shard-*/redo") <= 20 << 20)


def test_a_server_outlasts_a_disk_that_is_kept_full_and_starts_on_it(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    flags = "--memory=128MiB", "--shards=2"
    with private_tmpfs(data, "32m") as (enter, disk), contextlib.ExitStack() as filling:
        with Confined(enter, data, *flags) as server, rowbank.connect(server.address) as bank:
            table = unit_table(bank)
            table.push(range(1, 101), np.ones((100, 1)))
            filling.enter_context(kept_full(disk))
            wait_until(lambda: "the disk is full" in server.log())
            assert (table.lookup(range(1, 101)) == -1).all()
        (disk / "reserve").unlink(missing_ok=True)
        wait_until(lambda: shutil.disk_usage(disk).free == 0)

        with Confined(enter, data, *flags) as server:
            assert server.address, server.log()
            with rowbank.connect(server.address) as bank:
                table = bank.table("t")
                assert (table.lookup(range(1, 101)) == -1).all()
                assert not takes_a_push(table)
                filling.close()
                wait_until(lambda: takes_a_push(table))
                bank.snapshot("needs a checkpoint")


def test_64_shards_train_and_restart_with_1024_files(in_memory):
    limit = ["prlimit", "--nofile=1024"]
    flags = "--memory=512MiB", "--shards=64", "--no-sync"
    ids = np.arange(1000)
    with (
        Confined(limit, in_memory / "data", *flags) as server,
        rowbank.connect(server.address) as bank,
    ):
        table = unit_table(bank)
        for step in range(13):
            table.push(ids + 1000 * step, np.ones((1000, 1)))
            assert sum(len(ids) for ids, _ in table.scan()) == 1000 * (step + 1)  # Checkpoints.
        assert len([*(in_memory / "data").glob("shard-*/db/*.sst")]) > 800
        assert len(os.listdir(f"/proc/{server.process.pid}/fd")) < 1024 - 200
    with Confined(limit, in_memory / "data", *flags) as server:
        assert server.address, server.log()
        with rowbank.connect(server.address) as bank:
            assert (bank.table("t").lookup(range(13_000)) == -1).all()


def test_too_low_a_limit_on_files_is_refused_at_the_start(tmp_path):
    with Confined(["prlimit", "--nofile=256"], tmp_path / "data", "--shards=64") as server:
        assert server.process.wait(60) == 1
        assert "may open 256 files, but a server with 64 shards needs at least" in server.log()


def test_memory_has_to_fit_the_container(tmp_path):
    with private_tmpfs("/sys/fs/cgroup", "1m") as (enter, cgroup):
        (cgroup / "memory").mkdir()
        for name in "memory.max", "memory/memory.limit_in_bytes":
            (cgroup / name).write_text(f"{256 << 20}\n")
        with Confined(enter, tmp_path / "data", "--memory=1GiB", "--shards=1") as server:
            assert not server.address
            assert "--memory is 1 GiB" in server.log()
            assert "only 256 MiB" in server.log()
        # 64 shards would fit the usual default.
        with Confined(enter, tmp_path / "data", "--shards=64") as server:
            assert "--memory is 192 MiB" in server.log()
        with Confined(enter, tmp_path / "data", "--shards=1") as server:
            assert server.address


def test_an_open_data_directory_is_closed_to_other_users(tmp_path):
    data = tmp_path / "data"
    with Confined([], data, "--shards=2") as server, rowbank.connect(server.address) as bank:
        unit_table(bank).push([1], [[1]])
        bank.snapshot("s")
    for path in data, *data.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    with Confined([], data, "--shards=2") as server:
        assert server.address
    assert not [p for p in (data, *data.rglob("*")) if stat.S_IMODE(p.stat().st_mode) & 0o077]


@pytest.mark.parametrize("removed", ["", "shard-0000"])
def test_no_write_is_acknowledged_once_its_directory_is_gone(tmp_path, removed):
    data = tmp_path / "data"
    with Confined([], data, "--shards=1") as server:
        bank = rowbank.connect(server.address, timeout=1)
        table = unit_table(bank)
        shutil.rmtree(data / removed)
        with pytest.raises(rowbank.Error):
            table.push([1], [[1]])
        wait_until(lambda: "removed or replaced" in server.log())
        with contextlib.suppress(rowbank.Error):
            bank.close()


def test_a_server_whose_directory_is_replaced_stops_and_leaves_the_new_one_alone(tmp_path):
    data, other = tmp_path / "data", tmp_path / "other"
    with Confined([], data, "--shards=1") as server:
        with rowbank.connect(server.address) as bank:
            unit_table(bank).push([1], [[1]])
        shutil.copytree(data, other)
        before = {p.relative_to(other): p.stat().st_size for p in other.rglob("*") if p.is_file()}
        data.rename(tmp_path / "old")
        other.rename(data)
        assert server.process.wait(30) == 1
        assert f"the data directory {data} was removed or replaced" in server.log()
    assert {p.relative_to(data): p.stat().st_size for p in data.rglob("*") if p.is_file()} == before
