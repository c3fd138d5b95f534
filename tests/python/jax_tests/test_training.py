"""Training gives what Optax gives with ordinary arrays, or fails before anything changes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rowbank
import rowbank.jax as rb
from jax_tests.helpers import (
    ADAGRAD,
    ROWS,
    Twins,
    arrays_of,
    assert_close,
    assert_same,
    dense_only,
    gradient_of,
    squares,
    steps_of,
    train,
)
from support import unit_table


def loss(params, rows, indices, scale=1.0):
    a, b = rows["a"][indices["a"]["x"]], rows["b"][indices["b"]]
    shared = rows["a"][indices["a"]["y"]].sum(-2)
    return scale * jnp.square((a + shared) * b @ params - 1).sum()


def batch(random, shape=(8,)):
    """Has duplicates within each feature, and across the two of table "a"."""
    x, y, b = (random.integers(12, size=size) for size in (shape, (*shape, 2), shape))
    return {"a": {"x": x, "y": y}, "b": b}


def clipped(optimizer):
    return optax.chain(optax.clip_by_global_norm(1), optimizer)


@pytest.mark.parametrize("rules", [ADAGRAD, (optax.sgd(0.3), rowbank.SGD(0.3))])
@pytest.mark.parametrize("clip", [optax.clip_by_global_norm(1), optax.clip(0.1)])
def test_clipping_counts_the_tables(make_tables, random, rules, clip):
    tables = make_tables("a", "b", optimizer=rules[1])
    twins = Twins(tables, loss, rules[0], functools.partial(optax.chain, clip))
    assert min(twins.step(batch(random)) for _ in range(5)) > 1


def test_the_norm_sums_an_id_across_bags_and_features(make_table):
    tables = rb.Tables({"t": make_table()})
    lookup = tables.lookup({"t": ([7, 7], rowbank.Bags([[7, 7]]), rowbank.Bags([7, 7], [0, 1]))})
    grads = jax.grad(lambda rows: sum(rows["t"][one].sum() for one in lookup.indices["t"]))(
        lookup.rows
    )
    tables.push(lookup, optax.clip_by_global_norm(3).update(grads, ())[0])
    assert (np.linalg.norm(grads["t"].values), tables["t"].lookup(7)) == (6, -3)


def test_the_padding_id_counts_in_no_norm(make_tables, random):
    def masked(params, rows, indices):
        if isinstance(rows["a"], jax.Array):
            rows = jax.tree.map(lambda array: array.at[3].set(0), rows)
        return loss(params, rows, indices)

    twins = Twins(make_tables("a", "b", padding_id=3), masked, wrap=clipped)
    requests = batch(random)
    requests["b"][0] = requests["a"]["x"][1] = 3
    assert twins.step(requests) > 1


@pytest.mark.parametrize("how", ["frozen", "snapshot"])
def test_a_frozen_table_is_as_under_stop_gradient(bank, tables, random, new_name, how):
    def stopped(params, rows, indices):
        if isinstance(rows["b"], jax.Array):
            rows = rows | {"b": jax.lax.stop_gradient(rows["b"])}
        return loss(params, rows, indices)

    if how == "frozen":
        tables["b"].alter(frozen=True)
    else:
        snapshot = bank.snapshot(new_name("snapshot"), tables=tables["b"].name).name
        tables = rb.Tables({"a": tables["a"], "b": bank.table(tables["b"].name, snapshot=snapshot)})
    Twins(tables, stopped, wrap=clipped).step(batch(random))
    assert steps_of(tables) == [1, 0]


def test_training_follows_a_freeze_and_a_thaw_by_somebody_else(bank, tables, caplog):
    other = bank.table(tables["b"].name)
    other.alter(frozen=True)
    train(tables, {"a": [1], "b": [1]})
    assert (steps_of(tables), "has been frozen" in caplog.text) == ([1, 0], True)
    other.alter(frozen=False)
    train(tables, {"a": [1], "b": [1]})
    assert steps_of(tables) == [2, 1]


def test_a_schedule_reaches_the_tables(tables, random):
    schedule = optax.exponential_decay(0.5, 1, 0.5)
    twins = Twins(tables, loss, optax.adagrad(schedule))
    for count in range(4):
        twins.step(batch(random), lr=schedule(count))
    assert steps_of(tables) == [4, 4]


def test_each_table_may_have_its_own_rate(make_table):
    tables = rb.Tables({name: make_table() for name in "ab"})
    train(tables, {"a": [1], "b": [1]}, lr={"a": 0.25})
    assert [table.lookup(1) for table in tables.values()] == [0.5, 2]


def test_apply_if_finite_skips_the_step_of_the_tables_too(make_tables):
    tables = make_tables("a", "b", optimizer=rowbank.SGD(0.1, momentum=0.9))
    twins = Twins(
        tables,
        loss,
        optax.sgd(0.1, momentum=0.9),
        lambda optimizer: optax.apply_if_finite(clipped(optimizer), 5),
    )
    for scale in (1.0, np.nan, np.inf, 1.0):
        twins.step(batch(np.random.default_rng(0)), scale)
    assert steps_of(tables) == [2, 2]


def test_multi_steps_accumulates_the_micro_batches_of_one_lookup(tables, random):
    ours, theirs = (
        optax.MultiSteps(clipped(rule), 3) for rule in (dense_only(ADAGRAD[0]), ADAGRAD[0])
    )

    @functools.partial(jax.jit, static_argnums=0)
    def step(optimizer, state, values, indices, part):
        own = jax.tree.map(lambda leaf: leaf[part], indices)
        return optimizer.update(jax.grad(loss, (0, 1))(*values, own), state)

    plain, requests = (jnp.ones(3), arrays_of(tables)), batch(random, (3, 4))
    lookup = tables.lookup(requests)
    values = plain[0], lookup.rows
    state, plain_state = ours.init(values), theirs.init(plain)
    for part in range(3):
        (_, grads), state = step(ours, state, values, lookup.indices, part)
        tables.push(lookup, grads)
        updates, plain_state = step(theirs, plain_state, plain, requests, part)
        plain = optax.apply_updates(plain, updates)
        assert_close(arrays_of(tables), plain[1])
    assert steps_of(tables) == [1, 1]


def scanned(params, rows, indices):
    def add(total, own):
        return total + loss(params, rows, own), None

    return jax.lax.scan(add, 0.0, indices)[0]


def mapped(params, rows, indices):
    return jax.vmap(jax.checkpoint(loss), (None, None, 0))(params, rows, indices).sum()


def penalized_by_its_gradient(params, rows, indices):
    grads = jax.grad(loss, 1)(params, rows, indices)
    return sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(grads)) / 1e4


def adversarial(params, rows, indices):
    grads = jax.lax.stop_gradient(jax.grad(loss, 1)(params, rows, indices))
    return loss(params, jax.tree.map(lambda row, g: row + 0.01 * jnp.sign(g), rows, grads), indices)


def maximized(params, rows, indices):
    return -loss(params, rows, indices)


@pytest.mark.parametrize(
    "function", [scanned, mapped, penalized_by_its_gradient, adversarial, maximized]
)
def test_transformations_give_an_arrays_result(tables, random, function):
    assert Twins(tables, function, wrap=clipped).step(batch(random, (2, 4))) > 0


def test_a_step_may_donate_the_lookup_and_compute_in_bfloat16(make_table):
    def half(rows, indices):
        return squares(jax.tree.map(lambda leaf: leaf.astype(jnp.bfloat16), rows), indices)

    tables = rb.Tables({"t": make_table()})
    lookup = tables.lookup({"t": rowbank.Bags([1, 2], [0], mode="mean")})
    tables.push(lookup, jax.jit(jax.grad(half), donate_argnums=0)(lookup.rows, lookup.indices))
    assert lookup.rows["t"].values.is_deleted()
    assert tables["t"].lookup([1, 2]).tolist() == [[1], [1]]


def test_a_table_that_is_left_out_of_the_gradient_takes_no_step(tables):
    lookup = tables.lookup({"a": [1], "b": [1]})
    tables.push(lookup, {"b": gradient_of(lookup)["b"]})
    assert steps_of(tables) == [0, 1]


def test_the_next_batch_may_be_looked_up_before_the_push(make_table):
    tables = rb.Tables({"t": make_table()})
    lookups = [tables.lookup({"t": [1, other]}) for other in (2, 3)]
    for lookup in lookups:
        tables.push(lookup, gradient_of(lookup))
    assert tables["t"].lookup([1, 2, 3]).tolist() == [[4], [2], [2]]


def through(transformation):
    def make(lookup, _):
        grads = gradient_of(lookup)
        return transformation.update(grads, transformation.init(grads), lookup.rows)[0]

    return make


def penalized(lookup, _):
    return jax.grad(lambda rows: 1e-6 * jnp.square(rows["b"].values).sum())(lookup.rows)


def scaled(factor):
    return lambda lookup, _: jax.tree.map(lambda leaf: leaf * factor, gradient_of(lookup))


FOREIGN = "not the gradient of this lookup's rows"
BAD_GRADIENTS = {
    "another lookup's": (lambda _, other: gradient_of(other), FOREIGN),
    "a sum over lookups": (lambda *both: jax.tree.map(jnp.add, *map(gradient_of, both)), FOREIGN),
    "the rows": (lambda lookup, _: lookup.rows, FOREIGN),
    "weight decay": (through(optax.add_decayed_weights(1e-6)), FOREIGN),
    "an optimizer's updates": (through(clipped(optax.adam(0.1))), "has been negated"),
    "a penalty on the array": (penalized, FOREIGN),
    "not finite": (scaled(np.inf), "NaN or infinity.*apply_if_finite"),
    "for each example": (scaled(np.ones((2, 1, 1))), "has shape"),
    "with the dense one": (lambda lookup, _: (1.0, gradient_of(lookup)), "a dict with the keys"),
    "empty": (lambda *_: {}, "an empty dict"),
    "an array": (lambda *_: {"a": np.ones((2, 3))}, "which is a Rows"),
    "unknown": (lambda lookup, _: {"c": gradient_of(lookup)["a"]}, "gradient for 'c'"),
    "swapped": (lambda lookup, _: {"a": gradient_of(lookup)["b"]}, "is that of 'b'"),
}


@pytest.mark.parametrize("kind", BAD_GRADIENTS)
def test_a_wrong_gradient_changes_nothing_and_the_right_one_still_applies(tables, kind):
    make, message = BAD_GRADIENTS[kind]
    lookup, other = (tables.lookup({"a": [1, 2], "b": ids}) for ids in ([1, 2], [1, 3]))
    with pytest.raises(rowbank.InvalidArgumentError, match=message) as caught:
        tables.push(lookup, make(lookup, other))
    assert (caught.value.outcome, steps_of(tables)) == (rowbank.WriteOutcome.NOT_APPLIED, [0, 0])
    tables.push(lookup, gradient_of(lookup))
    assert steps_of(tables) == [1, 1]


def test_a_foreign_gradient_is_noticed_when_no_id_repeats(make_table, random):
    tables = rb.Tables({"t": make_table()})
    grads = gradient_of(tables.lookup({"t": np.arange(5)}))
    for _ in range(200):
        with pytest.raises(rowbank.InvalidArgumentError, match=FOREIGN):
            tables.push(tables.lookup({"t": random.integers(2**40, size=5)}), grads)


@pytest.mark.parametrize(
    ("lr", "message"),
    [(optax.constant_schedule(1), r"schedule\(count\)"), ({"c": 1}, "'c'"), (np.nan, "nan")],
)
def test_a_bad_rate_is_refused(tables, lr, message):
    with pytest.raises(rowbank.InvalidArgumentError, match=message):
        train(tables, {"a": [1]}, lr=lr)
    assert steps_of(tables) == [0, 0]


def test_a_lookup_takes_one_push_from_its_own_tables(tables):
    lookup = tables.lookup({"a": [1]})
    with pytest.raises(rowbank.FailedPreconditionError, match="by other Tables"):
        rb.Tables(tables).push(lookup, gradient_of(lookup))
    tables.push(lookup, gradient_of(lookup))
    with pytest.raises(rowbank.FailedPreconditionError, match="pushed already"):
        tables.push(lookup, gradient_of(lookup))
    assert steps_of(tables) == [1, 0]


def test_a_push_inside_jit_is_refused(tables):
    lookup = tables.lookup({"a": [1]})
    with pytest.raises(rowbank.InvalidTypeError, match="cannot be traced"):
        jax.jit(lambda grads: tables.push(lookup, grads))(gradient_of(lookup))


def test_a_job_of_several_processes_is_refused(tables, monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    with pytest.raises(rowbank.FailedPreconditionError, match="this job has 2"):
        train(tables, {"a": [1]})


def test_a_gradient_from_before_a_restore_is_refused(bank, tables, new_name):
    snapshot = bank.snapshot(new_name("snapshot"), tables=tables["a"].name).name
    lookup, before = tables.lookup({"a": range(ROWS)}), arrays_of(tables)
    bank.restore(snapshot)
    tables["a"].reopen()
    with pytest.raises(rowbank.FailedPreconditionError, match="loaded or restored"):
        tables.push(lookup, gradient_of(lookup))
    assert_same(arrays_of(tables), before)


@pytest.mark.parametrize("repeats", [False, True])
def test_a_push_that_timed_out_applies_exactly_once(own_server, repeats):
    with rowbank.connect(own_server.address, timeout=2) as bank:
        tables = rb.Tables({"t": unit_table(bank)})
        train(tables, {"t": [0]})
        lookup = tables.lookup({"t": [1]})
        grads = gradient_of(lookup)
        own_server.freeze()
        with pytest.raises(rowbank.DeadlineExceededError):
            tables.push(lookup, grads)
        own_server.thaw()
        if repeats:
            tables.push(lookup, grads)
        after = tables.lookup({"t": 1})
        assert (after.rows["t"][after.indices["t"]], steps_of(tables)) == (2, [2])
