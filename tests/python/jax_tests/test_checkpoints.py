"""State dicts, copies, and starting again."""

import copy
import io
import json
import pickle

import jax
import numpy as np
import pytest

import rowbank
import rowbank.jax as rb
from jax_tests.helpers import DIM, ROWS, arrays_of, assert_same, gradient_of, steps_of, train

KINDS = {
    "bounded": {"rows": ROWS, "padding_id": 0, "optimizer": rowbank.Adagrad(0.1, lr_decay=0.5)},
    "open": {"optimizer": rowbank.Adam(0.1)},
    "keys": {"keys": "string", "optimizer": rowbank.RowwiseAdagrad(0.1)},
    "half": {"dtype": "bfloat16", "optimizer": rowbank.SGD(0.1)},
    "unused": {},
}
IDS = {"a": [1, 2], "b": [2, 3]}


@pytest.fixture(scope="module")
def other_cluster():
    with rowbank.local(shards=3) as bank:
        yield bank


@pytest.fixture
def create(bank, new_name):
    """Creates tables "a" and "b" as a program would, each time with the same names."""
    prefix = new_name()

    def run(on=bank, **options):
        options = {"rows": ROWS, **options}
        return rb.Tables({name: on.create_table(prefix + name, DIM, **options) for name in "ab"})

    return run


def all_kinds(bank, prefix):
    return rb.Tables({k: bank.create_table(prefix + k, DIM, **KINDS[k]) for k in KINDS})


def requests_for(ids):
    wide = ids + 2**40
    return {"bounded": ids, "open": wide, "keys": ids.astype(str), "half": wide, "unused": ids}


def run_steps(tables, steps):
    for step in steps:
        requests = requests_for(np.random.default_rng(step).integers(ROWS, size=16))
        del requests["unused"]
        train(tables, requests)
    every = requests_for(np.arange(ROWS))
    return {name: tables[name].lookup(ids) for name, ids in every.items()}, steps_of(tables)


def test_training_resumes_bit_for_bit_in_place_under_other_names_and_on_another_cluster(
    bank, other_cluster, new_name, any_size
):
    tables = all_kinds(bank, new_name())
    run_steps(tables, range(3))
    state = pickle.loads(pickle.dumps(tables.state_dict()))
    expected = run_steps(tables, range(3, 6))
    elsewhere = all_kinds(other_cluster, new_name())
    resumed = [tables, all_kinds(bank, new_name())]
    if any_size == "inline":
        resumed.append(elsewhere)
    else:
        with pytest.raises(rowbank.NotFoundError, match=rb.snapshot_of(state)):
            elsewhere.load_state_dict(state)
    for one in resumed:
        one.load_state_dict(jax.device_put(state))
        assert_same(run_steps(one, range(3, 6)), expected)


def test_a_state_dict_keeps_its_moment_and_has_the_whole_matrix(tables):
    train(tables, IDS)
    state, arrays = tables.state_dict(), arrays_of(tables)
    train(tables, IDS)
    assert_same({name: entry["rows"] for name, entry in state.items()}, arrays)
    assert rb.snapshot_of(state) is None


def test_a_resumed_run_pads_its_bags_as_the_first_did(make_tables):
    first, second = make_tables("a"), make_tables("a")
    first.lookup({"a": rowbank.Bags([1] * 99, [0])})
    second.load_state_dict(first.state_dict())
    lookups = [one.lookup({"a": rowbank.Bags([1], [0])}) for one in (first, second)]
    assert_same(*((one.rows, one.indices) for one in lookups))


def test_a_load_keeps_the_rate_that_the_program_asks_for(make_table, any_size):
    saved, tables = (rb.Tables({"t": make_table(optimizer=rowbank.SGD(lr))}) for lr in (0.25, 1))
    train(saved, {"t": [1]})
    tables.load_state_dict(saved.state_dict())
    train(tables, {"t": [1]})
    assert tables["t"].lookup(1) == 1.5


def test_pruning_spares_the_one_snapshot_of_the_large_tables(other_cluster, create, tmp_path):
    tables = rb.Tables({**create(other_cluster), "small": other_cluster.create_table("small", 1)})
    rowbank.set_max_tensor_bytes(16)
    try:
        name = rb.snapshot_of(tables.state_dict())
    finally:
        rowbank.set_max_tensor_bytes(None)
    other_cluster.prune_snapshots(tmp_path, older_than=0)
    assert list(other_cluster.snapshot_tables(name)) == [tables[one].name for one in "ab"]


def test_a_load_leaves_the_old_rows_in_a_snapshot(bank, make_tables, any_size):
    tables = make_tables("a")
    state = tables.state_dict()
    train(tables, {"a": [1]})
    before, trained = set(bank.snapshots()), tables["a"].to_dense()
    tables.load_state_dict(state)
    (undo,) = set(bank.snapshots()) - before
    assert_same(bank.table(tables["a"].name, snapshot=undo).to_dense(), trained)


@pytest.mark.parametrize("where", ["another job", "this process"])
def test_an_evaluator_loads_while_the_trainer_goes_on(bank, server, create, any_size, where):
    trainer = create()
    train(trainer, IDS)
    state, saved = trainer.state_dict(), arrays_of(trainer)
    train(trainer, IDS)
    with rowbank.connect(server) as connection:
        evaluator = create(connection if where == "another job" else bank)
        evaluator.load_state_dict(state)
        train(trainer, IDS)
        assert_same(arrays_of(evaluator), saved)
    assert [bank.table(one.name).describe().step for one in trainer.values()] == [3, 3]


def test_a_load_leaves_a_resumed_model_alone_before_its_first_step(create, any_size):
    earlier = create()
    state, saved = earlier.state_dict(), arrays_of(earlier)
    train(earlier, IDS)
    trained = arrays_of(earlier)
    del earlier
    resumed, evaluator = create(resume=True), create()
    evaluator.load_state_dict(state)
    assert_same((arrays_of(resumed), arrays_of(evaluator)), (trained, saved))


def test_a_load_leaves_a_frozen_table_alone(bank, tables, any_size):
    state, saved, name = tables.state_dict(), arrays_of(tables), tables["a"].name
    train(tables, IDS)
    tables["a"].alter(frozen=True)
    frozen = tables["a"].to_dense()
    tables.load_state_dict(state)
    assert_same((arrays_of(tables), bank.table(name).to_dense()), (saved, frozen))


def test_a_table_that_is_read_in_a_snapshot_is_saved_and_loaded(bank, tables, new_name, any_size):
    train(tables, IDS)
    snapshot = bank.snapshot(new_name("snapshot"), tables=tables["a"].name).name
    reader = rb.Tables({"a": bank.table(tables["a"].name, snapshot=snapshot)})
    state, saved = reader.state_dict(), arrays_of(reader)
    reader.load_state_dict(state)
    assert_same(arrays_of(reader), saved)
    assert rb.snapshot_of(state) is None


def test_a_gradient_from_before_a_load_is_refused(tables):
    lookup = tables.lookup(IDS)
    tables.load_state_dict(tables.state_dict())
    with pytest.raises(rowbank.FailedPreconditionError, match="before the tables were loaded"):
        tables.push(lookup, gradient_of(lookup))


@pytest.mark.parametrize(
    "difference",
    [{"dim": DIM + 1}, {"rows": ROWS + 1}, {"rows": None}, {"optimizer": rowbank.Adam()}],
    ids=str,
)
def test_a_state_dict_that_does_not_fit_one_table_changes_none(
    tables, make_table, any_size, difference
):
    train(tables, IDS)
    spec = {"dim": DIM, "rows": ROWS, "optimizer": rowbank.Adagrad()}
    others = rb.Tables({"a": make_table(**spec), "b": make_table(**spec | difference)})
    with pytest.raises(rowbank.InvalidArgumentError, match=others["b"].name):
        others.load_state_dict(tables.state_dict())
    assert (steps_of(others), len(others["a"])) == ([0, 0], 0)


def newer(entry):
    file = io.BytesIO()
    np.savez(file, header=np.frombuffer(json.dumps({"version": 2}).encode(), np.uint8))
    return entry | {"state": np.frombuffer(file.getvalue(), np.uint8)}


def flipped(entry):
    state = entry["state"].copy()
    state[len(state) // 2] ^= 1
    return entry | {"state": state}


DAMAGE = {
    "newer": (newer, rowbank.FailedPreconditionError, "format 2 by a newer Rowbank"),
    "flipped": (flipped, rowbank.DataLossError, "CRC"),
    "cut": (lambda one: one | {"state": one["state"][:-9]}, rowbank.DataLossError, "'b'"),
    "cast": (lambda one: jax.tree.map(np.float32, one), rowbank.DataLossError, "cast to float32"),
    "missing": (lambda one: {"state": one["state"]}, rowbank.DataLossError, "rows"),
    "nan": (lambda one: one | {"rows": one["rows"] * np.nan}, ValueError, "must be finite"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_or_newer_state_dict_changes_nothing(tables, kind):
    damage, error, message = DAMAGE[kind]
    state = tables.state_dict()
    train(tables, IDS)
    with pytest.raises(error, match=message):
        tables.load_state_dict(state | {"b": damage(state["b"])})
    assert steps_of(tables) == [1, 1]


def test_a_state_dict_of_other_tables_is_refused(tables):
    with pytest.raises(rowbank.InvalidArgumentError, match=r"\['a'\], but the model has"):
        tables.load_state_dict({"a": tables.state_dict()["a"]})


def test_a_load_that_stopped_half_way_has_to_be_repeated(tables, monkeypatch):
    state = tables.state_dict()
    train(tables, IDS)

    def interrupt(contents):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(tables._placements["b"], "load", interrupt)
        with pytest.raises(KeyboardInterrupt):
            tables.load_state_dict(state)
    for call in (lambda: tables.lookup(IDS), tables.state_dict):
        with pytest.raises(rowbank.FailedPreconditionError, match="call it again"):
            call()
    tables.load_state_dict(state)
    train(tables, IDS)
    assert steps_of(tables) == [1, 1]


def test_a_deep_copy_has_its_own_rows_and_state_and_a_pickle_is_refused(tables):
    train(tables, IDS)
    twin, before = copy.deepcopy(tables), arrays_of(tables)
    train(tables, IDS)
    assert_same(arrays_of(twin), before)
    train(twin, IDS)
    assert_same(arrays_of(twin), arrays_of(tables))
    with pytest.raises(rowbank.InvalidTypeError, match="state_dict"):
        pickle.dumps(tables)


@pytest.mark.parametrize(("remedy", "steps"), [("resume", 3), ("reset", 1), ("load", 2)])
def test_a_new_run_does_not_train_on_from_an_earlier_one_unasked(server, create, remedy, steps):
    with rowbank.connect(server) as connection:
        earlier = create(connection)
        train(earlier, IDS)
        state = earlier.state_dict()
        train(earlier, IDS)
    del earlier
    tables = create()
    with pytest.raises(rowbank.FailedPreconditionError, match="resume=True.*reset=True"):
        train(tables, IDS)
    assert steps_of(tables) == [2, 2]
    if remedy == "load":
        tables.load_state_dict(state)
    else:
        tables = create(**{remedy: True})
    train(tables, IDS)
    assert steps_of(create(resume=True)) == [steps, steps]


def test_a_second_trainer_joins_a_job_that_is_under_way(server, create):
    first = create()
    train(first, IDS)
    with rowbank.connect(server) as connection:
        train(create(connection), IDS)
    assert steps_of(first) == [2, 2]
