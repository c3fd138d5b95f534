"""A saved model refers to its live tables."""

import importlib
import subprocess
import sys

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
from keras_tests.helpers import (
    DIM,
    IDS,
    RATE,
    assert_close,
    column,
    fit,
    fit_ids,
    ids_input,
    simple_model,
    unit_model,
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
    assert pair.ours.layers[0].table == pair.table
    pair.fit(callbacks=halve)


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
            assert copy.get_layer(layer.name).get_config() == layer.get_config()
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


@pytest.mark.parametrize("fate", ["dropped", "reset"])
def test_loading_without_the_rows_is_an_error_naming_the_table(bank, make_table, tmp_path, fate):
    table = make_table(DIM)
    trained(table).save(tmp_path / "model.keras")
    if fate == "dropped":
        bank.drop_table(table.name)
    fresh = bank.create_table(table.name, DIM, reset=True) if fate == "reset" else make_table(DIM)
    with pytest.raises(rowbank.NotFoundError, match=table.name):
        keras.saving.load_model(tmp_path / "model.keras")
    with pytest.raises(ValueError, match=f"{fresh.name}' is empty"):
        simple_model(Embedding(fresh)).load_weights(tmp_path / "model.keras")


def test_weights_load_over_a_copy_of_the_table_with_a_warning(make_table, tmp_path):
    table, copy = make_table(DIM), make_table(DIM)
    model = trained(table)
    model.save(tmp_path / "model.keras")
    copy.assign(IDS, table.lookup(IDS))
    other = simple_model(Embedding(copy))
    with pytest.warns(UserWarning, match=f"{copy.name}' is not the table"):
        other.load_weights(tmp_path / "model.keras")
    np.testing.assert_array_equal(other(IDS), model(IDS))


def test_going_back_to_older_weights_warns_that_the_rows_do_not(make_table, tmp_path):
    model = trained(make_table(DIM))
    model.save_weights(tmp_path / "model.weights.h5")
    model.load_weights(tmp_path / "model.weights.h5")
    stop = keras.callbacks.EarlyStopping("loss", min_delta=100, restore_best_weights=True)
    with pytest.warns(UserWarning, match="stay as they are"):
        fit(model, epochs=3, callbacks=[stop])
    with pytest.warns(UserWarning, match="was at step 6 .* now at step 18"):
        model.load_weights(tmp_path / "model.weights.h5")


def test_resuming_between_two_accumulated_updates_warns(make_table, tmp_path):
    def model():
        return unit_model(Embedding(table), keras.optimizers.SGD(gradient_accumulation_steps=2))

    table = make_table()
    first, second = model(), model()
    fit_ids(first, [[1]])
    first.save_weights(tmp_path / "model.weights.h5")
    second.build((None, 1))
    second.optimizer.build(second.trainable_weights)
    second.load_weights(tmp_path / "model.weights.h5")
    with pytest.warns(UserWarning, match="between two updates"):
        fit_ids(second, [[2]])
    assert column(table, [1, 2]) == [0, -0.5]


def test_a_model_can_be_saved_after_its_connection_is_closed(server, new_name, tmp_path):
    with rowbank.connect(server) as bank:
        model = trained(bank.create_table(new_name(), DIM))
        expected = model(IDS)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(IDS), expected)


def test_weights_of_another_kind_or_a_newer_format_are_refused(make_table, tmp_path):
    path = tmp_path / "model.weights.h5"
    model = simple_model(Embedding(make_table(DIM)))
    simple_model(keras.layers.Embedding(12, DIM)).save_weights(path)
    with pytest.raises(ValueError, match="from_pretrained"):
        model.load_weights(path)
    model.save_weights(path)
    with h5py.File(path, "r+") as file:
        file["layers/embedding/vars/version"][()] = 2
    with pytest.raises(ValueError, match="format 2 by a newer Rowbank"):
        model.load_weights(path)


def test_a_saved_model_that_could_not_run_is_not_written(make_table, tmp_path):
    model = simple_model(Embedding(make_table(DIM)))
    model(IDS)
    with pytest.raises(rowbank.FailedPreconditionError, match="SavedModel"):
        tf.saved_model.save(model, tmp_path / "saved")
    with pytest.raises(rowbank.FailedPreconditionError, match="SavedModel"):
        model.export(tmp_path / "exported", verbose=False)


def test_another_backend_is_refused_with_the_fix(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "torch")
    monkeypatch.delitem(sys.modules, "rowbank.keras")
    with pytest.raises(ImportError, match="not 'torch': set KERAS_BACKEND=tensorflow"):
        importlib.import_module("rowbank.keras")
