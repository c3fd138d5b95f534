"""The TensorFlow programs in examples/sparse/, beside the same computations on dense tensors."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank.keras
from keras_tests.helpers import assert_close
from sparse_data import write_small_data
from support import ROOT, numbers, run_python

RANDOM = np.random.default_rng(0)


def randn(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def descend(model, lr, steps, x, y):
    model.compile(keras.optimizers.SGD(lr), loss="mse")
    losses = []
    for _ in range(steps):
        model.reset_metrics()  # Keras 3.12 would report the mean of all steps.
        losses.append(float(model.train_on_batch(x, y)))
    return losses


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

    class Masked(keras.constraints.Constraint):
        def __call__(self, kernel):
            return kernel * program.MASK.T

    dense = keras.layers.Dense(20, use_bias=False, kernel_constraint=Masked())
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


def test_a_sparse_tensor_is_converted_before_it_is_scaled_or_added(sparse_example):
    program, f = sparse_example("jacobian_keras"), tf.Variable([1.0, 1.0])
    with tf.GradientTape() as tape:
        scaled = tf.sparse.to_dense(program.a * f[0])
    with pytest.raises(tf.errors.InvalidArgumentError):  # The recipe says that TensorFlow fails.
        tape.gradient(scaled, f)
    c, b = program.c(f), program.b
    for mixed in lambda: c + b, lambda: b + c, lambda: c - b:
        with pytest.raises(rowbank.InvalidTypeError, match="from_tensorflow"):
            mixed()


def test_only_some_rows_move_as_tensorflows_sparse_updates_move_them(
    sparse_example, output_of, bank
):
    program = sparse_example("rows_keras")
    assert numbers(output_of(program)) == [95, 97, 3, 5, 7]

    table = program.make_table(bank)
    start = table.to_dense()
    ids = np.random.default_rng(1).integers(80, 100, (12, 4, 3))
    batches = tf.data.Dataset.from_tensor_slices((ids, randn(12, 4, 4)))
    rows, velocity = tf.Variable(start), tf.Variable(tf.zeros_like(start))
    for batch, targets in batches:
        with tf.GradientTape() as tape:
            means = tf.reduce_mean(tf.one_hot(batch, 100), 1) @ rows
            loss = tf.reduce_mean((means - targets) ** 2)
        new = np.unique(batch[batch >= 90])
        gradient = tf.gather(tape.gradient(loss, rows), new)
        tf.raw_ops.ResourceSparseApplyMomentum(
            var=rows.handle, accum=velocity.handle, lr=0.1, grad=gradient, indices=new, momentum=0.9
        )
    program.train_new_rows(table, batches)
    assert_close(table.to_dense(), rows)
    assert np.flatnonzero((table.to_dense() != start).any(1)).tolist() == list(range(90, 100))

    rows.assign = rows.scatter_update
    program.scatter(rows)
    program.scatter(table)
    assert_close(table.to_dense(), rows)
    assert table.lookup([3, 5])[:, 0].tolist() == [2, -1]


def test_a_variable_from_three_parts_trains_as_a_masked_matrix(sparse_example, output_of, bank):
    program = sparse_example("variable_keras")
    assert output_of(program).endswith("values: [1.0, -1.0, 1.0, 5.0]\n")

    dense = tf.Variable([[0, 1.0, 0, 0], [0, 0, 2, 0], [3, 0, 0, 4]])
    mask, x, y = tf.sign(dense), randn(4, 64), randn(3, 64)
    expected = []
    for _ in range(50):
        with tf.GradientTape() as tape:
            expected.append(tf.reduce_mean((dense @ x - y) ** 2))
        dense.assign_sub(0.5 * mask * tape.gradient(expected[-1], dense))
    variable = program.make_variable(bank)
    assert_close(program.train(variable, tf.constant(x), tf.constant(y)), expected)
    assert_close(variable.to_dense(), dense)


def test_pruning_and_tuning_follow_a_masked_dense_kernel(sparse_example, output_of, bank):
    program = sparse_example("pruning_keras")
    _, pruned, tuned, left, _ = numbers(output_of(program))
    assert (tuned < pruned / 2, left) == (True, 205)

    table, (x, y) = program.make_table(bank), program.make_data()
    kernel = tf.Variable(table.to_dense().T)
    optimizer = keras.optimizers.Adagrad(program.RATE, initial_accumulator_value=0, epsilon=1e-20)

    def train(mask):
        for _ in range(program.STEPS):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((x @ (kernel * mask) - y) ** 2)
            optimizer.apply([tape.gradient(loss, kernel)], [kernel])
            yield float(loss)

    before = list(train(1.0))
    least = tf.math.top_k(tf.reshape(abs(kernel), [-1]), 205).values[-1]
    mask = tf.cast(abs(kernel) >= least, tf.float32)
    assert_close(program.prune_and_tune(table, x, y), (before, list(train(mask))), 1e-4)
    found = bank.table("layer").to_dense().T
    assert_close(found, kernel * mask, 1e-4)
    assert np.array_equal(found != 0, mask)


def test_a_gcn_with_trainable_edges_reaches_80_percent_on_cora(sparse_example, bank, test_data):
    program = sparse_example("gcn_keras")
    graph = sparse_example("cora").read_graph(test_data / "cora")
    i, j = np.loadtxt(test_data / "cora/planetoid_edges.tsv", np.int64).T
    linked = np.eye(2708, dtype=np.float32)
    linked[i, j] = linked[j, i] = 1
    scale = linked.sum(1) ** -0.5
    assert_close(program.make_edges(bank, graph).to_dense(), scale[:, None] * linked * scale)
    accuracies = []
    for seed in range(5):
        edges = program.make_edges(bank, graph)
        model, accuracy = program.train(edges, graph, seed)
        accuracies.append(accuracy)
        assert abs(edges.values() - graph.adjacency.values).max() > 0.01
    assert np.mean(accuracies) >= 0.80, accuracies

    adjacency, words = tf.Variable(edges.to_dense()), tf.SparseTensor(*graph.words)
    assert np.array_equal(adjacency != 0, linked)
    with tf.GradientTape(persistent=True) as tape:
        hidden = tf.nn.relu(adjacency @ (tf.sparse.to_dense(words) @ model.first))
        logits = model(words), adjacency @ (hidden @ model.second)
        ours, theirs = (
            tf.nn.sparse_softmax_cross_entropy_with_logits(graph.classes, one)[graph.train]
            for one in logits
        )
    assert_close(*logits, 1e-4)
    assert accuracy == pytest.approx(
        np.mean((np.argmax(logits[1], 1) == graph.classes)[graph.test])
    )
    (found,) = tape.gradient(ours, model.edges.trainable_variables)
    expected = tape.gradient(theirs, adjacency).numpy()[linked == 1]
    assert abs(expected).max() > 0.1
    assert_close(tf.convert_to_tensor(found)[:, 0], expected, 1e-4)


def test_4200_slices_make_the_dense_gradient(sparse_example, make_table):
    table = make_table(30, rows=22, init=rowbank.Normal(std=0.1))
    ids, start = np.random.default_rng(2).integers(0, 22, (30, 20, 7)), table.to_dense()
    slices = sparse_example("memory_network_keras").lookup_gradient(table, tf.constant(ids))
    expected = 2 * np.bincount(ids.ravel())[:, None] * start
    assert slices.values.shape == (4200, 30)
    assert_close(tf.convert_to_tensor(slices), expected, 1e-4)
    assert_close(rowbank.IndexedSlices.from_tensorflow(slices).to_dense(), expected, 1e-4)
    assert_close(table.to_dense(), start - expected, 1e-4)


class DenseMemoryNetwork(keras.Model):
    """Counts each sentence's words, and multiplies the counts by dense matrices."""

    def __init__(self, starts):
        super().__init__()
        self.matrices = [keras.Variable(start) for start in starts]

    def call(self, inputs):
        first, *others = (matrix.value for matrix in self.matrices)
        matrices = [tf.pad(first[1:], [[1, 0], [0, 0]]), *others]
        story, question = (tf.reduce_sum(tf.one_hot(ids, first.shape[0]), -2) for ids in inputs)
        is_filled = tf.cast(story[..., 0] < 7, tf.float32)
        state = question @ matrices[0]
        for hop in range(3):
            scores = tf.einsum("bmw,wd,bd->bm", story, matrices[hop], state)
            attention = tf.nn.softmax(scores + tf.math.log(is_filled))
            state += tf.einsum("bm,bmw,wd->bd", attention, story, matrices[hop + 1])
        return state @ tf.transpose(matrices[3])


def test_a_memory_network_matches_a_dense_one_and_learns_babi(sparse_example, bank, test_data):
    program = sparse_example("memory_network_keras")
    training, test, words = sparse_example("babi").read_task(test_data / "babi")
    tables = program.make_tables(bank, words)
    ours = program.MemoryNetwork(tables)
    theirs = DenseMemoryNetwork([table.to_dense() for table in tables])
    assert_close(
        program.train(ours, keras.optimizers.SGD(), training),
        program.train(theirs, keras.optimizers.SGD(0.01, momentum=0.9), training),
        1e-4,
    )
    for table, matrix in zip(tables, theirs.matrices, strict=True):
        assert table.describe().step == 668
        assert_close(table.to_dense(), matrix, 1e-3)
    assert not tables[0].lookup(0).any()
    assert program.accuracy(ours, test) >= 0.95


def test_the_programs_that_read_a_folder_run(sparse_example, output_of, tmp_path):
    write_small_data(tmp_path)
    assert "test accuracy 100.0%" in output_of(sparse_example("gcn_keras"), tmp_path, "--seeds", 1)
    output = output_of(sparse_example("memory_network_keras"), tmp_path)
    assert re.search(r"4200 slices.*\(22, 30\)\ntest accuracy 100.0%", output)


def test_the_programs_need_no_pytorch():
    code = """
        import glob, sys
        programs = [__import__(file[:-3]) for file in glob.glob("*_keras.py")]
        assert programs and "torch" not in sys.modules
    """
    run_python(code, cwd=ROOT / "examples/sparse")
