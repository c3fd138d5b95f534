"""The calls of server.proto, and --direct-reads."""

import os
import re
import time
from pathlib import Path

import numpy as np
import pytest

import rowbank
from harness.cluster import Cluster
from support import unit_table

IDS = np.arange(5000)
ROWS = np.random.default_rng(0).random((len(IDS), 32), np.float32)
FLAGS = ["--shards=4", "--memory=256MiB"]


@pytest.fixture
def start(tmp_path):
    """Kills the servers, if they run, and starts them on the same data."""
    clusters = {}

    def start(*flags, servers=1):
        cluster = clusters.setdefault(servers, Cluster(tmp_path, servers))
        cluster.kill()
        cluster.start([*FLAGS, *flags])
        return cluster

    yield start
    for cluster in clusters.values():
        cluster.kill()


def total(cluster, field):
    return sum(getattr(shard, field) for shard in cluster.shards())


def write(cluster):
    with rowbank.connect(cluster.addresses[0]) as bank:
        unit_table(bank, dim=32).assign(IDS, ROWS)


def read(cluster):
    with rowbank.connect(cluster.addresses[0]) as bank:
        assert np.array_equal(bank.table("t").lookup(IDS), ROWS)


def test_each_server_reports_its_own_shards_and_bytes(start):
    cluster = start(servers=2)
    write(cluster)
    read(cluster)
    read(cluster)
    statuses = cluster.statuses()
    assert [[shard.index for shard in status.shards] for status in statuses] == [[0, 2], [1, 3]]
    received = sum(status.bytes_received for status in statuses)
    assert received == pytest.approx(ROWS.nbytes + 3 * IDS.nbytes, rel=0.01)
    assert sum(status.bytes_sent for status in statuses) == pytest.approx(2 * ROWS.nbytes, rel=0.01)
    assert cluster.statuses()[0].requests == statuses[0].requests + 1


def test_a_checkpoint_moves_the_log_into_the_database(start):
    cluster = start("--log-size=64MiB")
    write(cluster)
    assert total(cluster, "log_capacity") == 64 << 20
    assert total(cluster, "log_bytes") > ROWS.nbytes > total(cluster, "database_bytes")
    assert total(cluster, "cache_capacity") > total(cluster, "cache_bytes") > ROWS.nbytes
    for _ in range(2):  # The second finds nothing to do.
        cluster.settle()
        assert [shard.checkpoints for shard in cluster.shards()] == [1] * 4
    assert total(cluster, "database_bytes") > ROWS.nbytes
    cluster = start()
    assert total(cluster, "log_bytes") == 0
    read(cluster)


def test_every_row_that_is_read_counts_as_a_hit_or_a_miss(start):
    cluster = start("--memory=128MiB")

    def counted(table, ids):
        before = np.array([total(cluster, "cache_hits"), total(cluster, "cache_misses")])
        table.lookup(ids)
        return tuple([total(cluster, "cache_hits"), total(cluster, "cache_misses")] - before)

    with rowbank.connect(cluster.addresses[0]) as bank:
        table = unit_table(bank, dim=4096)  # About twice the cache.
        table.assign(IDS, np.ones((len(IDS), table.dim), np.float32))
        cluster.settle()
        hits, misses = counted(table, IDS)
        assert hits + misses == len(IDS)
        assert misses > len(IDS) / 3
        table.lookup(IDS[:10])
        assert counted(table, IDS[:10]) == (10, 0)


def test_a_settled_server_has_finished_its_compactions(start):
    cluster = start()
    with rowbank.connect(cluster.addresses[0]) as bank:
        table = unit_table(bank, dim=32)
        for _ in range(20):
            table.assign(IDS, ROWS)
            cluster.settle()
            files = set(cluster.directory.rglob("*.sst"))
            time.sleep(0.03)
            assert set(cluster.directory.rglob("*.sst")) == files
    assert len(files) < 4 * 20


@pytest.mark.parametrize("direct", [False, True])
def test_direct_reads_go_around_the_page_cache(start, tmp_path, direct):
    try:
        os.close(os.open(tmp_path / "probe", os.O_CREAT | os.O_RDWR | os.O_DIRECT))
    except OSError:
        pytest.skip("this file system has no O_DIRECT")
    flags = ["--direct-reads"] * direct
    cluster = start(*flags)
    write(cluster)
    cluster.settle()
    cluster = start(*flags)
    read(cluster)
    process = Path(f"/proc/{cluster.processes[0].pid}")
    modes = {
        int(re.search(r"flags:\s+(\d+)", (process / "fdinfo" / link.name).read_text())[1], 8)
        for link in (process / "fd").iterdir()
        if os.path.realpath(link).endswith(".sst")
    }
    assert {bool(mode & os.O_DIRECT) for mode in modes} == {direct}
