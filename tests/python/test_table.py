import itertools
import queue
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rowbank
from support import wait_until


def test_duplicate_ids_make_one_update(make_table):
    table = make_table(optimizer=rowbank.Adagrad(lr=1))
    table.push([3, 3], [[1], [1]])
    assert_allclose(table.lookup(3), [-1])
    table.push([3], [[1.5]])  # The accumulator goes from 4 to 6.25.
    assert_allclose(table.lookup(3), [-1 - 1.5 / 2.5], rtol=1e-6)


def test_the_padding_row_never_trains(make_table):
    table = make_table(padding_id=0)
    table.push([0, 2], [[1], [1]])
    assert table.lookup([0, 2]).tolist() == [[0], [-1]]


def test_a_batch_of_padding_or_of_nothing_changes_no_row(make_table):
    table = make_table(padding_id=0, optimizer=rowbank.Adam(lr=1))
    table.push([[0, 0]], np.ones((1, 2, 1)))
    table.push([], [])
    assert len(table) == 0


def test_absent_rows_do_not_drift(make_table):
    table = make_table(optimizer=rowbank.Adam(lr=1))
    table.push([1], [[1]])
    before = table.lookup(1)
    table.push([2], [[1]])
    assert_allclose(before, [-1], rtol=1e-5)
    assert table.lookup(1) == before


def test_a_push_may_set_its_rate(make_table):
    table = make_table()
    table.push([1], [[1]], lr=1)
    table.push([1], [[1]], lr=np.float32(0.1))
    table.push([1], [[1]], lr=0)
    assert_allclose(table.lookup(1), [-1.1], rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{"lr": -1}, {"lr": np.nan}, {"lr": "1"}, {"step": 0}, {"step": 1.5}], ids=repr
)
def test_a_bad_rate_or_step_is_refused(make_table, options):
    table = make_table()
    with pytest.raises(rowbank.InvalidArgumentError, match=table.name):
        table.push([1], [[1]], **options)
    assert len(table) == 0


def test_the_step_counts_pushes_unless_it_is_given(make_table):
    table = make_table()
    table.push([1], [[1]])
    table.assign([1], [[1]])
    assert table.describe().step == 1
    table.push([1], [[1]], step=10)
    table.push([2], [[1]])
    assert table.describe().step == 11


def test_an_id_out_of_range_is_named_and_nothing_changes(make_table):
    table = make_table(rows=3)
    with pytest.raises(IndexError, match=f"{table.name}.*999") as raised:
        table.lookup([0, 999])
    assert raised.value.outcome is None
    with pytest.raises(rowbank.OutOfRangeError, match="-1") as raised:
        table.push([0, -1], [[1], [1]])
    assert raised.value.outcome is rowbank.WriteOutcome.NOT_APPLIED
    assert len(table) == 0


def test_an_untrained_id_always_reads_the_same(make_table, server):
    table = make_table(4, init=rowbank.Normal(std=1))
    rows = table.lookup([1, 2, 3, 3])
    assert len(np.unique(rows, axis=0)) == 3
    assert_array_equal(rows[2], rows[3])
    with rowbank.connect(server) as other:
        assert_array_equal(other.table(table.name).lookup([1, 2, 3, 3]), rows)


def test_lookups_store_nothing(make_table):
    table = make_table()
    assert table, "an empty table is still true"
    table.push([1, 2], [[1], [1]])
    table.lookup([2, 3, 4])
    assert len(table) == 2


def test_assign_scatter_and_delete(make_table):
    table = make_table(init=rowbank.Constant(7))
    table.assign([1, 1, 2], [[1], [2], [3]])
    table.scatter_add([1, 1, 3], [[10], [20], [1]])
    table.scatter_sub(rowbank.IndexedSlices([[1], [1]], [2, 2]))
    assert table.lookup([1, 2, 3]).tolist() == [[32], [1], [8]]
    table.delete([1, 99])
    assert table.lookup(1).tolist() == [7]
    assert len(table) == 2


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_a_gradient_that_is_not_finite_changes_nothing(make_table, bad):
    table = make_table()
    with pytest.raises(ValueError, match="finite") as raised:
        table.push([1, 2], [[1], [bad]])
    assert raised.value.outcome is rowbank.WriteOutcome.NOT_APPLIED
    assert len(table) == 0


def test_a_row_that_would_overflow_is_left_with_a_warning(make_table):
    table = make_table()
    table.assign([5], [[3e38]])
    with pytest.warns(rowbank.NotFiniteWarning, match=f"id 5 of table '{table.name}'") as caught:
        table.push([5, 6], [[-3e38], [1]])
    assert caught[0].filename == __file__
    with pytest.warns(rowbank.NotFiniteWarning, match="1 row"):
        table.scatter_add([5], [[3e38]])
    with pytest.warns(rowbank.NotFiniteWarning):
        table.push_async([5], [[-3e38]]).result()
    assert_array_equal(table.lookup([5, 6]), np.float32([[3e38], [-1]]))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        table.push([6], [[1]])


def test_to_dense_has_trained_and_initial_rows(make_table, monkeypatch):
    monkeypatch.setattr(rowbank._table_reads, "_DENSE_BATCH_FLOATS", 6)
    table = make_table(2, rows=7, init=rowbank.Constant(1), padding_id=3)
    table.push([6], [[1, 2]])
    assert table.to_dense().tolist() == [[1, 1]] * 3 + [[0, 0]] + [[1, 1]] * 2 + [[0, -1]]
    with pytest.raises(ValueError, match="rows="):
        make_table().to_dense()


@pytest.fixture
def large(make_table):
    """A table of more than gRPC's default limit on a message, with its ids and rows."""
    table = make_table(64)
    random = np.random.default_rng(0)
    ids = np.unique(random.integers(-(2**63), 2**63 - 1, 40_000))
    rows = random.standard_normal((len(ids), 64), np.float32)
    table.assign(ids, rows)
    return table, ids, rows


def test_large_calls_need_no_tuning(large):
    table, ids, rows = large
    table.push(ids, -rows)
    assert_array_equal(table.lookup(ids), 2 * rows)


def test_scan_yields_each_stored_row_once(large, make_table):
    table, ids, rows = large
    found_ids, found_rows = (np.concatenate(part) for part in zip(*table.scan(), strict=True))
    order = np.argsort(found_ids)
    assert_array_equal(found_ids[order], ids)
    assert_array_equal(found_rows[order], rows)
    assert list(make_table().scan()) == []


def test_a_scan_may_write_and_may_be_abandoned(large):
    table, ids, _ = large
    for some, _ in table.scan():
        table.delete(some[:1])
        break
    wait_until(lambda: all(thread.name != "rowbank-scan" for thread in threading.enumerate()))
    assert len(table) == len(ids) - 1


def test_ctrl_c_just_as_a_scan_starts_ends_its_thread(large, monkeypatch):
    started, start = [], threading.Thread.start

    def start_and_interrupt(thread):
        started.append(thread)
        start(thread)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", start_and_interrupt)
        with pytest.raises(KeyboardInterrupt):
            next(large[0].scan())
    wait_until(lambda: not started[0].is_alive(), seconds=20)


def test_a_scan_that_is_collected_on_its_own_thread_ends_that_thread(large, monkeypatch):
    abandoned, collectors, put = [], [], queue.Queue._put

    def collect_and_put(self, item):
        """Does what the garbage collector may do, at any allocation, to an iterator in a cycle."""
        if abandoned:
            collectors.append(threading.current_thread())
            abandoned.clear()
        put(self, item)

    def put_late(self, item, put=queue.Queue.put, **options):
        wait_until(lambda: next(turns) == 0 or abandoned or collectors)
        put(self, item, **options)

    turns = itertools.count()
    monkeypatch.setattr(queue.Queue, "_put", collect_and_put)
    monkeypatch.setattr(queue.Queue, "put", put_late)
    scans = [large[0].scan()]
    next(scans[0])
    abandoned.append(scans.pop())
    wait_until(lambda: collectors and not collectors[0].is_alive(), seconds=20)


def test_a_scan_of_a_dropped_table_fails(bank, make_table):
    table = make_table()
    bank.drop_table(table.name)
    with pytest.raises(rowbank.NotFoundError, match=table.name):
        list(table.scan())


@pytest.mark.parametrize("share_a_bank", [False, True])
def test_racing_pushes_all_count(make_table, server, share_a_bank):
    sgd, adam = make_table(), make_table(optimizer=rowbank.Adam())

    def work(_):
        with rowbank.connect(server) as own:
            for _ in range(1000):
                (sgd.bank if share_a_bank else own).push({sgd: ([1], [[1]]), adam: ([1], [[1]])})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert sgd.lookup(1).tolist() == [-4000]
    assert -np.inf < adam.lookup(1)[0] < 0
