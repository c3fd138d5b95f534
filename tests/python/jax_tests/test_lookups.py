"""What enters a step, and how often the step is compiled."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rowbank
import rowbank.jax as rb
from collisions import FIRST, SECOND
from jax_tests.helpers import DIM, ROWS, arrays_of, assert_close, assert_same, squares, train
from support import run_python


def test_rows_read_as_an_arrays_in_every_shape_and_structure(tables):
    requests = {"a": {"one": np.int64(3), "pair": ([[1, 2], [2, 39]], range(3))}, "b": []}
    lookup, arrays = tables.lookup(requests), arrays_of(tables)
    rows, indices = lookup.rows["a"], lookup.indices["a"]
    assert_same(rows[indices["one"]], arrays["a"][3])
    assert_same(rows[indices["pair"][0]], arrays["a"][np.array([[1, 2], [2, 39]])])
    assert_same(rows[indices["pair"][1]], arrays["a"][:3])
    assert lookup.rows["b"][lookup.indices["b"]].shape == (0, DIM)


def test_indices_are_sliced_reshaped_and_unpacked_as_ids_are(tables):
    ids = np.arange(6).reshape(2, 3)
    lookup, array = tables.lookup({"a": ids}), tables["a"].to_dense()
    rows, indices = lookup.rows["a"], lookup.indices["a"]
    assert (indices.shape, len(indices)) == ((2, 3), 2)
    assert_same(rows[indices[:, 1:]], array[ids[:, 1:]])
    assert_same(rows[indices.reshape(3, 2)], array[ids.reshape(3, 2)])
    assert_same([rows[one] for one in indices], list(array[ids]))


def test_many_tables_take_one_lookup_and_one_push(tables, monkeypatch):
    calls = []

    def spy(name, real):
        def call(bank, requests, **options):
            calls.append((name, len(requests)))
            return real(bank, requests, **options)

        monkeypatch.setattr(rowbank.Bank, name, call)

    spy("_lookup", rowbank.Bank._lookup)
    spy("step", rowbank.Bank.step)
    train(tables, {"a": ([1, 2], [2, 3]), "b": rowbank.Bags([1, 2], [0])})
    assert calls == [("_lookup", 2), ("step", 2)]


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        ("integer", np.array([7, 2**32 + 7, -(2**63), 2**63 - 1, 7])),
        ("integer", np.array([7, 2**32 + 7, 2**63 + 7, 2**64 - 1, 7], np.uint64)),
        ("string", ["café", "", b"\xff\0", "7", "café".encode()]),
    ],
)
def test_wide_ids_and_keys_train_their_own_rows_without_x64(make_table, keys, names):
    assert not jax.config.jax_enable_x64
    tables = rb.Tables({"t": make_table(keys=keys)})
    lookup = tables.lookup({"t": (names[:2], names[2:])})

    def loss(rows, indices):
        return jnp.concatenate([rows["t"][one][:, 0] for one in indices["t"]]) @ jnp.arange(1.0, 6)

    tables.push(lookup, jax.jit(jax.grad(loss))(lookup.rows, lookup.indices))
    assert tables["t"].lookup(names)[:, 0].tolist() == [-6, -2, -3, -4, -6]
    assert len(tables["t"]) == 4


@pytest.mark.parametrize(
    "form", [lambda ids: ids, lambda ids: [np.array([1]), ids], lambda ids: rowbank.Bags(ids, [0])]
)
def test_ids_that_jax_may_have_truncated_are_refused(make_tables, tables, form):
    ids = jnp.asarray(np.array([2**32 + 7]))
    for rows in (None, 2**40):
        with pytest.raises(rowbank.InvalidTypeError, match="Keep ids in NumPy"):
            make_tables("a", rows=rows).lookup({"a": form(ids)})
    lookup = tables.lookup({"a": form(ids)})
    assert_same(lookup.rows["a"][lookup.indices["a"]].reshape(-1, DIM)[-1], tables["a"].lookup(7))


def test_keys_that_collide_are_refused_across_features_and_with_the_padding_key(make_table):
    for padding, request in (None, ([FIRST], [SECOND])), (FIRST, [SECOND]):
        tables = rb.Tables({"t": make_table(keys="string", padding_key=padding)})
        with pytest.raises(rowbank.InvalidArgumentError, match="first.*second|second.*first"):
            tables.lookup({"t": request})


def test_batches_of_one_shape_compile_once(make_table, random):
    tables = rb.Tables({"ids": make_table(padding_id=0), "keys": make_table(keys="string")})
    traces = []

    @jax.jit
    def step(rows, indices):
        traces.append(None)
        return jax.grad(squares)(rows, indices)

    for high in [1, 2, 50, 2**62] * 10:
        lengths = random.integers(12, size=16)
        offsets, words = np.cumsum(lengths) - lengths, random.integers(high, size=lengths.sum())
        requests = {
            "ids": (random.integers(high, size=16), rowbank.Bags(random.integers(9, size=(16, 4)))),
            "keys": rowbank.Bags(words.astype(str), offsets, random.random(len(words)), "mean"),
        }
        lookup = tables.lookup(requests)
        tables.push(lookup, step(lookup.rows, lookup.indices), lr=0.01)
    assert (len(traces), tables["keys"].describe().step) == (1, 40)


def shapes_of(lookup):
    leaves, structure = jax.tree.flatten((lookup.rows, lookup.indices))
    return structure, *(leaf.shape for leaf in leaves)


def test_bags_that_outgrow_their_room_get_more_and_keep_it(tables):
    shapes = []
    for count in (2, 900, 2, 900):
        lookup = tables.lookup({"a": rowbank.Bags([5] * count, [0, 1])})
        assert_close(lookup.rows["a"][lookup.indices["a"]][1] / (count - 1), tables["a"].lookup(5))
        shapes.append(shapes_of(lookup))
    assert shapes[0] != shapes[1] == shapes[2] == shapes[3]


def test_ragged_size_fixes_the_shape_and_refuses_more_ids(tables):
    def look(count):
        return tables.lookup({"a": rowbank.Bags([5] * count, [0, 0])}, ragged_size=100)

    assert shapes_of(look(0)) == shapes_of(look(100))
    with pytest.raises(rowbank.InvalidArgumentError, match="101 ids.*ragged_size=100"):
        look(101)


def test_the_callers_arrays_may_be_reused_after_a_lookup(make_table):
    tables = rb.Tables({"t": make_table()})
    ids, weights = np.arange(4096).reshape(-1, 1), np.ones((4096, 1), np.float32)
    lookup = tables.lookup({"t": rowbank.Bags(ids, weights=weights)})
    ids[:], weights[:] = -1, 0
    tables.push(lookup, jax.grad(squares)(lookup.rows, lookup.indices))
    assert (tables["t"].lookup(range(4096)) == 2).all()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda rows, indices: rows["a"][jnp.array([1, 2])], "only the rows of one lookup"),
        (lambda rows, indices: rows["a"][indices["b"]], "looked up in 'b'"),
        (lambda rows, indices: rows["a"].pool(indices["a"]), "made of rowbank.Bags"),
        (lambda rows, indices: indices["a"] != 0, "do not hold the ids"),
        (lambda rows, indices: np.asarray(indices["a"]), "do not hold the ids"),
    ],
)
def test_rows_and_indices_refuse_what_would_differ_from_an_array(tables, misuse, message):
    lookup = tables.lookup({"a": [1, 2], "b": [1, 2]})
    with pytest.raises(rowbank.InvalidArgumentError, match=message):
        jax.jit(misuse)(lookup.rows, lookup.indices)


def test_rows_cannot_stand_for_the_whole_table(tables):
    with pytest.raises(TypeError, match="Rows"):
        tables.lookup({"a": [1]}).rows["a"] @ jnp.ones(DIM)


def test_a_lookup_inside_jit_is_refused_even_with_constant_ids(tables):
    for function in (lambda ids: tables.lookup({"a": ids}), lambda _: tables.lookup({"a": [1]})):
        with pytest.raises(rowbank.InvalidTypeError, match="cannot be traced"):
            jax.jit(function)(jnp.array([1]))


@pytest.mark.parametrize(
    ("requests", "error", "message"),
    [
        ([1, 2], rowbank.InvalidTypeError, "expected a dict"),
        ({"c": [1]}, rowbank.InvalidArgumentError, r"'c' is not among the names \['a', 'b'\]"),
        ({"a": [1.0]}, rowbank.InvalidTypeError, "must be integers"),
        ({"a": ["x"]}, rowbank.InvalidTypeError, 'keys="string"'),
        ({"a": rowbank.Bags([["x"]])}, rowbank.InvalidTypeError, 'keys="string"'),
        ({"a": [ROWS]}, rowbank.OutOfRangeError, "out of range"),
    ],
)
def test_a_bad_request_is_refused(tables, requests, error, message):
    with pytest.raises(error, match=message):
        tables.lookup(requests)


def test_tables_must_be_dense_distinct_and_on_one_cluster(bank, make_table, new_name):
    table = make_table()
    with pytest.raises(rowbank.InvalidArgumentError, match="as both 'a' and 'b'"):
        rb.Tables({"a": table, "b": bank.table(table.name)})
    with pytest.raises(rowbank.InvalidTypeError, match="dense"):
        rb.Tables({"a": bank.create_sparse(new_name(), np.eye(2))})
    with pytest.raises(rowbank.InvalidTypeError, match="expected a dict"):
        rb.Tables([table])
    with rowbank.local(shards=1) as other, pytest.raises(rowbank.Error, match="several clusters"):
        rb.Tables({"a": table, "b": other.create_table("b", 1)})


def test_a_batch_is_sharded_over_devices_under_strict_settings_and_x64(server, new_name):
    code = """
        import os, sys
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
        import jax, numpy as np, rowbank, rowbank.jax as rb
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_numpy_rank_promotion", "raise")
        jax.config.update("jax_numpy_dtype_promotion", "strict")
        jax.config.update("jax_debug_nans", True)
        table = rowbank.connect(sys.argv[1]).create_table(
            sys.argv[2], 1, optimizer=rowbank.SGD(1), init=rowbank.Zeros()
        )
        tables, ids = rb.Tables({"t": table}), jax.numpy.array([5, 2**40, 5, 5])
        loss = lambda rows, indices: sum(rows["t"][one].sum() for one in indices["t"])
        # The first has automatic axes, and in recent JAX the second has explicit ones.
        for mesh in jax.sharding.Mesh(jax.devices(), ("b",)), jax.make_mesh((2,), ("b",)):
            lookup = tables.lookup({"t": (ids, rowbank.Bags(ids.reshape(2, 2), mode="mean"))})
            by_batch = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("b"))
            indices = jax.device_put(lookup.indices, by_batch)
            tables.push(lookup, jax.jit(jax.grad(loss))(lookup.rows, indices))
            print(*table.lookup([5, 2**40]).flat)
    """
    assert run_python(code, server, new_name()).stdout == "-4.5 -1.5\n-9.0 -3.0\n"
