"""Prefetching from Python. tests/system/prefetch_test.cc watches the servers' disks."""

from pathlib import Path

import numpy as np
import pytest

import rowbank
from support import unit_table


def resident_kib():
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0])


def test_it_changes_nothing_and_no_read_is_stale(bank, make_table):
    table, other, ids = make_table(4), make_table(2), np.arange(500)
    for step in range(20):
        bank.prefetch({table: ids, other: rowbank.Bags([1, 2, 3], [0, 2])})
        table.prefetch([[500 + step], [7]])
        table.prefetch([])
        assert (table.lookup(ids) == -step).all()
        table.push(ids, np.ones((500, 4)))
    assert (len(table), table.describe().step, len(other), other.describe().step) == (500, 20, 0, 0)


def test_bad_ids_are_refused_at_once(make_table):
    table = make_table(rows=10)
    with pytest.raises(IndexError, match=f"{table.name}.*id 10, at position 1"):
        table.prefetch([3, 10])
    with pytest.raises(TypeError, match=table.name):
        table.prefetch([0.5])


def test_a_frozen_server_blocks_nothing_and_the_backlog_is_bounded(own_server):
    with rowbank.connect(own_server.address, timeout=3600) as bank:
        table, ids = unit_table(bank), np.arange(2**17)
        own_server.freeze()
        before = resident_kib()
        for _ in range(500):  # Of 1 MiB each.
            table.prefetch(ids)
        assert resident_kib() - before < 100 * 1024
