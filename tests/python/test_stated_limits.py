"""The largest rows that docs/reference/limits.md allows, with each optimizer and dtype."""

import numpy as np
import pytest

import rowbank
from support import Server

OPTIMIZERS = [
    rowbank.SGD(lr=1, momentum=0.9),
    rowbank.Adagrad(),
    rowbank.RowwiseAdagrad(),
    rowbank.Adam(),
    rowbank.RowwiseAdam(),
    rowbank.Ftrl(),
]


def name_of(optimizer):
    return type(optimizer).__name__


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_widest_row_works_with_the_longest_key_and_name(tmp_path, dtype):
    dim, keys = 65_536, [f"{i:016384}" for i in range(3)]
    with rowbank.local(tmp_path / "data", memory="128MiB", shards=1) as bank:
        rows = {}
        for optimizer in OPTIMIZERS:
            options = {"optimizer": optimizer, "dtype": dtype, "keep_changes_seconds": 60}
            table = bank.create_table(f"{name_of(optimizer):.<255}", dim, keys="string", **options)
            initial = table.lookup(keys)
            table.push(keys, np.ones((3, dim)))
            rows[table.name] = table.lookup(keys)
            assert (rows[table.name] != initial).any(axis=1).all()
            assert sorted(key for some, _ in table.scan() for key in some) == keys
            assert sorted(key for batch in table.changes() for key in batch.keys) == keys
            assert all(row.updates == 1 for row in table.inspect(keys))
        bank.backup(tmp_path / "backup")
        for name, table in bank.restore_backup(tmp_path / "backup").items():
            assert (table.lookup(keys) == rows[name]).all()
            table.alter(optimizer=rowbank.Adam(lr=0.5))
            assert (table.lookup(keys) == rows[name]).all()


# These have the most state.
@pytest.mark.parametrize("optimizer", [rowbank.Adam(), rowbank.Ftrl()], ids=name_of)
def test_the_longest_sparse_row_is_made_trained_and_recovered(tmp_path, optimizer):
    length = 4_194_304
    entries = np.zeros(length, "i8"), np.arange(length), np.zeros(length, "f")
    server = Server(tmp_path, shards=1, memory="4GiB")
    try:
        with rowbank.connect(server.address) as bank:
            variable = bank.create_sparse("w", entries, shape=(1, length), optimizer=optimizer)
            variable.push([0], np.ones((1, length), "f"))
            server.kill()
            server.start()
            assert (variable.values() < 0).all()
    finally:
        server.kill()
