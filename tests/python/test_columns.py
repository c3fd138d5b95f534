"""Columns of Arrow, pandas and Polars, and lists of lists, as arguments and as results."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rowbank
from float_bits import any_floats, assert_holds, assert_same_bits
from support import run_python

VALUES = any_floats(3)
FIXED = pa.FixedSizeListArray.from_arrays(VALUES.ravel(), 5)


def columns_of(lists):
    """The same lists in each kind of column. Some are slices, and some in several chunks."""
    arrow = pa.array([lists[-1], *lists])[1:]
    return [
        lists,
        arrow,
        arrow.cast(pa.large_list(arrow.type.value_type)),
        pa.chunked_array([arrow[:1], arrow[1:]]),
        pd.Series(lists, index=range(len(lists), 0, -1)),
        arrow.to_pandas(),
        arrow.to_pandas().to_numpy(),
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
        pl.Series(arrow),
    ]


@pytest.mark.parametrize("keys", [[7, -1, 2**62], ["a", "", "日本"]])
def test_assign_takes_columns_of_keys_and_of_vectors(make_table, keys):
    table = make_table(5, keys="string" if keys[0] == "a" else "integer")
    names = [pa.array(keys), pa.array(keys).dictionary_encode(), pd.Series(keys), pl.Series(keys)]
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES)
    for i, vectors in enumerate([*columns_of(VALUES.tolist()), FIXED, tensors, pl.Series(VALUES)]):
        table.delete(keys)
        table.assign(names[i % len(names)], vectors)
        assert_holds(table, keys, VALUES)


def test_a_null_or_a_short_vector_is_named_and_nothing_is_written(make_table):
    table = make_table(2)
    for ids, vectors, cause in [
        (pa.array([1, None]), [[1, 2]] * 2, "row 1 of ids is null"),
        ([1, 2], pa.array([[1.0, 2], None]), "row 1 of values is null"),
        ([1, 2], pa.array([[1.0, 2], [3, None]]), "row 1 of values has a null"),
        ([1, 2], pa.array([[1.0], [2, 3, 4]]), "row 1 of values has a length of 3, and not 1"),
        ([1, 2], pd.Series([[1.0, 2], [3]]), "row 1 of values has a length of 1, and not 2"),
        ([1, 2], pd.Series([np.nan, [1.0, 2]]), "row 0 of values must be a list, not nan"),
        ([1, 2], pl.Series([[1.0, 2], None]), "row 1 of values must be a list"),
        ([1, 2], pa.array([["a", "b"]] * 2), "must be real numbers"),
        (pd.DataFrame({"x": [1], "y": [2]}), None, "pass the two columns"),
    ]:
        with pytest.raises(rowbank.InvalidArgumentError, match=cause) as raised:
            table.assign(ids, vectors)
        assert raised.value.outcome == rowbank.WriteOutcome.NOT_APPLIED
    assert len(table) == 0


@pytest.mark.parametrize("keys", [[7, -1, 2**62], ["a", "", "日本"]])
@pytest.mark.parametrize("picks", [[[], [0, 2, 0], [1]], [[0, 1], [2, 2]]])
def test_bags_take_lists_of_any_lengths(make_table, keys, picks):
    table = make_table(2, keys="string" if keys[0] == "a" else "integer")
    table.assign(keys, rows := np.float32([[1, 2], [4, 8], [16, 32]]))
    bags = [[keys[i] for i in bag] for bag in picks]
    weights = [[i + 0.5 for i in bag] for bag in picks]
    sums = np.float32([rows[bag].sum(0) for bag in picks])
    weighted = np.float32([np.dot(w, rows[bag]) for w, bag in zip(weights, picks, strict=True)])
    for ids, some in zip(columns_of(bags), columns_of(weights)[::-1], strict=True):
        assert_same_bits(table.lookup_pooled(ids), sums)
        assert_same_bits(table.lookup(rowbank.Bags(ids, weights=some)), weighted)
    table.push_pooled(bags, None, np.ones((len(bags), 2)))
    counts = np.bincount([i for bag in picks for i in bag])
    np.testing.assert_array_equal(table.lookup(keys), rows - counts[:, None])


def test_ragged_bags_keep_the_bits_of_ids_and_check_their_weights(make_table):
    table = make_table()
    table.assign([-1, 2**53 + 1], [[1], [2]])
    assert table.lookup_pooled([[2**64 - 1, 2**53 + 1], [], [-1]]).tolist() == [[3], [0], [1]]
    assert table.lookup_pooled(pd.Series([[2**64 - 1, 2**53 + 1]])).tolist() == [[3]]
    for weights in ([[1], [1, 1]], [1, 1, 1]):
        with pytest.raises(ValueError, match="a list for each bag"):
            rowbank.Bags([[1, 2], [3]], weights=weights)
    with pytest.raises(ValueError, match="row 1 of ids is null"):
        rowbank.Bags(pa.array([[1, 2], None]))


@pytest.mark.parametrize("format", ["arrow", "pandas"])
@pytest.mark.parametrize("keys", [[7, -1, 2**62], ["a", "", "日本"]])
def test_a_scan_gives_frames_that_assign_takes(make_table, format, keys):
    label, kind = ("key", "string") if keys[0] == "a" else ("id", "integer")
    table, copy = make_table(5, keys=kind), make_table(5, keys=kind)
    table.assign(keys, VALUES)
    batches = list(table.scan(format=format))
    whole = pa.Table.from_batches(batches).to_pandas() if format == "arrow" else pd.concat(batches)
    assert list(whole) == [label, "embedding"]
    assert_holds(table, whole[label].tolist(), np.stack(whole["embedding"]))
    for batch in batches:
        copy.assign(batch)
    copy.assign(batches[0][:0])
    assert_holds(copy, keys, VALUES)
    with pytest.raises(ValueError, match="numpy, arrow or pandas"):
        next(table.scan(format="csv"))


def test_none_of_those_packages_is_needed_or_imported_otherwise():
    code = """
        import sys, rowbank
        rowbank.Bags([[1], [2, 3]])
        print({"pyarrow", "pandas", "polars"} & set(sys.modules))
    """
    assert run_python(code).stdout == "set()\n"
