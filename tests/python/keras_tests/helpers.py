"""Models and data for the Keras tests."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
import rowbank.keras

ROWS, DIM, RATE = 12, 4, 0.25
START = np.random.default_rng(0).normal(0, 0.5, (ROWS, DIM)).astype(np.float32)
# Every batch repeats ids, and the last two rows are in none.
IDS = np.random.default_rng(1).integers(0, ROWS - 2, (24, 3))
LABELS = np.random.default_rng(2).normal(0, 1, (24, 1)).astype(np.float32)
# Each batch of four has every row once, so that Keras's dense optimizers and lazy ones agree.
EVERY_ID = (
    np.random.default_rng(3).permuted(np.tile(np.arange(ROWS), (6, 1)), axis=1).reshape(24, 3)
)
ADAM_RULE = rowbank.Adam(0.05, eps=1e-7)

eager_and_graph = pytest.mark.parametrize(
    "wrap", [lambda function: function, tf.function], ids=["eager", "graph"]
)
needs_keras_3_16 = pytest.mark.skipif(keras.__version__.startswith("3.12."), reason="Keras 3.12")


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def head():
    return keras.layers.Dense(1, kernel_initializer=keras.initializers.GlorotUniform(seed=3))


def ids_input(**options):
    return keras.Input((3,), dtype="int64", **options)


def simple_model(embedding):
    return keras.Sequential([ids_input(), embedding, keras.layers.Flatten(), head()])


def fit(model, x=IDS, y=LABELS, **options):
    """Six batches an epoch, in order."""
    options = {"batch_size": 4, "shuffle": False, "verbose": 0, **options}
    return model.fit(x, y, **options).history


def stock_model(**options):
    layer = keras.layers.Embedding(ROWS, DIM, weights=[START], name="embedding", **options)
    return simple_model(layer)


def compiled(model, optimizer=None):
    model.compile(optimizer or keras.optimizers.Adam(ADAM_RULE.lr), "mse")
    return model


def by_fit(model, epochs=1, callbacks=(), x=EVERY_ID):
    fit(model, x, epochs=epochs, callbacks=list(callbacks))
    return model


def by_tape(model, epochs=1, callbacks=(), x=EVERY_ID):
    """Does what `by_fit` does, in an eager loop."""
    callbacks = keras.callbacks.CallbackList(list(callbacks), model=model)
    model.stop_training, model._initial_epoch = False, None
    callbacks.on_train_begin()
    for epoch in range(model._initial_epoch or 0, epochs):
        callbacks.on_epoch_begin(epoch)
        for start in range(0, len(x), 4):
            with tf.GradientTape() as tape:
                errors = model(x[start : start + 4], training=True) - LABELS[start : start + 4]
                loss = tf.reduce_mean(errors**2) + sum(model.losses)
            variables = model.trainable_variables
            model.optimizer.apply(tape.gradient(loss, variables), variables)
        callbacks.on_epoch_end(epoch, {"loss": float(loss)})
        if model.stop_training:
            break
    callbacks.on_train_end()
    return model


def rows_of(model):
    return model.layers[0](np.arange(ROWS)).numpy()


def numbers_of(model):
    """The rows and all other weights, in one vector."""
    return np.concatenate([one.ravel() for one in (rows_of(model), *_others(model))])


def assert_twins(model, stock, tolerance=1e-5):
    assert_close(numbers_of(model), numbers_of(stock), tolerance)


def assert_identical(model, other):
    np.testing.assert_array_equal(numbers_of(model), numbers_of(other))


def unit_model(layer, optimizer=None, **options):
    """A model whose loss is the sum of its rows, so that each id has a gradient of 1."""
    model = keras.Sequential([layer])
    optimizer = optimizer or keras.optimizers.SGD(1.0)
    model.compile(optimizer, loss=lambda _, rows: keras.ops.sum(rows), **options)
    return model


def fit_ids(model, ids, **options):
    """One batch for each list of ids."""
    return fit(model, np.asarray(ids), np.zeros(len(ids)), batch_size=1, **options)


def step(layer, optimizer, ids, gradient=1.0):
    """One step of a custom loop, in which each id has the given gradient."""
    with tf.GradientTape() as tape:
        loss = optimizer.scale_loss(tf.reduce_sum(layer(tf.constant(ids, tf.int64)) * gradient))
    variables = layer.trainable_weights
    optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))


def column(table, ids):
    return table.lookup(ids)[:, 0].tolist()


class Twins:
    """`ours` over a table and `stock` over keras.layers.Embedding, from the same weights."""

    def __init__(self, make_table, build=simple_model, table=None, base_lr=None, **layer):
        self.table = make_table(DIM, **{"optimizer": rowbank.SGD(lr=RATE), **(table or {})})
        self.table.assign(np.arange(ROWS), START)
        self.layer = rowbank.keras.Embedding(self.table, base_lr=base_lr, **layer)
        self.stock_layer = keras.layers.Embedding(ROWS, DIM, weights=[START], **layer)
        self.ours, self.stock = build(self.layer), build(self.stock_layer)
        self.both = (self.stock, self.ours)

    def compile(self, optimizer=lambda: keras.optimizers.SGD(RATE), **options):
        for model in self.both:
            model.compile(optimizer(), loss="mse", **options)
        return self

    def fit(self, *data, callbacks=list, tolerance=1e-5, **options):
        """Trains both, and checks that they learned the same."""
        stock, ours = (fit(model, *data, callbacks=callbacks(), **options) for model in self.both)
        for name, values in stock.items():
            assert_close(ours[name], values, tolerance)
        self.assert_same(tolerance)

    def rows(self):
        return self.table.lookup(np.arange(ROWS))

    def assert_same(self, tolerance=1e-5):
        expected = self.stock_layer.embeddings.numpy()
        assert (np.abs(expected - START).max() > 2 * tolerance) == self.layer.trainable
        assert_close(self.rows(), expected, tolerance)
        for ours, stock in zip(_others(self.ours), _others(self.stock), strict=True):
            assert_close(ours, stock, tolerance)


def _others(model):
    return [weight.numpy() for weight in model.weights if weight.name != "embeddings"]
