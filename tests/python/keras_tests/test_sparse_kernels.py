"""The servers' momentum and FTRL, against TensorFlow's sparse kernels."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
from keras_tests.helpers import assert_close, column
from rowbank.keras import Embedding

ROWS, DIM, STEPS = 40, 19, 100


def momentum_kernel(settings, matrix):
    velocity = tf.Variable(tf.zeros_like(matrix))
    return lambda ids, gradient: tf.raw_ops.ResourceSparseApplyMomentum(
        var=matrix.handle,
        accum=velocity.handle,
        lr=settings.lr,
        grad=gradient,
        indices=ids,
        momentum=settings.momentum,
        use_nesterov=settings.nesterov,
    )


def ftrl_kernel(settings, matrix):
    accumulator = tf.Variable(tf.fill(matrix.shape, settings.initial_accumulator_value))
    linear = tf.Variable(tf.zeros_like(matrix))
    return lambda ids, gradient: tf.raw_ops.ResourceSparseApplyFtrlV2(
        var=matrix.handle,
        accum=accumulator.handle,
        linear=linear.handle,
        grad=gradient,
        indices=ids,
        lr=settings.lr,
        l1=settings.l1,
        l2=settings.l2 + settings.beta / (2 * settings.lr),  # As TensorFlow's optimizers pass beta.
        l2_shrinkage=settings.l2_shrinkage,
        lr_power=settings.lr_power,
    )


@pytest.mark.parametrize(
    "settings",
    [
        rowbank.SGD(lr=0.05, momentum=0.9),
        rowbank.SGD(lr=0.05, momentum=0.9, nesterov=True),
        rowbank.Ftrl(lr=0.1),
        rowbank.Ftrl(lr=0.1, l1=0.5),
        rowbank.Ftrl(lr=0.1, l2=0.5),
        rowbank.Ftrl(lr=0.1, l2_shrinkage=0.1),
        rowbank.Ftrl(lr=0.1, beta=0.3),
        rowbank.Ftrl(lr=0.1, lr_power=-0.3),
        rowbank.Ftrl(lr=0.1, lr_power=0.0),
        rowbank.Ftrl(0.1, -0.7, 0.5, l1=0.5, l2=0.2, l2_shrinkage=0.05, beta=0.3),
    ],
)
def test_a_hundred_steps_match_the_kernel(make_table, settings):
    random = np.random.default_rng(7)
    start = random.normal(0, 0.5, (ROWS, DIM)).astype(np.float32)
    matrix = tf.Variable(start)
    kernel = (ftrl_kernel if isinstance(settings, rowbank.Ftrl) else momentum_kernel)(
        settings, matrix
    )
    table = make_table(DIM, rows=ROWS, optimizer=settings)
    layer = Embedding.from_pretrained(start, table, trainable=True)
    optimizer = keras.optimizers.SGD()

    def gradient(lookup, variable, ids, targets):
        with tf.GradientTape() as tape:
            loss = 0.25 * tf.reduce_sum((lookup(ids) - targets) ** 2)
        return tape.gradient(loss, variable)

    @tf.function
    def train(ids, targets):
        optimizer.apply([gradient(layer, layer.weights[0], ids, targets)], layer.weights)
        slices = gradient(lambda ids: tf.gather(matrix, ids), matrix, ids, targets)
        # TensorFlow's optimizers sum duplicates before they call a kernel.
        distinct, places = tf.unique(slices.indices)
        kernel(distinct, tf.math.unsorted_segment_sum(slices.values, places, tf.size(distinct)))

    layer.build()
    for _ in range(STEPS):
        ids = random.integers(0, ROWS - 5, 12)
        ids[-1] = ids[0]
        train(ids, random.normal(0, 1, (12, DIM)).astype(np.float32))

    found = table.to_dense()
    np.testing.assert_allclose(found, matrix.numpy(), rtol=0, atol=1e-5)
    np.testing.assert_array_equal(found[-5:], start[-5:])
    assert (found[:-5] != start[:-5]).all()
    if getattr(settings, "l1", 0):
        assert (found == 0).any()


def test_push_takes_tensorflows_indexed_slices_as_they_are(make_table):
    matrix = tf.Variable(tf.zeros((5, 2)))
    with tf.GradientTape() as tape:
        loss = tf.gather(matrix, [[1, 3], [3, 3]]) * [1.0, 2.0]
    gradient = tape.gradient(loss, matrix)
    assert isinstance(gradient, tf.IndexedSlices)
    table = make_table(2, rows=5)
    table.push(gradient)
    assert_close(table.to_dense(), -tf.convert_to_tensor(gradient))


def test_push_takes_a_layers_gradient(make_table):
    layer = Embedding(make_table())
    with tf.GradientTape() as tape:
        rows = layer(tf.constant([2**40, -1, -1]))
    layer.table.push(tape.gradient(rows, layer.weights[0]))
    assert column(layer.table, [2**40, -1]) == [-1, -2]
