"""Rows do not age while their table is frozen, saved or stopped."""

import time

import numpy as np

import rowbank
from support import unit_table, wait_until

TERM = 3
IDS = range(100)


def test_rows_age_only_while_their_table_is_served_and_not_frozen(tmp_path):
    def filled(bank, name):
        table = unit_table(bank, name, expire_after_seconds=TERM)
        table.assign(IDS, np.ones((len(IDS), 1)))
        return table

    with rowbank.local(tmp_path / "stopped", memory="128MiB", shards=1) as stopped:
        filled(stopped, "t")
    with rowbank.local(tmp_path / "data", memory="128MiB", shards=2) as bank:
        frozen = filled(bank, "frozen")
        frozen.alter(frozen=True)
        live = filled(bank, "live")
        bank.snapshot("s")
        bank.backup(tmp_path / "backup", snapshot="s")
        wait_until(lambda: not live.lookup(IDS).any())
        time.sleep(1)

        def check(table):
            assert table.lookup(IDS).all()
            return table

        check(bank.table("live", snapshot="s"))
        check(bank.restore("s", tables=["live"])["live"])
        tables = [check(bank.restore_backup(tmp_path / "backup", tables=["live"])["live"])]
        frozen.alter(frozen=False)
        tables.append(check(frozen))
        assert time.time() - frozen.inspect([0])[0].write_time.timestamp() < TERM + 1
        with rowbank.local(tmp_path / "stopped", memory="128MiB") as stopped:
            tables.append(check(stopped.table("t")))
            wait_until(lambda: not any(table.lookup(IDS).any() for table in tables))
