"""What `.keras` and `.weights.h5` files hold, and what is made of them."""

import importlib
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
from keras_tests.helpers import (
    DIM,
    IDS,
    RATE,
    ROWS,
    assert_close,
    fit,
    ids_input,
    simple_model,
)
from rowbank.keras import Embedding, EmbeddingBag

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def trained(table):
    model = simple_model(Embedding(table))
    model.compile("adam", "mse")
    fit(model)
    return model


def test_a_loaded_model_goes_on_as_keras_does_at_the_rate_it_had_reached(twins, tmp_path):
    def halve():
        return [keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)]

    pair = twins().compile(lambda: keras.optimizers.SGD(RATE, clipnorm=0.5))
    pair.fit(callbacks=halve)
    pair.ours.save(tmp_path / "model.keras")
    pair.ours = keras.saving.load_model(tmp_path / "model.keras")
    pair.both = (pair.stock, pair.ours)
    pair.fit(callbacks=halve)
    assert pair.ours.layers[0].table == pair.table


@keras.saving.register_keras_serializable(package="tests")
class Subclassed(keras.Model):
    """Keras builds it, once loaded, by calling it on float32."""

    def __init__(self, rows, **options):
        super().__init__(**options)
        self.rows = rows
        self.head = keras.layers.Dense(1)

    def call(self, ids):
        return self.head(keras.ops.reshape(self.rows(ids), (-1, DIM)))

    def get_config(self):
        return {**super().get_config(), "rows": keras.saving.serialize_keras_object(self.rows)}

    @classmethod
    def from_config(cls, config):
        return cls(**{**config, "rows": keras.saving.deserialize_keras_object(config["rows"])})


@pytest.mark.parametrize(
    "make", [Embedding, EmbeddingBag, lambda table: keras.Sequential([Embedding(table)])]
)
def test_a_subclassed_model_loads_with_all_its_weights(make_table, tmp_path, make):
    ids = IDS[:, :1]
    model = Subclassed(make(make_table(DIM, init=rowbank.Normal(std=1))))
    model.compile("adam", "mse")
    fit(model, ids)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_close(loaded(ids), model(ids))
    assert loaded.optimizer.iterations.numpy() == 6
    with pytest.raises(rowbank.InvalidTypeError, match="float32"):
        loaded(ids.astype(np.float32))


def test_a_function_that_was_traced_to_build_a_model_still_refuses_floats(make_table):
    class Traced(Subclassed):
        @tf.function
        def call(self, ids):
            return self.rows(ids)

    model = Traced(Embedding(make_table()))
    model.rows.build()
    model.head.build((2, 1))
    model.build_from_config({"input_shape": (2, 1)})
    with pytest.raises(tf.errors.InvalidArgumentError, match="ids must be integers"):
        model.call(tf.ones((2, 1)))


def test_the_layers_settings_survive_saving_and_cloning(make_table, tmp_path):
    table = make_table(DIM, init=rowbank.Normal())
    ids, weights = ids_input(), keras.Input((3,))
    plain = Embedding(table, mask_zero=True, trainable=False, dtype="mixed_float16", name="plain")
    bag = EmbeddingBag(table, "sqrtn", mask_zero=True, base_lr=0.5, name="bag")
    model = keras.Model([ids, weights], [plain(ids), bag(ids, weights)])
    model.save(tmp_path / "model.keras")
    data = [IDS, IDS / 7]
    for copy in (
        keras.saving.load_model(tmp_path / "model.keras"),
        keras.models.clone_model(model),
    ):
        for layer in (plain, bag):
            found, expected = copy.get_layer(layer.name).get_config(), layer.get_config()
            assert found | {"table": None} == expected | {"table": None}
        copy.set_weights(model.get_weights())
        assert copy.get_layer("plain").table == copy.get_layer("bag").table != table
        for found, expected in zip(copy(data), model(data), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


def test_a_sequential_without_an_input_keeps_large_ids_once_loaded(make_table, tmp_path):
    table = make_table()
    table.assign([2**24 + 1], [[5]])
    model, ids = keras.Sequential([Embedding(table)]), np.array([[2**24, 2**24 + 1]])
    model(ids)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded(ids).numpy().ravel().tolist() == [0, 5]


def test_another_process_loads_the_model_and_finds_the_table(make_table, tmp_path):
    model = trained(make_table(DIM))
    model.save(tmp_path / "model.keras")
    program = (
        "import keras, numpy, rowbank.keras\n"
        "model = keras.saving.load_model('model.keras')\n"
        f"numpy.save('found.npy', model(numpy.array({IDS.tolist()})))"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "found.npy"), model(IDS))


def test_an_open_connection_points_a_loaded_model_at_the_tables_new_address(tmp_path):
    with rowbank.local(tmp_path / "data") as bank:
        model = trained(bank.create_table("moved", DIM))
        expected = model(IDS)
        model.save(tmp_path / "model.keras")
    with rowbank.local(tmp_path / "data") as bank:
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        assert loaded.layers[0].table.bank is bank
        np.testing.assert_array_equal(loaded(IDS), expected)


@pytest.mark.parametrize("options", [{}, {"rows": ROWS}, {"dtype": "bfloat16"}], ids=str)
def test_a_file_goes_on_bit_for_bit_on_another_cluster(tmp_path, options):
    with rowbank.local(memory="128MiB") as bank:
        model = trained(bank.create_table("moved", DIM, optimizer=rowbank.Adam(0.1), **options))
        model.save(tmp_path / "model.keras")
        fit(model)
        expected = model(IDS)
    with rowbank.local(memory="128MiB") as bank:
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        fit(loaded)
        np.testing.assert_array_equal(loaded(IDS), expected)
        assert bank.table("moved").describe().step == 12


def test_loading_leaves_the_live_table_until_the_loaded_model_trains(make_table, tmp_path):
    table = make_table(DIM)
    model = trained(table)
    model.save(tmp_path / "model.keras")
    saved = model(IDS)
    fit(model)
    newest = model(IDS)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(IDS), saved)
    assert table.describe().step == 12
    fit(loaded)
    assert loaded.layers[0].table == table
    np.testing.assert_array_equal(loaded(IDS), newest)
    fit(loaded)
    np.testing.assert_array_equal(model(IDS), newest)


def test_a_model_that_never_trained_keeps_its_rows_when_its_file_does(make_table, tmp_path):
    model = simple_model(Embedding(make_table(DIM, init=rowbank.Normal(std=1))))
    model.save(tmp_path / "model.keras")
    before = model(IDS)
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.set_weights([np.ones((2, DIM)), *loaded.get_weights()[1:]])
    loaded.compile("sgd", "mse")
    fit(loaded)
    np.testing.assert_array_equal(model(IDS), before)


def test_a_model_whose_bank_is_closed_holds_up_no_other(server, new_name, tmp_path):
    with rowbank.connect(server) as bank:
        old = trained(bank.create_table(new_name(), DIM))
        old.save(tmp_path / "model.keras")
    with rowbank.connect(server) as bank:
        fit(keras.saving.load_model(tmp_path / "model.keras"))
        assert bank.table(old.layers[0].table.name).describe().step == 12


def test_above_the_limit_a_file_names_a_snapshot_that_pruning_spares(tmp_path, limit):
    limit(0)
    with rowbank.local(memory="128MiB") as bank:
        model = trained(bank.create_table("large", DIM, optimizer=rowbank.Adam()))
        model.save(tmp_path / "model.keras")
        model.save_weights(tmp_path / "model.weights.h5")
        tf.train.Checkpoint(model).write(tmp_path / "checkpoint")
        needed = set(bank.snapshots())
        model.get_weights()
        assert len(needed) == 3 == len(bank.snapshots()) - 1
        bank.prune_snapshots(tmp_path, older_than=0)
        assert set(bank.snapshots()) == needed

        for name in needed:
            bank.delete_snapshot(name)
        with pytest.raises(ValueError, match="rows of table 'large'.*has been deleted"):
            model.load_weights(tmp_path / "model.weights.h5")


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_a_save_without_the_servers_keeps_the_last_file(server, new_name, tmp_path, name):
    with rowbank.connect(server) as bank:
        model = trained(bank.create_table(new_name(), DIM))
        save = model.save if name == "model.keras" else model.save_weights
        save(tmp_path / name)
    before = (tmp_path / name).read_bytes()
    with pytest.raises(rowbank.FailedPreconditionError, match="closed"):
        save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == before


def test_files_of_a_bounded_table_and_of_the_keras_layer_load_in_each_other(make_table, tmp_path):
    path = tmp_path / "model.weights.h5"
    ours = simple_model(Embedding(make_table(DIM, rows=ROWS, optimizer=rowbank.Adam())))
    first, second = (simple_model(keras.layers.Embedding(ROWS, DIM)) for _ in range(2))
    for source, target in (first, ours), (ours, second):
        source.save_weights(path)
        target.load_weights(path)
        np.testing.assert_array_equal(target(IDS), first(IDS))

    simple_model(keras.layers.Embedding(ROWS + 1, DIM)).save_weights(path)
    with pytest.raises(ValueError, match=r"must have shape \(12, 4\), not \(13, 4\)"):
        ours.load_weights(path)
    np.testing.assert_array_equal(ours(IDS), first(IDS))


def test_a_newer_format_is_refused(make_table, monkeypatch):
    layer = Embedding(make_table())
    layer.build()
    with monkeypatch.context() as newer:
        newer.setattr("rowbank.keras._packing.FORMAT", 3)
        newer.setattr("rowbank.keras._configs.FORMAT", 3)
        weights, config = layer.get_weights(), layer.get_config()
    for load in lambda: layer.set_weights(weights), lambda: Embedding.from_config(config):
        with pytest.raises(rowbank.FailedPreconditionError, match="format 3 by a newer Rowbank"):
            load()


def test_a_saved_model_that_could_not_run_is_not_written(make_table, tmp_path):
    model = simple_model(Embedding(make_table(DIM)))
    model(IDS)
    with pytest.raises(rowbank.FailedPreconditionError, match="SavedModel.*to_local"):
        tf.saved_model.save(model, tmp_path / "saved")
    with pytest.raises(rowbank.FailedPreconditionError, match="SavedModel.*to_local"):
        model.export(tmp_path / "exported", verbose=False)


def test_another_backend_is_refused_with_the_fix(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "torch")
    monkeypatch.delitem(sys.modules, "rowbank.keras")
    with pytest.raises(ImportError, match="not 'torch': set KERAS_BACKEND=tensorflow"):
        importlib.import_module("rowbank.keras")
