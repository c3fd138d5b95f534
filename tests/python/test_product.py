"""rowbank.spmm and its backward pass, beside dense arithmetic."""

import numpy as np
import pytest

import rowbank

RANDOM = np.random.default_rng(0)
SHAPE = (6, 5)
# Unsorted and with repeats. The last row and the last column are empty.
ROWS, COLUMNS = RANDOM.integers(0, 5, 24), RANDOM.integers(0, 4, 24)
VALUES = RANDOM.normal(size=24)
MATRIX = np.zeros(SHAPE)
np.add.at(MATRIX, (ROWS, COLUMNS), VALUES)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("width", [(), (1,), (4,), (8,), (16,), (19,)])
def test_the_product_and_its_gradients_are_the_dense_ones(width):
    dense, gradient = RANDOM.normal(size=(5, *width)), RANDOM.normal(size=(6, *width))
    assert_close(rowbank.spmm(np.stack([ROWS, COLUMNS]), VALUES, SHAPE, dense), MATRIX @ dense)
    product = rowbank.SavedProduct((ROWS, COLUMNS), VALUES, SHAPE, dense)
    assert_close(product.dense_gradient(gradient), MATRIX.T @ gradient)
    of_matrix = gradient.reshape(6, -1) @ dense.reshape(5, -1).T
    assert_close(product.value_gradients(gradient), of_matrix[ROWS, COLUMNS])


def test_a_table_gives_only_the_rows_that_are_needed_and_takes_their_gradient(make_table):
    table = make_table(3, rows=5, init=rowbank.Normal(std=1))
    before, gradient = table.to_dense(), RANDOM.normal(size=(6, 3))
    product = rowbank.SavedProduct((ROWS, COLUMNS), VALUES, SHAPE, table)
    assert_close(product.values, MATRIX @ before)
    table.push(product.dense_gradient(gradient))
    assert_close(table.to_dense(), before - MATRIX.T @ gradient)
    assert_close(product.value_gradients(gradient), (gradient @ before.T)[ROWS, COLUMNS])
    assert len(table) == 4


def test_an_unbounded_table_takes_any_number_of_columns(make_table):
    table = make_table(init=rowbank.Constant(2))
    assert rowbank.spmm([[1, 1], [7, 2**61]], [3, 4], (2, 2**62), table).tolist() == [[0], [14]]


def test_no_entries_give_zeros():
    assert rowbank.spmm([[], []], [], (2, 3), np.ones(3)).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"indices": [[0.0, 1.0], [0, 1]]}, TypeError, "indices must be integers"),
        ({"indices": [[0, 1], [0, 3]]}, IndexError, r"entry 1 is in column 3, .* \(2, 3\)"),
        ({"indices": [[-1, 1], [0, 1]]}, IndexError, "entry 0 is in row -1"),
        ({"indices": np.zeros((3, 2), int)}, ValueError, "transpose them"),
        ({"indices": [[0, 1], [0]]}, ValueError, "2 rows and 1 columns"),
        ({"values": [1, 2, 3]}, ValueError, r"values of shape \(3,\)"),
        ({"shape": (2, 3, 4)}, ValueError, r"shape must be \(rows, columns\)"),
        ({"dense": np.ones((2, 2))}, ValueError, r"\(2, 3\) by a dense one of shape \(2, 2\)"),
        ({"dense": np.ones((3, 3, 3))}, ValueError, "a matrix or a vector"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    good = {"indices": [[0, 1], [0, 2]], "values": [1, 2], "shape": (2, 3), "dense": np.ones(3)}
    with pytest.raises(error, match=message):
        rowbank.spmm(**{**good, **change})


def test_a_table_or_a_gradient_of_another_shape_is_refused(make_table):
    with pytest.raises(ValueError, match="which has 4 rows"):
        rowbank.spmm((ROWS, COLUMNS), VALUES, SHAPE, make_table(rows=4))
    with pytest.raises(ValueError, match=r"gradient must have shape \(6,\), not \(5,\)"):
        rowbank.SavedProduct((ROWS, COLUMNS), VALUES, SHAPE, np.ones(5)).dense_gradient(np.ones(5))
