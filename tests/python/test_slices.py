import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rowbank
from rowbank import IndexedSlices


def test_indices_of_any_shape_give_one_slice_each():
    random = np.random.default_rng(0)
    ids = random.integers(0, 21, (30, 20, 7))
    values = random.standard_normal((30, 20, 7, 30), np.float32)
    slices = IndexedSlices(values, ids, (22, 30))
    assert len(slices) == 4200
    assert np.shares_memory(slices.values, values)
    expected = np.eye(22)[ids.ravel()].T @ values.reshape(-1, 30)
    assert_allclose(slices.to_dense(), expected, atol=1e-4)
    assert_allclose(slices.coalesce().to_dense(), expected, atol=1e-4)


def test_coalesce_sorts_and_sums():
    slices = IndexedSlices([[1, 2], [3, 4], [5, 6]], [2**62, -1, 2**62]).coalesce()
    assert slices.indices.tolist() == [-1, 2**62]
    assert slices.values.tolist() == [[3, 4], [6, 8]]
    assert slices.dense_shape is None


def test_there_may_be_one_slice_or_none():
    assert IndexedSlices([1, 2], 1, (2, 2)).to_dense().tolist() == [[0, 0], [1, 2]]
    assert IndexedSlices([], [], (1, 2)).coalesce().to_dense().tolist() == [[0, 0]]
    assert len(IndexedSlices([], []).coalesce()) == 0


def test_slices_can_be_pickled():
    slices = pickle.loads(pickle.dumps(IndexedSlices([[1]], [1], (2, 1))))
    assert slices.to_dense().tolist() == [[0], [1]]


@pytest.mark.parametrize("index", [3, -1])
def test_to_dense_refuses_an_index_outside_the_shape(index):
    with pytest.raises(rowbank.OutOfRangeError, match=f"index {index} "):
        IndexedSlices([[1]], [index], (3, 1)).to_dense()


def test_to_dense_needs_a_shape():
    with pytest.raises(ValueError, match="dense_shape"):
        IndexedSlices([[1]], [0]).to_dense()


@pytest.mark.parametrize(
    "arguments",
    [
        ([1, 2], [0, 1]),
        (1, 0),
        ([[1], [2]], [0]),
        ([[1]], [0.0]),
        ([[1]], [0], (3, 2)),
        ([[1]], [0], (3,)),
        ([[1]], [0], (-3, 1)),
    ],
    ids=repr,
)
def test_parts_that_do_not_fit_are_refused(arguments):
    with pytest.raises(rowbank.InvalidArgumentError):
        IndexedSlices(*arguments)


def test_a_push_checks_the_dense_shape(make_table):
    table = make_table(rows=3)
    with pytest.raises(rowbank.InvalidArgumentError, match=table.name):
        table.push(IndexedSlices([[1]], [0], (4, 1)))
    table.push(IndexedSlices([[1]], [0], (3, 1)))
    assert table.to_dense().tolist() == [[-1], [0], [0]]
