"""Pooled lookups, against the servers' pooling and against JAX on an ordinary array."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rowbank
import rowbank.jax as rb
from jax_tests.helpers import DIM, assert_close, assert_same, train

# Id 0 is padding. One bag has a duplicate, one only padding, and one weights that cancel.
IDS = np.array([[1, 2, 1], [0, 0, 0], [3, 0, 2], [4, 5, 0]])
WEIGHTS = np.array([[0.5, 2, 1], [1, 1, 1], [-1, 7, 3], [2, -2, 1]], np.float32)
OFFSETS = np.array([0, 0, 3, 6, 9, 12])
CASES = [(mode, weighted) for mode in ("sum", "mean", "sqrtn") for weighted in (False, True)]


def pooled_from(array, weights, mode):
    """Pools IDS bag by bag."""
    results = []
    for ids, own, known in zip(IDS, weights, WEIGHTS, strict=True):
        rows, w = array[ids[ids != 0]], own[ids != 0]
        divisor = {"mean": w.sum(), "sqrtn": jnp.linalg.norm(w)}.get(mode, 1)
        cancel = mode == "mean" and isinstance(weights, jax.Array) and not known[ids != 0].sum()
        if cancel or not len(rows):
            results.append(jnp.zeros(DIM))
        else:
            results.append(rows.max(0) if mode == "max" else w @ rows / divisor)
    return jnp.stack(results)


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(("mode", "weighted"), [*CASES, ("max", False)])
def test_pooling_and_its_gradients_are_an_arrays(make_tables, random, mode, weighted, ragged):
    tables = make_tables("t", padding_id=0, optimizer=rowbank.SGD(1))
    array, outer = tables["t"].to_dense(), random.normal(size=(4, DIM))
    weights = WEIGHTS if weighted else None
    bags = rowbank.Bags(IDS, None, weights, mode)
    if ragged:
        bags = rowbank.Bags(IDS.ravel(), OFFSETS, WEIGHTS.ravel() if weighted else None, mode)
    lookup = tables.lookup({"t": bags})
    indices = lookup.indices["t"]

    def loss(rows, weights):
        pooled = rows["t"].pool(indices, weights)
        return (pooled[1:5] * outer if ragged else pooled * outer).sum(), rows["t"][indices]

    def plain_loss(array, weights):
        return (pooled_from(array, weights if weighted else np.ones((4, 3)), mode) * outer).sum()

    (grads, by_weight), pooled = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(
        lookup.rows, indices.weights
    )
    expected, expected_by_weight = jax.jit(jax.grad(plain_loss, (0, 1)))(array, weights)
    assert_close(pooled, tables["t"].lookup(bags))
    assert_close(np.linalg.norm(grads["t"].values), np.linalg.norm(expected))
    if weighted:
        assert_close(np.ravel(by_weight)[: IDS.size], np.ravel(expected_by_weight))
    tables.push(lookup, grads)
    assert_close(tables["t"].to_dense(), array - expected)


@pytest.mark.parametrize("bags", [([[1, 2]], None), ([1, 2], [0])])
def test_rows_that_tie_for_the_maximum_share_its_gradient(make_table, bags):
    tables = rb.Tables({"t": make_table()})
    train(tables, {"t": rowbank.Bags(*bags, mode="max")})
    expected = -jax.grad(lambda rows: jnp.square(rows.max() - 1))(jnp.zeros((2, 1)))
    assert_same(tables["t"].lookup([1, 2]), expected)


@pytest.mark.parametrize("keys", ["integer", "string"])
@pytest.mark.parametrize("mode", ["sqrtn", "max"])
def test_a_batch_without_any_id_gives_zeros(make_tables, keys, mode):
    tables = make_tables("t", rows=None, keys=keys)
    forms = [([], [0, 0]), ([[], []], None), ([], [])]
    lookup = tables.lookup({"t": tuple(rowbank.Bags(*form, mode=mode) for form in forms)})
    pool = jax.jit(lambda rows, indices: [rows["t"][one] for one in indices["t"]])
    pooled = pool(lookup.rows, lookup.indices)
    assert [one.tolist() for one in pooled] == [[[0] * DIM] * 2] * 2 + [[]]


def test_bags_of_keys_leave_out_the_padding_key(make_tables):
    tables = make_tables("t", rows=None, keys="string", padding_key="")
    bags = rowbank.Bags([["a", ""], ["b", "a"]], mode="mean")
    lookup = tables.lookup({"t": bags})
    assert_close(lookup.rows["t"][lookup.indices["t"]], tables["t"].lookup(bags))
    assert lookup.indices["t"].indices.mask.tolist() == [[True, False], [True, True]]


def test_vmap_maps_over_rectangular_bags_and_refuses_those_with_offsets(tables):
    def mapped(bags):
        lookup = tables.lookup({"a": bags})
        return jax.vmap(lambda one: lookup.rows["a"][one])(lookup.indices["a"])

    bags = rowbank.Bags(IDS, weights=WEIGHTS, mode="sqrtn")
    assert_close(mapped(bags), tables["a"].lookup(bags))
    with pytest.raises(rowbank.InvalidArgumentError, match="cannot be sliced"):
        mapped(rowbank.Bags([1, 2], [0, 1]))


@pytest.mark.parametrize(
    "arguments",
    [
        ([1, 2], [1]),
        ([1, 2], [0, 2, 1]),
        ([1, 2], [0, 3]),
        ([1, 2], [-1, 1]),
        ([1, 2], []),
        ([1, 2], [0], [1, np.nan]),
        ([1, 2], [0], [1, 1], "max"),
    ],
)
def test_bags_that_a_table_refuses_are_refused(tables, arguments):
    for look in (tables["a"].lookup, lambda bags: tables.lookup({"a": bags})):
        with pytest.raises(rowbank.InvalidArgumentError, match="offsets|weights"):
            look(rowbank.Bags(*arguments))


@pytest.mark.parametrize(("mode", "message"), [("sum", "are padded"), ("max", "takes no weights")])
def test_weights_that_do_not_fit_are_refused(tables, mode, message):
    lookup = tables.lookup({"a": rowbank.Bags([1, 2], [0], mode=mode)})
    with pytest.raises(rowbank.InvalidArgumentError, match=message):
        lookup.rows["a"].pool(lookup.indices["a"], jnp.ones(2))
