"""The TensorFlow programs in examples/sparse/, beside the same computations on dense tensors."""

import keras
import numpy as np
import tensorflow as tf

import rowbank.keras
from keras_tests.helpers import assert_close
from support import numbers

RANDOM = np.random.default_rng(0)


def randn(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def descend(model, lr, steps, x, y):
    model.compile(keras.optimizers.SGD(lr), loss="mse")
    return [float(model.train_on_batch(x, y)) for _ in range(steps)]


def test_values_get_their_gradient_and_a_network_trains_through_them(sparse_example, output_of):
    program = sparse_example("values_keras")
    first, second = output_of(program).splitlines()
    assert first.endswith("[1.0, 1.0, 1.0]")
    assert numbers(second)[1] < numbers(second)[0] / 10

    ours, theirs = program.make_network(), program.make_network()
    x, vector, y = randn(32, 4), tf.constant(randn(3)), randn(32, 3)
    dense = keras.layers.Lambda(lambda values: tf.linalg.matvec(tf.linalg.diag(values), vector))
    expected = descend(keras.Sequential([theirs, dense]), 0.05, 100, x, y)
    assert_close(program.train(ours, x, vector, y), expected)
    for found, wanted in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        assert_close(found, wanted)


def test_a_sparse_layer_trains_as_a_masked_one_and_keeps_its_zeros(sparse_example, output_of, bank):
    program = sparse_example("layer_keras")
    first, last, outside = numbers(output_of(program))
    assert (last < first / 100, outside) == (True, 0)

    weight, x, y = program.make_weight(bank), randn(64, 20), randn(64, 20)
    dense = keras.layers.Dense(
        20, use_bias=False, kernel_constraint=lambda kernel: kernel * program.MASK.T
    )
    model = keras.Sequential([keras.Input((20,)), dense])
    model.set_weights([weight.to_dense().T])
    assert_close(program.train(weight, x, y), descend(model, 1.0, 50, x, y))
    assert_close(weight.to_dense().T, dense.kernel)
    assert np.array_equal(weight.to_dense() != 0, program.MASK)


def test_the_jacobian_of_a_sparse_sum_is_the_dense_one(sparse_example, output_of):
    program = sparse_example("jacobian_keras")
    f = tf.Variable([1.0, 1.0])
    with tf.GradientTape() as tape:
        c = tf.eye(2) * f[0] + tf.constant([[0.0, -1.0], [-1.0, 0.0]]) * f[1]
    expected = tape.jacobian(c, f)
    assert isinstance(program.c(f), rowbank.keras.SparseMatrix)
    for jacobians in program.jacobians, tf.function(program.jacobians):
        of_values, of_matrix = jacobians(f)
        assert np.array_equal(of_matrix, expected)
        assert np.array_equal(of_values, tf.gather_nd(expected, program.c(f).indices))
    assert str(of_matrix.numpy().tolist()) in output_of(program)
