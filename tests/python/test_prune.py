"""Pruning by magnitude."""

import contextlib
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rowbank
from rowbank import PatternValues
from support import unit_table


def largest(dense, count):
    """A mask of the entries of largest magnitude. Of equal ones the first count."""
    mask = np.zeros(dense.size, bool)
    mask[np.argsort(-np.abs(dense), axis=None, kind="stable")[:count]] = True
    return mask.reshape(dense.shape)


def mask_of(w):
    mask = np.zeros(w.shape, bool)
    mask[w.row_indices, w.indices] = True
    return mask


def test_the_largest_stay_whether_or_not_their_rows_were_written(make_table):
    table = make_table(300, rows=1000, init=rowbank.Normal())
    table.assign([3, 500], table.lookup([3, 500]) * [[-10], [0.1]])
    dense = table.to_dense()
    w = table.prune(keep=0.1)
    assert w.nnz == 30_000
    assert_array_equal(w.to_dense(), dense * largest(dense, 30_000))
    thinner = w.prune(keep=0.25)
    assert_array_equal(thinner.to_dense(), dense * largest(dense, 7500))
    assert len(thinner) == np.count_nonzero(largest(dense, 7500).any(axis=1))


@pytest.mark.parametrize("count", [0, 1, 1234, 4001, 5999, 6000])
def test_ties_go_to_the_first_entries_and_zeros_can_stay(make_table, count):
    dense = np.random.default_rng(count).choice([-1.0, 1.0, -0.0, 0.0, 1e-45, 3e38], (200, 30))
    table = make_table(30, rows=200)
    table.assign(np.arange(200), dense)
    assert_array_equal(mask_of(table.prune(keep=count)), largest(dense, count))


def test_a_table_of_many_pages_and_a_long_row_are_pruned(bank, new_name, make_table):
    table = make_table(4, rows=300_000, init=rowbank.Uniform())
    wide = bank.create_sparse(new_name(), np.ones((2, 300_000)), init=rowbank.Normal())
    for source in (table, wide):
        dense = source.to_dense()
        assert_array_equal(mask_of(source.prune(keep=0.5)), largest(dense, dense.size // 2))


@pytest.mark.parametrize(
    "optimizer",
    [
        rowbank.SGD(lr=0.1, momentum=0.9),
        rowbank.Adagrad(lr=0.1, lr_decay=0.5, initial_accumulator_value=0.3),
        rowbank.Adam(lr=0.1),
        rowbank.Ftrl(lr=0.1),
    ],
    ids=repr,
)
def test_survivors_train_on_as_if_nothing_had_been_pruned(make_table, optimizer):
    options = {"rows": 6, "optimizer": optimizer, "init": rowbank.Normal(std=1), "seed": 1}
    pruned, whole = make_table(3000, **options), make_table(3000, **options)
    random = np.random.default_rng(0)
    for ids in ([0, 1, 2], [0, 1, 2, 3], range(6)):  # At first, some rows have never been written.
        gradient = (ids, random.standard_normal((len(ids), 3000)))
        whole.bank.push({whole: gradient, pruned: gradient})
        assert_array_equal(pruned.to_dense() != 0, pruned.to_dense() == whole.to_dense())
        pruned = pruned.prune(keep=0.7)
    assert pruned.describe().step == 3
    assert_array_equal(pruned.to_dense(), whole.to_dense() * mask_of(pruned))


def test_a_row_keeps_its_one_accumulator(make_table):
    table = make_table(4, rows=1, optimizer=rowbank.RowwiseAdagrad(lr=1, eps=0))
    table.push([0], [[0, 6, 0, 0]])  # The accumulator is 9.
    w = table.prune(keep=1)
    w.push(PatternValues([4]))  # And now 25.
    assert w.values() == pytest.approx([-6 / 3 - 4 / 5])


def test_the_padding_row_has_no_entries(make_table):
    w = make_table(2, rows=3, padding_id=1, init=rowbank.Constant(1)).prune(keep=1.0)
    assert (w.row_indices.tolist(), w.padding_id) == ([0, 0, 2, 2], None)


def test_old_handles_fail_and_the_name_opens_the_result(bank, make_table):
    table = make_table(2, rows=2)
    table.push_async([1], [[0, 5]])
    w = table.prune(keep=1)
    assert isinstance(bank.table(w.name), rowbank.SparseVariable)
    assert w.to_dense().tolist() == [[0, 0], [0, -5]]
    assert bank.create_sparse(w.name, w.to_scipy(), optimizer=w.optimizer) == w
    for call in (lambda: table.lookup([0]), lambda: table.prune(keep=1)):
        with pytest.raises(rowbank.NotFoundError, match="prune"):
            call()


@pytest.mark.parametrize("keep", [-1, 5, 1.5, -0.1, float("nan"), True, "half", None])
def test_a_bad_amount_changes_nothing(make_table, keep):
    table = make_table(2, rows=2)
    with pytest.raises(rowbank.InvalidArgumentError, match=f"{table.name}.*keep"):
        table.prune(keep=keep)
    table.push([0], [[1, 1]])


def test_an_open_table_cannot_be_pruned(make_table):
    with pytest.raises(rowbank.InvalidArgumentError, match="number of rows"):
        make_table().prune(keep=0.5)


def test_no_acknowledged_push_is_lost_to_a_prune(bank, server, new_name):
    table = unit_table(bank, new_name(), dim=50, rows=40_000)
    acknowledged, started = [], threading.Event()

    def train():
        with rowbank.connect(server) as other, contextlib.suppress(rowbank.NotFoundError):
            own = other.table(table.name)
            for _ in range(1_000_000):
                own.push([0], np.ones((1, 50)))
                acknowledged.append(1)
                started.set()

    trainer = threading.Thread(target=train)
    trainer.start()
    started.wait(60)
    w = table.prune(keep=50)
    trainer.join()
    assert w.values().tolist() == [-len(acknowledged)] * 50
    assert w.describe().step == len(acknowledged)


def test_of_two_prunes_at_once_one_wins(bank, server, new_name):
    name = bank.create_table(new_name(), 50, rows=10_000).name
    barrier, outcomes = threading.Barrier(2), []

    def prune():
        with rowbank.connect(server) as other:
            table = other.table(name)
            barrier.wait()
            try:
                outcomes.append(str(table.prune(keep=0.5).nnz))
            except rowbank.NotFoundError:
                outcomes.append("too late")

    threads = [threading.Thread(target=prune) for _ in range(2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == ["250000", "too late"]


def test_a_table_of_16_bit_values_is_pruned_with_its_state(make_table):
    table = make_table(3, rows=2, dtype="float16", optimizer=rowbank.SGD(lr=1, momentum=1))
    table.push([1], [[4, 1, -2]])
    w = table.prune(keep=2)
    w.push(PatternValues([0, 0]))
    assert (w.dtype, w.to_dense().tolist()) == (np.float32, [[0, 0, 0], [-8, 0, 4]])
