"""Layers over tf.string, beside Keras's own over the keys' places in a vocabulary."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
import rowbank.keras
from collisions import FIRST, SECOND
from keras_tests.helpers import (
    DIM,
    IDS,
    RATE,
    ROWS,
    START,
    assert_close,
    column,
    eager_and_graph,
    fit,
    head,
)
from rowbank.keras import _keys

WORDS = np.array([b"", b"\xff\0", "é".encode(), *(b"w%d" % n for n in range(ROWS - 3))], object)


@pytest.fixture
def words(make_table):
    return make_table(keys="string")


def gradients_of(layer, keys):
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(layer(keys))
    variables = layer.trainable_weights
    return list(zip(tape.gradient(loss, variables), variables, strict=True))


@pytest.mark.parametrize(
    "options", [{}, {"gradient_accumulation_steps": 2, "global_clipnorm": 0.1}], ids=str
)
def test_fit_trains_as_keras_does_and_the_model_loads(make_table, options, tmp_path):
    table = make_table(DIM, keys="string", optimizer=rowbank.SGD(lr=RATE))
    table.assign(WORDS, START)
    stock = keras.layers.Embedding(ROWS, DIM, weights=[START], mask_zero=True)
    ours = rowbank.keras.Embedding(table, mask_zero=True)
    ids = np.where(np.arange(3) == 0, np.maximum(IDS, 1), IDS)  # No sample is all masked.
    keys = tf.constant(WORDS[ids].tolist())
    losses = []
    for layer, dtype, data in ((stock, "int64", ids), (ours, "string", keys)):
        given = keras.Input((3,), dtype=dtype)
        model = keras.Model(given, head()(keras.layers.GlobalAveragePooling1D()(layer(given))))
        model.compile(keras.optimizers.SGD(RATE, **options), loss="mse")
        losses.append(fit(model, data)["loss"])
    assert_close(*losses)
    assert_close(table.lookup(WORDS), stock.embeddings.numpy())
    assert not np.allclose(table.lookup(WORDS), START)

    model.save(tmp_path / "model.keras")
    assert_close(keras.models.load_model(tmp_path / "model.keras")(keys), model(keys))


def test_a_sequential_needs_no_input(words):
    model = keras.Sequential([rowbank.keras.EmbeddingBag(words, "sum")])
    model.compile(keras.optimizers.SGD(1.0), loss=lambda _, rows: keras.ops.sum(rows))
    fit(model, tf.constant([["a", "b"], ["a", "a"]]), np.zeros(2))
    assert column(words, ["a", "b"]) == [-3, -1]


@eager_and_graph
def test_ragged_and_sparse_keys_are_pooled_without_the_padding(make_table, wrap):
    table = make_table(keys="string", padding_key="<pad>")
    table.assign(["a", "b", ""], [[2], [4], [9]])
    ragged = tf.ragged.constant([["a", "<pad>", "b"], [], ["", "a"]])
    bag, plain = rowbank.keras.EmbeddingBag(table, mask_zero=True), rowbank.keras.Embedding(table)
    for keys in (ragged, ragged.to_sparse()):
        assert wrap(bag)(bag.prefetch(keys)).numpy().tolist() == [[3], [0], [2]]
    assert wrap(plain)(ragged).to_list() == [[[2], [0], [4]], [], [[9], [2]]]
    assert wrap(plain)(ragged.to_sparse())[:, :, 0].numpy().tolist() == [
        [2, 0, 4],
        [0] * 3,
        [9, 2, 0],
    ]
    assert table.lookup(tf.constant("b")).tolist() == [4]


def test_a_lookup_in_a_branch_trains(words):
    layer, optimizer = rowbank.keras.Embedding(words), keras.optimizers.SGD(1.0)
    layer.build()

    @tf.function
    def step(left):
        with tf.GradientTape() as tape:
            rows = tf.cond(
                left, lambda: layer(tf.constant(["l"])), lambda: layer(tf.constant(["r"]))
            )
        optimizer.apply(tape.gradient(rows, layer.trainable_weights), layer.trainable_weights)

    for left in (True, False, True):
        step(tf.constant(left))
    assert column(words, ["l", "r"]) == [-2, -1]


def test_a_gradient_may_be_applied_late_but_keys_are_not_kept_for_ever(words, monkeypatch):
    monkeypatch.setattr(_keys, "_KEPT", 2)
    layer, optimizer = rowbank.keras.Embedding(words), keras.optimizers.SGD(1.0)
    old = gradients_of(layer, tf.constant(["old"]))
    optimizer.apply_gradients(gradients_of(layer, tf.constant(["a", "b"])))
    optimizer.apply_gradients(old)
    assert column(words, ["old", "a"]) == [-1, -1]
    optimizer.apply_gradients(gradients_of(layer, tf.constant(["c", "d"])))
    with pytest.raises(rowbank.InvalidArgumentError, match="no row without its key"):
        optimizer.apply_gradients(old)


def test_keys_that_collide_across_layers_are_not_summed(words):
    layers = rowbank.keras.Embedding(words), rowbank.keras.Embedding(words)
    gradients = [
        *gradients_of(layers[0], tf.constant([FIRST])),
        *gradients_of(layers[1], tf.constant([SECOND])),
    ]
    with pytest.raises(rowbank.InvalidArgumentError, match="collides"):
        keras.optimizers.SGD(1.0).apply_gradients(gradients)
    assert len(words) == 0


def test_the_wrong_kind_of_input_is_refused(words, make_table):
    with pytest.raises(rowbank.InvalidTypeError, match="keys must be strings, not int64"):
        rowbank.keras.Embedding(words)(keras.Input((3,), dtype="int64"))
    with pytest.raises(rowbank.InvalidTypeError, match='created with keys="string"'):
        rowbank.keras.Embedding(make_table())(tf.constant(["7"]))
