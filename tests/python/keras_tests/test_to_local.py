"""A copy that needs no server, and its export."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
import rowbank.keras as rb
from keras_tests.helpers import (
    DIM,
    EVERY_ID,
    ROWS,
    assert_close,
    by_tape,
    compiled,
    head,
    ids_input,
)

KEYS = tf.constant([["king", "", "café"], ["never stored", "king", "k" * 300]])
TABLES = {
    "bounded": ({"rows": ROWS}, np.array([[1, 0, 2], [5, 1, 11]])),
    "padded": ({"rows": ROWS, "padding_id": 2}, np.array([[1, 0, 2], [5, 1, 11]])),
    "open": ({"padding_id": -1}, np.array([[2**40, 0, -1], [2**63 - 1, 2**40, -(2**63)]])),
    "half": ({"dtype": "bfloat16"}, np.array([[1, 0, 2], [5, 1, 11]])),
    "keys": ({"keys": "string", "padding_key": ""}, KEYS),
}


@pytest.mark.parametrize(("options", "ids"), TABLES.values(), ids=TABLES)
def test_every_kind_of_table_predicts_the_same_without_a_server(
    bank, make_table, tmp_path, options, ids
):
    table = make_table(DIM, init=rowbank.Normal(std=1), **options)
    table.push(ids[0], np.ones((3, DIM)))
    inputs = keras.Input((3,), dtype="string" if ids is KEYS else "int64")
    masked = keras.layers.GlobalAveragePooling1D()(rb.Embedding(table, mask_zero=True)(inputs))
    model = keras.Model(inputs, head()(masked * rb.EmbeddingBag(table, "sqrtn")(inputs)))
    expected = model(ids)
    local = rb.to_local(model)
    bank.close()
    assert len(local.trainable_weights) == 3  # The two layers are still tied.
    local(ids)
    local.export(tmp_path / "exported", verbose=False)
    local.save(tmp_path / "local.keras")
    loaded = keras.saving.load_model(tmp_path / "local.keras")
    exported = tf.saved_model.load(tmp_path / "exported")
    for one in local, loaded, exported.serve:
        assert_close(one(tf.convert_to_tensor(ids)), expected, 1e-6)


def test_an_open_table_that_stores_nothing_gives_its_initial_values(make_table):
    layer = rb.Embedding(make_table(DIM, init=rowbank.Uniform()))
    ids = tf.ragged.constant([[2**50], [], [1, 2]], tf.int64)
    assert rb.to_local(layer)(ids).to_list() == layer(ids).to_list()


class Tied(keras.Model):
    def __init__(self, bank, name):
        super().__init__()
        rule, start = rowbank.SGD(0.1), rowbank.Normal(std=1)
        table = bank.create_table(name, DIM, rows=ROWS, optimizer=rule, init=start, reset=True)
        self.rows = rb.Embedding(table)

    def call(self, ids):
        return tf.matmul(self.rows(ids[:, 0]), self.rows.full()[:1], transpose_b=True)


def test_a_subclassed_model_is_copied_without_its_constructor_and_trains_on(bank, new_name):
    model = by_tape(compiled(Tied(bank, new_name()), keras.optimizers.SGD(0.1)))
    local = rb.to_local(model)
    assert type(local.rows) is keras.layers.Embedding
    assert_close(by_tape(local)(EVERY_ID), by_tape(model)(EVERY_ID))


def test_sparse_layers_export(bank, new_name, tmp_path):
    class Rows(keras.Layer):
        def __init__(self, weight):
            super().__init__()
            self.weight = weight

        def call(self, x):
            return x @ self.weight.matrix([4, 0, 4]).T

    pattern = np.random.default_rng(0).random((6, 5)) < 0.5
    variable = bank.create_sparse(new_name(), pattern, init=rowbank.Normal(std=1))
    inputs = keras.Input((5,))
    linear = rb.SparseLinear(variable, use_bias=True, activation="tanh")
    linear.bias.assign(np.arange(6.0))
    model = keras.Model(inputs, [linear(inputs), Rows(rb.SparseWeight(variable))(inputs)])
    x = np.random.default_rng(1).normal(size=(2, 5)).astype(np.float32)
    expected, local = model(x), rb.to_local(model)
    bank.close()
    local.export(tmp_path / "exported", verbose=False)
    exported = tf.saved_model.load(tmp_path / "exported")
    for found, wanted in zip(exported.serve(x), expected, strict=True):
        assert_close(found, wanted)
    keras.Sequential([inputs, local.layers[1]]).save(tmp_path / "local.keras")
    assert_close(keras.saving.load_model(tmp_path / "local.keras")(x), expected[0])


def test_what_cannot_be_copied_is_named(make_table, limit):
    class Mine(rb.Embedding):
        pass

    with pytest.raises(rowbank.InvalidTypeError, match="subclass Mine"):
        rb.to_local(keras.Sequential([ids_input(), Mine(make_table())]))
    limit(0)
    with pytest.raises(rowbank.ResourceExhaustedError, match=r"to_local\(\) would fetch"):
        rb.to_local(rb.Embedding(make_table(rows=1)))
