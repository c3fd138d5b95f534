"""Nothing that a layer made of a table's old rows reaches the table that has taken its name."""

import pytest
import torch

import rowbank
import rowbank.torch as rb

IDS = torch.tensor([1])


@pytest.fixture
def restore(bank, new_name):
    """Takes a snapshot of a table, and returns what restores it."""
    name = new_name("snapshot")

    def keep(table):
        bank.snapshot(name)
        return lambda: bank.restore(name, table.name)

    yield keep
    bank.delete_snapshot(name)


def test_the_gradient_of_a_step_that_a_restore_refused_is_discarded(make_table, restore):
    table = make_table()
    layer, go_back = rb.Embedding(table), restore(table)
    optimizer = rb.Optimizer(layer)
    (100 * layer(IDS)).sum().backward()
    go_back()
    with pytest.raises(rowbank.NotFoundError):
        optimizer.step()

    table.reopen()
    layer(IDS).sum().backward()
    optimizer.step()
    assert table.lookup([1]).tolist() == [[-1]]


def test_rows_that_were_read_before_a_restore_are_neither_used_nor_trained(make_table, restore):
    table = make_table()
    layer, go_back = rb.Embedding(table), restore(table)
    optimizer = rb.Optimizer(layer)
    table.assign([1], [[5]])
    early = layer(IDS)
    layer.prefetch(IDS)
    go_back()
    table.reopen()

    early.sum().backward()
    optimizer.step()
    assert layer(IDS).tolist() == [[0]]
    assert len(table) == 0


def test_a_gradient_does_not_move_to_other_entries_of_a_pruned_variable(bank, new_name):
    variable = bank.create_sparse(new_name(), [[1, 0], [0, 9]], optimizer=rowbank.SGD(lr=1))
    weight = rb.SparseWeight(variable)
    optimizer = rb.Optimizer(weight)
    weight.matrix([0]).values.sum().backward()
    late = weight.matrix([0])
    variable.prune(keep=1)
    variable.reopen()

    late.values.sum().backward()
    optimizer.step()
    assert variable.to_dense().tolist() == [[0, 0], [0, 9]]
