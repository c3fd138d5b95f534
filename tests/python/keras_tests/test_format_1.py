"""What the Keras layers of 0.1.0 saved.

fixtures/format-1-keras.tar.gz was made once, from `make_model` and `train` below, and is never made
again. It saved `older.weights.h5` after two steps. After three it saved a `.keras` file, weights, a
tf.train.Checkpoint and a rowbank.keras.save. `expected.npy` has the model's predictions at that
moment, and after a fourth step.
"""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
import rowbank.keras
from keras_tests.helpers import assert_close, needs_keras_3_16

IDS = np.array([[0], [1], [2], [1]])


def make_model(bank, **options):
    users = bank.create_table("users", 3, rows=5, optimizer=rowbank.Adam(lr=0.1), **options)
    mask = bank.create_sparse("mask", np.eye(3), optimizer=rowbank.Adagrad(lr=0.1), **options)
    layers = [rowbank.keras.Embedding(users), rowbank.keras.SparseLinear(mask, use_bias=True)]
    model = keras.Sequential([keras.Input((1,), dtype="int64"), *layers, keras.layers.Dense(1)])
    model.compile(keras.optimizers.Adam(0.05), "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def train(model):
    model.train_on_batch(IDS, np.ones((4, 1, 1)))
    model.optimizer.learning_rate = model.optimizer.learning_rate / 2
    return model(IDS)


@pytest.fixture
def archive():
    return "format-1-keras.tar.gz"


def assert_goes_on(model, saved):
    before, after = np.load(saved / "expected.npy")
    assert_close(model(IDS), before)
    assert_close(train(model), after)


@pytest.mark.parametrize(
    "name", [pytest.param("model.keras", marks=needs_keras_3_16), "model.weights.h5", "checkpoint"]
)
def test_a_file_loads_until_its_tables_have_moved_on(old_bank, saved, name):
    def load():
        if name == "model.keras":
            return keras.saving.load_model(saved / name)
        model = make_model(old_bank, resume=name == "checkpoint")
        if name == "checkpoint":
            tf.train.Checkpoint(model=model).read(str(saved / name))
        else:
            model.load_weights(saved / name)
        return model

    with pytest.warns(rowbank.LiveRowsWarning, match="0.1.0 saved no rows"):
        model = load()
    assert_goes_on(model, saved)
    with pytest.raises((ValueError, rowbank.Error), match="holds no rows.*written to since"):
        load()


def test_a_file_is_refused_beside_other_rows_and_the_remedy_loads_the_rest(old_bank, saved):
    model = make_model(old_bank)
    with pytest.raises(ValueError, match="holds no rows.*written to since.*skip_mismatch"):
        model.load_weights(saved / "older.weights.h5")
    for name in "users", "mask":
        old_bank.drop_table(name)
    model = make_model(old_bank)
    with pytest.raises(ValueError, match="holds no rows.*has been reset"):
        model.load_weights(saved / "model.weights.h5")
    model = make_model(old_bank)
    with pytest.warns(UserWarning, match="holds no rows"):
        model.load_weights(saved / "model.weights.h5", skip_mismatch=True)
    assert model.optimizer.iterations.numpy() == 3


@pytest.mark.parametrize("emptied", [False, True])
def test_a_tensorflow_checkpoint_takes_only_rows_that_were_asked_for(old_bank, saved, emptied):
    if emptied:
        old_bank.drop_table("users")
    model = make_model(old_bank, resume=emptied)
    with pytest.raises(rowbank.FailedPreconditionError, match="holds no rows.*resume=True"):
        tf.train.Checkpoint(model=model).read(str(saved / "checkpoint"))


def test_a_save_loads_whatever_has_happened_since(old_bank, saved):
    model = make_model(old_bank)
    for _ in range(2):
        assert rowbank.keras.load(saved / "save", model) == 3
        assert_goes_on(model, saved)
