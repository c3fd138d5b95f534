"""Sparse variables in a model, beside a dense kernel whose gradient is masked."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
import rowbank.keras as rb
from keras_tests.helpers import RATE, assert_close, eager_and_graph, fit

RANDOM = np.random.default_rng(0)
MASK = RANDOM.random((6, 5)) < 0.5
MASK[4] = False
X, Y = RANDOM.normal(size=(16, 5)).astype(np.float32), RANDOM.normal(size=(16, 6))


@pytest.fixture
def variable(bank, new_name):
    return bank.create_sparse(
        new_name(), MASK, init=rowbank.Normal(std=0.5), optimizer=rowbank.SGD(lr=RATE), seed=1
    )


class Masked(keras.layers.Layer):
    def __init__(self, start):
        super().__init__()
        self.kernel = self.add_weight(start.shape, keras.initializers.Constant(start))
        self.bias = self.add_weight((6,), "zeros")

    def call(self, inputs):
        weight = self.kernel * MASK.astype(self.compute_dtype)
        return tf.tanh(inputs @ tf.transpose(weight) + self.bias)


def used_twice(layer):
    inputs = keras.Input((5,))
    return keras.Model(inputs, layer(layer(inputs)[:, :5]))


def assert_fits_alike(variable, optimizer, tolerance=1e-5, callbacks=list, **options):
    start = variable.to_dense()
    ours, theirs = rb.SparseLinear(variable, use_bias=True, activation="tanh"), Masked(start)
    losses = []
    for layer in ours, theirs:
        model = used_twice(layer)
        model.compile(optimizer(), loss="mse", **options)
        losses.append(fit(model, X, Y, epochs=2, callbacks=callbacks())["loss"])
    assert_close(*losses, tolerance)
    assert_close(variable.to_dense(), theirs.kernel, tolerance)
    assert_close(ours.bias, theirs.bias, tolerance)
    assert abs(variable.to_dense() - start).max() > 4 * tolerance


@pytest.mark.parametrize(
    ("settings", "steps"),
    [({}, 8), ({"global_clipnorm": 0.1}, 8), ({"gradient_accumulation_steps": 2}, 4)],
)
def test_fit_trains_a_layer_that_is_used_twice_with_one_push_a_step(
    variable, pushes, settings, steps
):
    def halving():
        return [keras.callbacks.LearningRateScheduler(lambda epoch: RATE / 2**epoch)]

    assert_fits_alike(variable, lambda: keras.optimizers.SGD(RATE, **settings), callbacks=halving)
    assert pushes == [[variable]] * steps


def test_fit_runs_eagerly_too(variable):
    assert_fits_alike(variable, lambda: keras.optimizers.SGD(RATE, clipnorm=0.1), run_eagerly=True)


@pytest.mark.usefixtures("mixed_float16")
def test_loss_scaling_is_undone(variable):
    assert_fits_alike(variable, lambda: keras.optimizers.SGD(RATE), tolerance=3e-3)


@eager_and_graph
def test_a_custom_loop_joins_all_uses_and_tables_in_one_push(wrap, variable, make_table, pushes):
    table = make_table(2, rows=5, init=rowbank.Normal(std=1), optimizer=rowbank.SGD(lr=RATE))
    weight, rows, embedding = rb.SparseWeight(variable), rb.Embedding(variable), rb.Embedding(table)
    left, right = keras.Variable(variable.to_dense()), keras.Variable(table.to_dense())
    ids = tf.constant([3, 0, 3, 4], tf.int64)

    def ours():
        return weight.matrix() @ embedding, weight.matrix(ids) @ X.T, weight(X.T), rows(ids)

    def theirs():
        matrix = left * MASK.astype(np.float32)
        return matrix @ right, tf.gather(matrix, ids) @ X.T, matrix @ X.T, tf.gather(matrix, ids)

    def step(results, variables):
        optimizer = keras.optimizers.SGD(RATE, global_clipnorm=1.0)
        optimizer.build(variables)

        @wrap
        def run():
            with tf.GradientTape() as tape:
                loss = sum(tf.reduce_sum(tf.sin(one)) for one in results())
            optimizer.apply(tape.gradient(loss, variables))
            return loss

        return run()

    ours()
    found = step(ours, [*weight.weights, *rows.weights, *embedding.weights])
    assert_close(found, step(theirs, [left, right]))
    assert pushes == [[variable, table]]
    assert_close(variable.to_dense(), left)
    assert_close(table.to_dense(), right)


@eager_and_graph
def test_the_default_jacobian_works_by_the_input_and_by_the_values(wrap, variable):
    layer = rb.SparseLinear(variable)

    @wrap
    def jacobians(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            matrix = layer.weight.matrix()
            first, second = layer(x), matrix @ x
        return tape.jacobian(first, x), tape.jacobian(second, matrix.values)

    by_input, by_values = jacobians(tf.constant(X[0]))
    assert_close(by_input, variable.to_dense())
    rows, columns = MASK.nonzero()
    assert_close(by_values, (np.arange(6)[:, None] == rows) * X[0][columns])


def test_a_frozen_layer_and_evaluation_push_nothing(variable, pushes):
    model = keras.Sequential([rb.SparseLinear(variable, trainable=False), keras.layers.Dense(6)])
    model.compile("sgd", loss="mse")
    fit(model, X, Y)
    model.layers[0].trainable = True
    model.evaluate(X, Y, verbose=0)
    assert pushes == []
    assert len(model.trainable_weights) == 3


def test_a_saved_model_has_the_values_and_a_clone_has_its_own(variable, tmp_path):
    inputs = keras.Input((2, 5))
    hidden = rb.SparseLinear(variable, use_bias=True, activation="relu")(inputs)
    model = keras.Model(
        inputs, rb.SparseWeight(variable)(keras.ops.swapaxes(hidden[..., :5], 1, 2))
    )
    assert model.output_shape == (None, 6, 2)
    model.layers[1].bias.assign(np.arange(6.0))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    clone = keras.models.clone_model(model)
    clone.layers[1].bias.assign(np.arange(6.0))
    x, dense = X.reshape(8, 2, 5), variable.to_dense()
    variable.assign(rowbank.PatternValues(2 * variable.values()))
    expected = dense @ np.maximum(x @ dense.T + np.arange(6), 0)[..., :5].swapaxes(1, 2)
    assert_close(loaded.predict(x, verbose=0), expected)
    assert_close(clone(x), expected)
    with rowbank.local(memory="128MiB"):
        variable.bank.close()
        assert_close(keras.saving.load_model(tmp_path / "model.keras")(x), expected)


def test_mistakes_are_named(variable, make_table):
    with pytest.raises(TypeError, match="expected a rowbank.SparseVariable"):
        rb.SparseLinear(make_table())
    with pytest.raises(ValueError, match="axis -1 of input shape to have value 5"):
        rb.SparseLinear(variable)(tf.ones((2, 6)))
    weight = rb.SparseWeight(variable)
    for call, message in [
        (lambda: weight(tf.ones(6)), f"{variable.name}.*cannot multiply"),
        (lambda: weight.matrix([6]), "6 is out of range"),
        (lambda: weight.matrix([0.5]), "must be integers"),
        (lambda: weight.matrix(0), "one-dimensional"),
    ]:
        with pytest.raises(rowbank.Error, match=message):
            call()


def test_a_graph_outlasts_loading_but_not_a_new_pattern(variable, tmp_path):
    model = keras.Sequential([keras.Input((5,)), rb.SparseLinear(variable)])
    model.compile("sgd", loss="mse")
    model.train_on_batch(X, Y)
    rb.save(tmp_path / "save", model)
    model.train_on_batch(X, Y)
    expected = variable.values()
    rb.load(tmp_path / "save", model)
    model.train_on_batch(X, Y)
    assert np.array_equal(variable.values(), expected)

    variable.prune(keep=3)
    variable.reopen()
    with pytest.raises(tf.errors.OpError, match=r"another pattern.*compile\(\) again"):
        model.train_on_batch(X, Y)
    model.compile("sgd", loss="mse")
    model.train_on_batch(X, Y)
    assert_close(model(X), X @ variable.to_dense().T)
