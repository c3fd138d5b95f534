import dataclasses
import gc
import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rowbank
from support import run_python

OPTIMIZERS = [
    rowbank.SGD(0.5, 0.9, True, weight_decay=0.1, decoupled_weight_decay=True, max_norm=2),
    rowbank.Adagrad(0.5, lr_decay=0.1, initial_accumulator_value=0.2, eps=0.3),
    rowbank.RowwiseAdagrad(0.5, eps=0.3),
    rowbank.Adam(0.5, betas=[0.1, 0.2], eps=0.3, weight_decay=0.4),
    rowbank.RowwiseAdam(0.5, betas=(0.1, 0.2)),
    rowbank.Ftrl(0.5, -0.4, 0.3, l1=0.1, l2=0.2, l2_shrinkage=0.6, beta=0.7),
]
INITIALIZERS = [
    rowbank.Zeros(),
    rowbank.Constant(3),
    rowbank.Uniform(1, 2),
    rowbank.Normal(1, 2),
    rowbank.TruncatedNormal(1, 2),
    rowbank.Normal(std=np.float32(0.5)),
]


@pytest.mark.parametrize(("optimizer", "init"), list(zip(OPTIMIZERS, INITIALIZERS, strict=True)))
def test_a_spec_comes_back_as_it_was_given(bank, new_name, optimizer, init):
    spec = {"rows": 9, "padding_id": 2, "optimizer": optimizer, "init": init, "seed": 2**64 - 1}
    name = new_name("naïve/表 ")
    bank.create_table(name, 3, **spec)
    expected = rowbank.TableInfo(name=name, dim=3, rows_stored=0, step=0, **spec)
    table = bank.table(name)
    assert bank.tables()[name] == table.describe() == expected
    assert {key: getattr(table, key) for key in spec} == spec


def test_optimizers_are_frozen_and_refuse_what_is_not_a_number():
    with pytest.raises(dataclasses.FrozenInstanceError):
        rowbank.SGD().lr = 1
    with pytest.raises(TypeError, match="lr of SGD"):
        rowbank.SGD(lr="0.1")
    with pytest.raises(TypeError, match="nesterov of SGD"):
        rowbank.SGD(0.1, 0.9, 0.1)
    with pytest.raises(TypeError, match="betas of Adam"):
        rowbank.Adam(betas=0.9)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dim": 0}, "dim"),
        ({"dim": 2**40}, "dim"),
        ({"dim": 4.0}, "dim"),
        ({"rows": 0}, "rows"),
        ({"rows": 3, "padding_id": 3}, "padding_id"),
        ({"seed": -1}, "seed"),
        ({"optimizer": "adam"}, r"rowbank\.Adam\(\)"),
        ({"optimizer": rowbank.Adam}, r"rowbank\.Adam\(\)"),
        ({"optimizer": rowbank.SGD(lr=-1)}, "lr"),
        ({"optimizer": rowbank.Adam(betas=(1.5, 0.9))}, "beta1"),
        ({"init": rowbank.Normal(std=np.nan)}, "std"),
        ({"dtype": "int8"}, "float32, float16 or bfloat16"),
        ({"dtype": np.float64}, "float32"),
    ],
)
def test_a_bad_spec_names_the_table_and_the_field(bank, new_name, options, cause):
    name = new_name()
    with pytest.raises(rowbank.InvalidArgumentError, match=f"{name}.*{cause}"):
        bank.create_table(name, **{"dim": 4, **options})
    assert name not in bank.tables()


@pytest.mark.parametrize("name", ["", "a\0b", "\x1b[2J", "x" * 256, "\udc80", 7], ids=repr)
def test_a_bad_name_is_refused(bank, name):
    with pytest.raises(rowbank.InvalidArgumentError, match="name") as raised:
        bank.create_table(name, 1)
    assert str(raised.value).isprintable()


@pytest.mark.parametrize("dtype", ["float32", np.float32, np.dtype("f4")])
def test_float32_may_be_spelt_in_any_usual_way(make_table, dtype):
    assert make_table(dtype=dtype).dtype == np.float32


def test_creating_again_resumes_and_says_so(bank, new_name, caplog):
    name = new_name()
    with caplog.at_level(logging.INFO, "rowbank"):
        first = bank.create_table(name, 1)
        first.push([1, 2], [[1], [1]])
        assert "Resuming" not in caplog.text
        again = bank.create_table(name, 1)
    assert again == first
    assert len(again) == 2
    assert f"Resuming table '{name}' at step 1, with 2 rows" in caplog.text


def test_creating_with_another_spec_shows_the_difference(bank, make_table):
    table = make_table(4)
    with pytest.raises(rowbank.AlreadyExistsError, match="dim is 4, not 8"):
        bank.create_table(table.name, 8)


def test_reset_starts_afresh_and_ends_old_handles(bank, make_table):
    old = make_table()
    old.push([1], [[1]])
    new = bank.create_table(old.name, 2, reset=True)
    assert (len(new), new.dim) == (0, 2)
    assert new != old
    with pytest.raises(rowbank.NotFoundError, match=old.name):
        old.push([1], [[1]])


def test_a_dropped_table_is_gone(bank, make_table):
    table = make_table()
    bank.drop_table(table.name)
    assert table.name not in bank.tables()
    for call in (bank.table, bank.drop_table, lambda _: table.lookup([1])):
        with pytest.raises(KeyError, match=table.name) as raised:
            call(table.name)
        assert isinstance(raised.value, rowbank.Error)
        assert str(raised.value) == raised.value.args[0]


def test_many_tables_are_pushed_and_looked_up_together(bank, make_table):
    a, b, c, unused = make_table(1), make_table(2), make_table(1), make_table(1)
    gradients = {
        a: ([1], [[1]]),
        b: rowbank.IndexedSlices([[1, 2]], [5]),
        c: (rowbank.Bags([[1, 2]], mode="mean"), [[4]]),
    }
    bank.push(gradients, lr={b: 10})
    found = bank.lookup([(a, [1]), (b, [5]), (a, [[2]]), (c, rowbank.Bags([1, 2], [0]))])
    assert [rows.tolist() for rows in found] == [[[-1]], [[-10, -20]], [[[0]]], [[-4]]]
    assert bank.lookup({a: 1, b: 5})[b].tolist() == [-10, -20]
    assert unused.describe().step == 0
    assert bank.lookup([]) == []
    bank.push({})


def test_one_bad_gradient_stops_the_push_of_every_table(bank, make_table):
    good, bad = make_table(), make_table(rows=2)
    with pytest.raises(rowbank.OutOfRangeError, match=bad.name):
        bank.push({good: ([1], [[1]]), bad: ([2], [[1]])})
    with pytest.raises(rowbank.InvalidArgumentError, match=good.name):
        bank.push([(good, ([1], [[1]]))] * 2)
    with pytest.raises(rowbank.InvalidTypeError, match="keys of lr"):
        bank.push({good: ([1], [[1]])}, lr={good.name: 0.1})
    assert len(good) == 0


@pytest.mark.parametrize("requests", [{"users": [1]}, [1, 2], None], ids=repr)
def test_requests_must_pair_a_table_with_its_ids(bank, requests):
    with pytest.raises(rowbank.InvalidTypeError, match=r"pairs of \(Table, ids\)"):
        bank.lookup(requests)


def test_a_table_of_another_cluster_is_refused(bank, make_table, own_server):
    table = make_table()
    with rowbank.connect(own_server.address) as other:
        namesake = other.create_table(table.name, 1)
        with pytest.raises(rowbank.NotFoundError, match="another cluster"):
            bank.lookup([(namesake, [1])])


def test_asynchronous_calls_let_their_arrays_be_reused_at_once(make_table):
    table = make_table()
    ids, gradient = np.array([0]), np.zeros((1, 1), np.float32)
    for i in range(50):
        ids[0], gradient[0] = i, i
        table.push_async(ids, gradient)
    table.bank.flush()
    lookups = []
    for i in range(50):
        ids[0] = i
        lookups.append(table.lookup_async(ids))
    assert [lookup.result().item() for lookup in lookups] == [-i for i in range(50)]
    assert all(lookup.done() for lookup in lookups)


def test_writes_apply_in_the_order_of_the_calls(make_table):
    table = make_table()
    for _ in range(20):
        table.push_async([1], [[1]])
    table.assign([1], [[5]])
    table.push_async([1], [[1]]).result()
    assert table.bank.lookup_async({table: [1]}).result()[table].tolist() == [[4]]


def test_an_abandoned_prefetch_does_not_write_into_later_results(make_table):
    ones, twos = (make_table(64, init=rowbank.Constant(value)) for value in (1, 2))
    for _ in range(10):
        ones.lookup_async(np.arange(5000))
        assert (twos.lookup(np.arange(5000)) == 2).all()


def test_a_bad_asynchronous_push_fails_where_it_is_made(make_table):
    table = make_table(rows=1)
    with pytest.raises(rowbank.OutOfRangeError):
        table.push_async([1], [[1]])
    table.bank.flush()


def test_an_asynchronous_push_never_fails_unnoticed(own_server):
    with rowbank.connect(own_server.address) as bank:
        table = bank.create_table("dropped", 1)
        with rowbank.connect(own_server.address) as other:
            other.drop_table("dropped")
        own_server.freeze()
        table.push_async([1], [[1]])
        own_server.thaw()
        with pytest.raises(rowbank.NotFoundError, match="earlier push_async failed.*dropped"):
            bank.flush()
        bank.flush()


def test_close_waits_for_pushes_and_ends_the_handles(server, make_table):
    table = make_table()
    with rowbank.connect(server) as other:
        handle = other.table(table.name)
        for _ in range(20):
            handle.push_async([1], [[1]])
    other.close()
    assert table.lookup(1).tolist() == [-20]
    assert other.closed
    for call in (other.tables, lambda: handle.lookup([1]), lambda: handle.delete([1])):
        with pytest.raises(rowbank.FailedPreconditionError, match="closed"):
            call()


def test_a_table_keeps_its_connection(server, make_table):
    table = rowbank.connect(server).table(make_table().name)
    gc.collect()
    assert_array_equal(table.lookup([1]), [[0]])


def test_a_program_that_never_closes_still_finishes_its_pushes(server, make_table):
    table = make_table()
    code = """
        import sys, rowbank
        table = rowbank.connect(sys.argv[1]).table(sys.argv[2])
        for _ in range(50):
            table.push_async([1], [[1]])
        del table
    """
    assert run_python(code, server, table.name).stderr == ""
    assert table.lookup(1).tolist() == [-50]


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:99999", 7420])
def test_a_bad_address_is_refused(address):
    with pytest.raises(rowbank.InvalidArgumentError):
        rowbank.connect(address)


@pytest.mark.parametrize("timeout", [0, -1, np.nan, np.inf, None, "5"])
def test_a_bad_timeout_is_refused(server, timeout):
    with pytest.raises(rowbank.InvalidArgumentError, match="timeout"):
        rowbank.connect(server, timeout=timeout)
