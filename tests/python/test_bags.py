import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rowbank

OFFSETS = [0, 3, 3, 4]
IDS = np.array([1, 2, 1, 0, 3, 4, 0, 5, 2])  # 0 is the padding id.
CASES = [*itertools.product(["sum", "mean", "sqrtn"], [False, True]), ("max", False)]


def pool(matrix, weights, mode):
    """The pooled rows, in float64."""
    pooled = np.zeros((len(OFFSETS), matrix.shape[1]))
    for bag, (start, end) in enumerate(itertools.pairwise([*OFFSETS, len(IDS)])):
        kept = [i for i in range(start, end) if IDS[i] != 0]
        if not kept:
            continue
        rows, w = matrix[IDS[kept]], weights[kept]
        divisor = {"mean": w.sum(), "sqrtn": np.sqrt(w @ w)}.get(mode, 1)
        pooled[bag] = rows.max(0) if mode == "max" else w @ rows / divisor
    return pooled


def derivative(function, at):
    steps = 1e-6 * np.eye(at.size).reshape(-1, *at.shape)
    return np.reshape([(function(at + h) - function(at - h)) / 2e-6 for h in steps], at.shape)


@pytest.mark.parametrize(("mode", "weighted"), CASES)
def test_pooling_and_its_gradients_equal_the_formulas(bank, make_table, mode, weighted):
    random = np.random.default_rng(0)
    table = make_table(3, rows=7, padding_id=0, init=rowbank.Normal(std=1), seed=1)
    matrix = table.to_dense().astype(float)
    weights = random.uniform(0.5, 2, len(IDS)) if weighted else np.ones(len(IDS))
    given = weights if weighted else None
    upstream = random.standard_normal((len(OFFSETS), 3))
    by_rows = derivative(lambda m: (pool(m, weights, mode) * upstream).sum(), matrix)

    expected = pool(matrix, weights, mode)
    assert_allclose(table.lookup_pooled(IDS, OFFSETS, given, mode), expected, atol=1e-5)
    request = [(table, rowbank.Bags(IDS, OFFSETS, given, mode))]
    for (saved,) in (bank.lookup_saved(request), bank.lookup_saved_async(request).result()):
        assert_allclose(saved.values, expected, atol=1e-5)
        assert_allclose(saved.row_gradients(upstream).to_dense(), by_rows, atol=1e-5)
    if weighted:
        by_weights = derivative(lambda w: (pool(matrix, w, mode) * upstream).sum(), weights)
        assert_allclose(saved.weight_gradients(upstream), by_weights, atol=1e-5)

    if mode == "max":
        table.push(saved.row_gradients(upstream))
    else:
        table.push_pooled(IDS, OFFSETS, upstream, given, mode)
    assert_allclose(table.to_dense(), matrix - by_rows, atol=1e-5)


@pytest.fixture
def table(make_table):
    """Row i is [i] for i below 10."""
    table = make_table()
    table.assign(np.arange(10), np.arange(10)[:, None])
    return table


def test_an_empty_bag_gives_zeros_in_the_middle_and_at_the_end(table):
    assert table.lookup_pooled([1, 2], [0, 1, 1, 2], mode="mean").tolist() == [[1], [0], [2], [0]]
    assert table.lookup_pooled([], [0, 0]).tolist() == [[0], [0]]
    assert table.lookup_pooled([], []).shape == (0, 1)
    assert table.lookup_pooled(np.empty((2, 0), int)).tolist() == [[0], [0]]


def test_without_offsets_the_last_axis_holds_the_bags(table):
    ids = np.arange(8).reshape(2, 2, 2)
    assert table.lookup_pooled(ids, weights=ids * 0 + 2).tolist() == [[[2], [10]], [[18], [26]]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"offsets": [0, 3, 2, 5]}, r"offset.*\b2\b"),
        ({"offsets": [0, 6]}, r"offset.*\b6\b"),
        ({"offsets": [1]}, "offset"),
        ({"offsets": [0.0]}, "offsets must be integers"),
        ({"offsets": [[0]]}, "one-dimensional"),
        ({"offsets": None}, "need offsets"),
        ({"weights": [1, 1]}, "weights"),
        ({"weights": []}, "weights"),
        ({"weights": [1] * 5, "mode": "max"}, "weights"),
        ({"mode": "median"}, "median"),
    ],
)
def test_bad_bags_name_the_cause(table, arguments, cause):
    with pytest.raises(rowbank.InvalidArgumentError, match=f"{table.name}.*{cause}"):
        table.lookup_pooled([1, 2, 3, 4, 5], **{"offsets": [0], **arguments})


def test_a_saved_lookup_keeps_its_ids_and_rows_as_they_were(bank, table):
    ids = np.array([[1, 2]])
    plain, pooled = bank.lookup_saved([(table, ids), (table, rowbank.Bags(ids, weights=[[1, 1]]))])
    ids[:] = 9
    table.assign([1, 2], [[0], [0]])
    assert plain.row_gradients([[[5], [6]]]).indices.tolist() == [1, 2]
    assert sorted(pooled.row_gradients([[1]]).indices) == [1, 2]
    assert pooled.weight_gradients([[10]]).tolist() == [[10, 20]]
    with pytest.raises(rowbank.InvalidArgumentError, match="only a lookup of Bags"):
        plain.weight_gradients([[[5], [6]]])
    with pytest.raises(rowbank.InvalidArgumentError, match="shape"):
        pooled.row_gradients([[1], [1]])
