"""Nothing wipes a frozen table, with any token."""

import numpy as np
import pytest

import rowbank
from support import unit_table


@pytest.fixture
def table(bank, make_table):
    """It has a snapshot of its own name, from before it was written to and frozen."""
    table = make_table(rows=3)
    bank.snapshot(table.name, tables=table.name)
    table.assign([0, 1, 2], [[1], [2], [3]])
    table.alter(frozen=True)
    yield table
    bank.delete_snapshot(table.name)


@pytest.fixture
def file(tmp_path):
    np.save(tmp_path / "rows.npy", np.full((3, 1), 7, np.float32))
    return tmp_path / "rows.npy"


def test_a_frozen_table_is_not_reset_replaced_or_dropped(bank, table, file, tmp_path):
    name = table.name
    bank.backup(tmp_path / "backup", snapshot=name)
    for attempt in (
        lambda: unit_table(bank, name, reset=True),
        lambda: unit_table(bank, name, reset=True, frozen=True),
        lambda: bank.create_sparse(name, np.eye(2), reset=True),
        lambda: bank.import_table(name, file, replace=True),
        lambda: bank.restore(name),
        lambda: bank.restore_backup(tmp_path / "backup"),
        lambda: bank.drop_table(name),
        lambda: table.prune(0.5),
        lambda: table.alter(optimizer=rowbank.Adam()),
    ):
        with pytest.raises(rowbank.FailedPreconditionError, match=f"{name}' is frozen"):
            attempt()
        assert table.to_dense().tolist() == [[1], [2], [3]]
    table.alter(optimizer=rowbank.Adam(), frozen=False)
    assert table.to_dense().tolist() == [[1], [2], [3]]
    bank.drop_table(name)


def test_a_freeze_stops_an_import_that_is_under_way(bank, table, file):
    table.alter(frozen=False)
    with pytest.raises(rowbank.FailedPreconditionError, match="is frozen"):
        bank.import_table(
            table.name, file, replace=True, progress=lambda *_: table.alter(frozen=True)
        )
    assert table.to_dense().tolist() == [[1], [2], [3]]


def test_another_frozen_table_may_take_its_place(bank, table, file):
    new = bank.import_table(table.name, file, replace=True, frozen=True)
    assert new.to_dense().tolist() == [[7]] * 3


def test_a_model_is_built_and_loaded_beside_a_frozen_table(bank, table, tmp_path):
    import torch

    import rowbank.torch as rb

    def weight_of(layer):
        return layer(torch.arange(3)).tolist()

    layer = rb.Embedding(bank.table(table.name))
    rb.save(tmp_path / "same", layer)
    rb.load(tmp_path / "same", layer)
    assert layer.table == table

    other = rb.Embedding(unit_table(bank, f"{table.name}_other", rows=3))
    rb.save(tmp_path / "other", other)
    rb.load(tmp_path / "other", layer)
    assert weight_of(layer) == [[0]] * 3

    layer = rb.Embedding(bank.table(table.name))
    torch.nn.init.ones_(layer.weight)
    assert weight_of(layer) == [[1]] * 3
    assert table.to_dense().tolist() == [[1], [2], [3]]
