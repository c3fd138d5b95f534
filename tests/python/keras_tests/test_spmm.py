"""rowbank.keras.spmm and SparseMatrix, beside the same computation on dense tensors."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
from keras_tests.helpers import IDS, ROWS, assert_close, eager_and_graph, head, ids_input
from rowbank.keras import SparseMatrix, _kernels, spmm
from support import peak_growth

SHAPE = (6, 5)
# Unsorted and with repeats. The last row and the last column are empty.
INDICES = np.array([[3, 0, 4, 3, 1, 0, 3, 2, 0], [1, 2, 0, 1, 3, 0, 2, 2, 2]]).T
NNZ = len(INDICES)
RANDOM = np.random.default_rng(0)


def randn(*shape):
    return tf.constant(RANDOM.normal(size=shape), tf.float32)


def densified(values, indices=INDICES, shape=SHAPE):
    places = np.zeros((len(indices), *shape), np.float32)
    places[np.arange(len(indices)), indices[:, 0], indices[:, 1]] = 1
    return tf.tensordot(values, places, 1)


def matmul(a, b):
    if b.shape.rank == 1:
        return tf.linalg.matvec(a, b)
    return tf.linalg.matvec(b, a, transpose_a=True) if a.shape.rank == 1 else a @ b


def sparse(values, dense):
    return spmm(INDICES, values, SHAPE, dense)


def reference(values, dense):
    return matmul(densified(values), dense)


def with_gradients(function):
    def both(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
            loss = tf.sin(result)
        return result, *tape.gradient(loss, inputs)

    return both


def assert_same(found, expected):
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        assert isinstance(ours, tf.Tensor)
        assert ours.shape == theirs.shape
        assert_close(ours, theirs)


def any_sizes(function):
    """As tf.function, but the graph knows only the ranks."""

    def call(*inputs):
        specs = [tf.TensorSpec([None] * one.shape.rank, one.dtype) for one in inputs]
        return tf.function(function, input_signature=specs)(*inputs)

    return call


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(_kernels, "_CHUNK", 12)


@pytest.mark.parametrize("wrap", [lambda function: function, any_sizes], ids=["eager", "graph"])
@pytest.mark.parametrize("batch", [(), (4, 1)])
@pytest.mark.parametrize("dense", [(5,), (5, 3), (2, 5, 3)])
def test_it_follows_matmul(wrap, batch, dense):
    inputs = randn(*batch, NNZ), randn(*dense)
    assert_same(wrap(with_gradients(sparse))(*inputs), with_gradients(reference)(*inputs))


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("dense", [(6,), (3, 6), (2, 3, 6)])
def test_the_dense_side_may_come_first(batch, dense):
    inputs = randn(*batch, NNZ), randn(*dense)
    assert_same(
        with_gradients(lambda values, x: x @ SparseMatrix(INDICES, values, SHAPE))(*inputs),
        with_gradients(lambda values, x: matmul(x, densified(values)))(*inputs),
    )


def test_indices_and_shape_may_be_known_only_when_the_graph_runs():
    @any_sizes
    def ours(indices, shape, *inputs):
        return with_gradients(lambda values, x: spmm(indices, values, shape, x))(*inputs)

    shape, inputs = tf.constant(SHAPE), (randn(NNZ), randn(5, 2))
    assert_same(ours(tf.constant(INDICES), shape, *inputs), with_gradients(reference)(*inputs))
    nothing = ours(tf.constant(INDICES[:0]), shape, randn(0), inputs[1])
    assert_same(nothing, [tf.zeros((6, 2)), tf.zeros(0), tf.zeros((5, 2))])
    for arguments, message in [
        ((tf.constant(INDICES + 2), shape, *inputs), "outside a matrix"),
        ((tf.constant(INDICES[1:]), shape, *inputs), "a value for each entry"),
        ((tf.constant(INDICES), shape + 1, *inputs), "a row for each column"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            ours(*arguments)


def test_xla_compiles_it_with_the_tape_inside_or_outside():
    inputs = randn(NNZ), randn(5, 2)
    expected = with_gradients(reference)(*inputs)
    assert_same(tf.function(with_gradients(sparse), jit_compile=True)(*inputs), expected)
    assert_same(with_gradients(tf.function(sparse, jit_compile=True))(*inputs), expected)
    assert_same(with_gradients(tf.function(sparse))(*inputs), expected)


@eager_and_graph
@pytest.mark.parametrize("width", [(), (2,)])
def test_the_default_jacobian_and_second_derivatives_are_the_dense_ones(wrap, width):
    def derivatives(function, *inputs):
        with tf.GradientTape() as outer:
            outer.watch(inputs)
            result, *gradients = with_gradients(function)(*inputs)
            flat = tf.concat([tf.reshape(one, [-1]) for one in (result, *gradients)], 0)
        return outer.jacobian(flat, inputs)

    inputs = randn(NNZ), randn(5, *width)
    assert_same(wrap(derivatives)(sparse, *inputs), derivatives(reference, *inputs))


def test_forward_mode_and_vectorized_map_work():
    def tangent(function):
        with tf.autodiff.ForwardAccumulator(inputs, tangents) as accumulator:
            result = function(*inputs)
        return accumulator.jvp(result)

    inputs, tangents = ((randn(NNZ), randn(5, 2)) for _ in range(2))
    assert_same(tangent(sparse), tangent(reference))
    batch = randn(3, NNZ), randn(3, 5, 2)
    assert_same(tf.vectorized_map(lambda x: sparse(*x), batch), reference(*batch))


@eager_and_graph
@pytest.mark.parametrize("factor", [(), (5,), (6, 1), (2, 6, 5)])
def test_scaling_and_adding_follow_the_dense_matrices(wrap, factor):
    other = np.array([[4, 5], [1, 3], [4, 0]])

    def formula(a, b, f):
        return sum([f * a, -b / (2 + f * f), a * 0.5]) - a

    def ours(a, b, f):
        total = formula(SparseMatrix(INDICES, a, SHAPE), SparseMatrix(other, b, (5, 6)).T, f)
        assert total.values.shape[-1] <= 3 * NNZ + 3
        return total.to_dense() + total.coalesce() @ tf.eye(5)

    def theirs(a, b, f):
        return 2 * formula(densified(a), tf.transpose(densified(b, other, (5, 6))), f)

    inputs = randn(NNZ), randn(3), randn(*factor)
    assert_same(wrap(with_gradients(ours))(*inputs), with_gradients(theirs)(*inputs))


def test_it_converts_from_and_to_tensorflows_sparse_tensors():
    values = randn(NNZ)
    theirs = SparseMatrix(INDICES, tf.ones(NNZ), SHAPE).with_values(values).to_tensorflow()
    assert_same(tf.sparse.to_dense(theirs), densified(values))
    spec = tf.SparseTensorSpec([None, 5], tf.float32)
    back = tf.function(lambda x: SparseMatrix.from_tensorflow(x).to_dense(), input_signature=[spec])
    assert_same(back(theirs), densified(values))


@eager_and_graph
@pytest.mark.parametrize("kind", [tf.Variable, keras.Variable])
def test_a_matrix_that_is_made_once_follows_its_variable(wrap, kind):
    values, x = kind(tf.zeros(NNZ)), randn(5)
    matrix = SparseMatrix(INDICES, values, SHAPE)
    values.assign(randn(NNZ))

    def both(make):
        with tf.GradientTape() as tape:
            result = matmul(make(), x)
        return result, tape.gradient(result, values)

    found = wrap(both)(lambda: (matrix * values[0] - matrix).to_dense() + matrix @ tf.eye(5))
    assert_same(found, both(lambda: densified(values * values[0])))


def test_using_a_matrix_as_a_dense_tensor_is_explained():
    matrix, factor = SparseMatrix(INDICES, tf.ones(NNZ), SHAPE), keras.Variable(2.0)
    for call in (lambda: tf.reduce_sum(matrix)), (lambda: factor * matrix):
        with pytest.raises((TypeError, ValueError), match=r"to_dense\(\).*variable.value"):
            call()
    assert_same((factor.value * matrix).values, (matrix * factor).values)


def test_types_are_promoted_and_halves_summed_as_float32():
    assert spmm([[0, 0]], np.ones(1), (1, 1), tf.ones(1)).dtype == tf.float32
    assert spmm([[0, 0]], [0.1], (1, 1), tf.ones(1, tf.float64)).numpy() == [0.1]
    assert spmm([[0, 0]], tf.ones(1, tf.half), (1, 1), tf.ones(1)).dtype == tf.float32
    assert spmm([], [], (1, 1), [2]).numpy() == [0]
    ones = tf.ones(1024, tf.bfloat16)
    result = spmm(np.zeros((1024, 2), int), ones, (1, 1), ones[:1])
    assert (result.dtype, float(result[0])) == (tf.bfloat16, 1024)


def test_memory_follows_the_entries_and_not_the_shape_or_a_row_for_each(monkeypatch):
    monkeypatch.undo()
    size, entries, width = 20_000, 500_000, 128
    indices = RANDOM.integers(size, size=(entries, 2))
    step = tf.function(with_gradients(lambda *x: spmm(indices, x[0], (size, size), x[1])))
    inputs = tf.zeros(entries), tf.ones((size, width))
    step.get_concrete_function(*inputs)
    with peak_growth() as growth:
        _, of_values, _ = step(*inputs)
    assert growth() < entries * width * 4
    assert (of_values.numpy() == width).all()


def test_fit_trains_the_values_and_a_table_as_the_dense_side(twins, pushes):
    indices = np.stack([np.arange(9) % 3, IDS[:3].reshape(-1)], 1)

    class Mix(keras.layers.Layer):
        def __init__(self, embedding):
            super().__init__()
            self.embedding = embedding
            self.values = self.add_weight((9,), "ones")

        def call(self, ids):
            if isinstance(self.embedding, rowbank.keras.Embedding):
                mixed = spmm(indices, self.values, (3, ROWS), self.embedding)
            else:
                mixed = densified(self.values, indices, (3, ROWS)) @ self.embedding(tf.range(ROWS))
            return self.embedding(ids) * mixed

    both = twins(lambda e: keras.Sequential([ids_input(), Mix(e), keras.layers.Flatten(), head()]))
    both.compile(lambda: keras.optimizers.SGD(0.25, clipvalue=1e3)).fit(IDS[:8], np.ones((8, 1)))
    assert pushes == [[both.table]] * 2


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"indices": tf.zeros((2, 2))}, TypeError, "indices must be integers, not float32"),
        ({"indices": [[0, 0], [1, 3]]}, IndexError, r"entry 1 is in column 3, .* \(2, 3\)"),
        ({"indices": [[0, 0], [-1, 1]]}, IndexError, "entry 1 is in row -1"),
        ({"indices": [[0, 0, 1], [0, 1, 1]]}, ValueError, "transpose them"),
        ({"values": tf.ones(3)}, ValueError, r"shape \(3,\), but the indices name 2 entries"),
        ({"values": ["a", "b"]}, TypeError, "values must be real"),
        ({"shape": (2, -3)}, ValueError, r"shape must be \(rows, columns\)"),
        ({"dense": tf.ones((2, 4))}, ValueError, r"\(2, 3\) by a dense one of shape \(2, 4\)"),
        ({"dense": tf.sparse.eye(3)}, TypeError, "must be dense"),
        ({"dense": keras.Input((3, 3))}, TypeError, r"in a layer's call\(\)"),
        ({"values": tf.ones((2, 2)), "dense": tf.ones((3, 3, 1))}, ValueError, "broadcast"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    good = {"indices": [[0, 0], [1, 2]], "values": [1, 2], "shape": (2, 3), "dense": tf.ones(3)}
    with pytest.raises(error, match=message) as raised:
        spmm(**{**good, **change})
    assert isinstance(raised.value, rowbank.Error)


def test_a_bare_table_or_one_of_another_height_is_refused(make_table):
    with pytest.raises(TypeError, match="an Embedding"):
        sparse(randn(NNZ), make_table(rows=5))
    with pytest.raises(ValueError, match="which has 4 rows"):
        sparse(randn(NNZ), rowbank.keras.Embedding(make_table(rows=4)))
