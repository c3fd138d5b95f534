"""A sparse variable's entries as TensorFlow gives them: (indices, values, dense_shape)."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_array_equal

import rowbank

UNIT = rowbank.SGD(lr=1.0)
# With two entries every part has length two, as in (rows, columns, values).
INDICES, VALUES, SHAPE = [[2, 0], [1, 3], [0, 1], [2, 0]], [5, 6, 7, 8], [3, 4]
each_container = pytest.mark.parametrize("convert", [list, np.array, tf.constant, tf.Variable])


def dense_of(indices, values):
    return tf.scatter_nd(indices, tf.cast(values, tf.float32), SHAPE).numpy()


@each_container
@pytest.mark.parametrize("entries", [1, 2, 3, 4])
def test_any_number_of_entries_makes_tensorflows_matrix(bank, new_name, convert, entries):
    indices, values = INDICES[:entries], VALUES[:entries]
    w = bank.create_sparse(new_name(), (convert(indices), convert(values), convert(SHAPE)))
    assert_array_equal(w.to_dense(), dense_of(indices, values))


def test_three_vectors_of_two_stay_rows_columns_and_values(bank, new_name):
    w = bank.create_sparse(new_name(), ([0, 1], [1, 0], [2, 2]), shape=(2, 2))
    w.scatter_add(([0, 1], [1, 0], [2, 2]))
    assert w.to_dense().tolist() == [[0, 4], [4, 0]]


def test_the_parts_of_a_sparse_tensor_open_the_variable_that_it_made(bank, new_name):
    tensor = tf.SparseTensor(INDICES, VALUES, SHAPE)
    w = bank.create_sparse(new_name(), tensor)
    for parts in (
        (tensor.indices, tensor.values, tensor.dense_shape),
        (tensor.indices, tensor.values, tensor.shape),
        (list(map(tuple, INDICES)), VALUES, tuple(SHAPE)),
        tf.compat.v1.SparseTensorValue(INDICES, VALUES, SHAPE),
    ):
        assert bank.create_sparse(w.name, parts) == w
        assert bank.create_sparse(w.name, parts, shape=SHAPE) == w


@pytest.mark.parametrize("values", [VALUES, None])
def test_an_initializer_takes_only_the_pattern(bank, new_name, values):
    w = bank.create_sparse(new_name(), (INDICES, values, SHAPE), init=rowbank.Constant(2))
    assert_array_equal(w.to_dense(), 2 * (dense_of(INDICES, VALUES) != 0))


@pytest.mark.parametrize("indices", [[], np.empty((0, 2)), tf.zeros((0, 2), tf.int64)])
def test_there_may_be_no_entries(bank, new_name, indices):
    w = bank.create_sparse(new_name(), (indices, [], SHAPE))
    w.push((indices, [], SHAPE))
    assert (w.shape, w.nnz) == ((3, 4), 0)


@each_container
def test_every_write_takes_them(bank, new_name, convert):
    w = bank.create_sparse(new_name(), (INDICES, VALUES, SHAPE), optimizer=UNIT)
    expected = tf.Variable(dense_of(INDICES, VALUES))
    indices, values = INDICES[:2], [1.0, 2.0]
    for ours, theirs in (
        (w.scatter_add, expected.scatter_nd_add),
        (w.push, expected.scatter_nd_sub),
        (w.assign, expected.scatter_nd_update),
        (w.scatter_sub, expected.scatter_nd_sub),
        (lambda entries: bank.push_async({w: entries}).result(), expected.scatter_nd_sub),
    ):
        ours((convert(indices), convert(values), convert(SHAPE)))
        theirs(indices, values)
        assert_array_equal(w.to_dense(), expected)


BAD = [
    ((np.transpose(INDICES), VALUES, SHAPE), r"not \(2, 4\); PyTorch's layout"),
    ((torch.tensor(INDICES[:2]), [1, 2], SHAPE), "ambiguous"),
    (([[0], [1], [2]], [1, 2, 3], SHAPE), r"\(entries, 2\).* not \(3, 1\)$"),
    (([[0, 1, 2]], [1], [3, 4, 5]), r"is a matrix, so its shape cannot be \(3, 4, 5\)"),
    (([[0, 1], [2]], [1, 2], SHAPE), "indices must be a dense, rectangular array"),
    (([[0.0, 1.0]], [1], SHAPE), "indices must be integers"),
    ((INDICES, [1, 2], SHAPE), "4 indices, but 2 values"),
    ((INDICES, [VALUES], SHAPE), "values must be a vector"),
    ((INDICES, list("abcd"), SHAPE), "values must be real numbers"),
    ((INDICES, None, SHAPE), "needs init=|not None"),
    ((INDICES, VALUES, [3.0, 4.0]), "dense_shape must be integers"),
    ((INDICES, VALUES, None), "dense_shape must be integers"),
    ((INDICES, VALUES, tf.TensorShape([None, 4])), "dense_shape must be integers"),
    ((INDICES, VALUES, [-1, 4]), "-1"),
    (([[3, 0]], [1], SHAPE), "outside the shape"),
    (([[0, -1]], [1], SHAPE), "outside the shape"),
    (([[0, 1]], [np.nan], SHAPE), "row 0, column 1"),
    (([0, 1], [1.0], SHAPE), r"columns must be integers.* shape \(entries, 2\)"),
    (([0, 1], [1], SHAPE), r"one length.* shape \(entries, 2\)"),
    ((INDICES, INDICES, INDICES), "three vectors"),
]


@pytest.mark.parametrize(("entries", "words"), BAD)
def test_bad_entries_create_nothing_and_change_nothing(bank, new_name, entries, words):
    name = new_name()
    with pytest.raises(rowbank.Error, match=f"{name}.*({words})"):
        bank.create_sparse(name, entries)
    assert name not in bank.tables()
    w = bank.create_sparse(name, (INDICES, VALUES, SHAPE))
    for write in w.push, w.assign:
        with pytest.raises(rowbank.Error, match=f"{name}.*({words})") as raised:
            write(entries)
        assert raised.value.outcome is rowbank.WriteOutcome.NOT_APPLIED
    assert_array_equal(w.to_dense(), dense_of(INDICES, VALUES))


@pytest.mark.parametrize(
    ("matrix", "options", "words"),
    [
        (([0, 1], [1, 0], [2, 2]), {}, r"need shape=.* shape \(entries, 2\)"),
        ((INDICES, VALUES, SHAPE), {"shape": (4, 3)}, r"the matrix is \(3, 4\)"),
        ((INDICES, VALUES), {"shape": SHAPE}, r"give all of \(indices, values, dense_shape\)"),
        ([INDICES, VALUES, SHAPE], {}, "as a tuple"),
    ],
)
def test_a_matrix_that_mixes_two_forms_is_refused(bank, new_name, matrix, options, words):
    with pytest.raises(rowbank.Error, match=words):
        bank.create_sparse(new_name(), matrix, **options)


def test_a_write_must_have_the_variables_shape(bank, new_name):
    w = bank.create_sparse(new_name(), (INDICES, VALUES, SHAPE))
    with pytest.raises(rowbank.InvalidArgumentError, match="dense_shape"):
        w.scatter_add((INDICES, VALUES, [4, 4]))


@pytest.mark.parametrize(
    "form",
    [
        lambda indices: (indices, VALUES, SHAPE),
        lambda indices: (indices[:, 0], indices[:, 1]),
        lambda indices: tf.SparseTensor(indices, VALUES, SHAPE),
        lambda indices: indices,
    ],
)
def test_tensors_that_a_graph_has_yet_to_compute_are_refused(bank, new_name, form):
    create = tf.function(lambda x: bank.create_sparse(new_name(), form(x)), autograph=False)
    with pytest.raises(rowbank.InvalidTypeError, match=r"while tf\.function traces it"):
        create(tf.constant(INDICES, tf.int64))
