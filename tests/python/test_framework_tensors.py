"""The frameworks' tensors as arguments of the NumPy interface."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_allclose, assert_array_equal

import rowbank
from rowbank import IndexedSlices

IDS = [[1, 4, 1], [0, 4, 2]]
UPSTREAM = np.random.default_rng(0).standard_normal((2, 3, 2), np.float32)


def test_pytorchs_sparse_gradient_is_pushed_as_it_is(make_table):
    embedding = torch.nn.Embedding(5, 2, sparse=True)
    (embedding(torch.tensor(IDS)) * torch.from_numpy(UPSTREAM)).sum().backward()
    gradient = embedding.weight.grad
    table = make_table(2, rows=5)
    table.push(gradient)
    assert_allclose(table.to_dense(), -gradient.to_dense().numpy(), atol=1e-6)
    back = IndexedSlices.from_torch(gradient).to_torch()
    assert back.is_sparse
    assert torch.equal(back.to_dense(), gradient.to_dense())


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
def test_a_matrix_of_sparse_elements_becomes_its_rows(layout):
    dense = torch.tensor([[0.0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]])
    slices = IndexedSlices.from_torch(dense.to_sparse(layout=layout))
    assert slices.indices.tolist() == [1, 3]
    assert_array_equal(slices.to_dense(), dense.numpy())


def test_tensorflows_gradient_is_pushed_as_it_is(make_table):
    variable = tf.Variable(tf.zeros((5, 2)))
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.gather(variable, IDS) * UPSTREAM)
    gradient = tape.gradient(loss, variable)
    dense = tf.convert_to_tensor(gradient).numpy()
    table = make_table(2, rows=5)
    table.push(gradient)
    assert_allclose(table.to_dense(), -dense, atol=1e-6)
    back = IndexedSlices.from_tensorflow(gradient).to_tensorflow()
    assert isinstance(back, tf.IndexedSlices)
    assert_array_equal(tf.convert_to_tensor(back), dense)


def test_tensorflows_slices_need_no_dense_shape(make_table):
    table = make_table()
    table.push(tf.IndexedSlices(tf.constant([[1.0]]), tf.constant([2**40])))
    assert table.lookup(2**40).tolist() == [-1]
    assert IndexedSlices([[1]], [2**40]).to_tensorflow().dense_shape is None


def test_a_push_while_tracing_says_what_to_do(make_table):
    table = make_table()
    step = tf.function(lambda x: table.push(tf.IndexedSlices(x, tf.constant([1]))), autograph=False)
    with pytest.raises(rowbank.InvalidTypeError, match=r"rowbank\.keras"):
        step(tf.ones((1, 1)))


def test_dense_tensors_serve_as_ids_rows_and_rates(make_table):
    table = make_table(2, dtype=torch.float32)
    ones = torch.ones(2, 2, requires_grad=True)
    table.push(torch.tensor([1, 0, 2], dtype=torch.int32)[::2], ones.T, lr=torch.tensor(1.0))
    table.push(torch.tensor([1]), torch.ones(1, 2, dtype=torch.bfloat16))
    table.push(tf.constant([1]), tf.ones((1, 2), tf.bfloat16), lr=tf.constant(2.0))
    table.push(tf.constant([1], tf.uint64), tf.Variable([[1.0, 1.0]]))
    assert table.lookup(tf.constant([1, 2])).tolist() == [[-5, -5], [-1, -1]]


def test_float_or_sparse_ids_and_a_dense_gradient_alone_are_refused(make_table):
    table = make_table()
    ragged = tf.ragged.constant([[1], [2, 3]])
    for ids in (torch.ones(1), tf.ones(1), torch.tensor([1]).to_sparse(), ragged):
        with pytest.raises(rowbank.InvalidTypeError, match="ids must be"):
            table.lookup(ids)
    with pytest.raises(rowbank.InvalidTypeError, match="sparse"):
        table.push(torch.ones(3, 1))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (rowbank.SGD, torch.optim.SGD),
        (rowbank.Adagrad, torch.optim.Adagrad),
        (rowbank.RowwiseAdagrad, torch.optim.Adagrad),
        (rowbank.Adam, torch.optim.Adam),
        (rowbank.RowwiseAdam, torch.optim.Adam),
    ],
)
def test_optimizers_have_pytorchs_argument_names_and_defaults(ours, theirs):
    defaults = {name: p.default for name, p in inspect.signature(theirs).parameters.items()}
    defaults.setdefault("decoupled_weight_decay", False)
    assert vars(ours()).items() <= {**defaults, "max_norm": 0}.items()


def test_ftrl_has_keras_defaults():
    ours, theirs = rowbank.Ftrl(), keras.optimizers.Ftrl()
    assert ours.lr == pytest.approx(float(theirs.learning_rate))
    assert ours.lr_power == theirs.learning_rate_power
    assert ours.initial_accumulator_value == theirs.initial_accumulator_value


MATRIX = np.array([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]], np.float32)


@pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")
@pytest.mark.parametrize(
    "convert",
    [
        lambda dense: torch.tensor(dense, requires_grad=True).to_sparse_coo(),
        lambda dense: torch.tensor(dense).to_sparse_csr(),
        lambda dense: torch.tensor(dense).bfloat16().to_sparse_csc(),
        lambda dense: torch.tensor(dense).to_sparse(1),
        lambda dense: torch.sparse_coo_tensor(
            [[3, 1, 1, 3], [1, 2, 0, 1]], [1.0, 2, 1, 2], dense.shape, check_invariants=True
        ),
        tf.sparse.from_dense,
    ],
)
def test_a_sparse_tensor_makes_a_sparse_variable_and_is_its_gradient(bank, new_name, convert):
    w = bank.create_sparse(new_name(), convert(MATRIX), optimizer=rowbank.SGD(lr=3))
    assert_array_equal(w.to_dense(), MATRIX)
    w.push(convert(MATRIX))
    assert_array_equal(w.to_dense(), -2 * MATRIX)


def test_a_sparse_variable_trains_as_pytorch_trains_a_masked_weight(bank, new_name):
    torch.manual_seed(0)
    mask = torch.rand(20, 30) < 0.3
    weight = torch.nn.Parameter(torch.randn(20, 30) * mask)
    w = bank.create_sparse(new_name(), weight, optimizer=rowbank.Adagrad(lr=0.1))
    optimizer = torch.optim.Adagrad([weight], lr=0.1)
    for _ in range(5):
        gradient = torch.randn(20, 30)
        w.push(torch.arange(20), gradient)
        weight.grad = gradient * mask
        optimizer.step()
    assert_allclose(w.to_dense(), weight.detach(), atol=1e-6)
