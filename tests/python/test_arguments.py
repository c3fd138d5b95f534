"""What may be passed as ids and rows."""

import array

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rowbank
from rowbank._arrays import as_floats, as_ids

INTEGER_TYPES = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", ">i8", ">u4", ">u8"]


@pytest.fixture
def table(make_table):
    """Row i is [i, -i] for i below 100."""
    table = make_table(2)
    table.assign(np.arange(100), np.arange(100)[:, None] * [1, -1])
    return table


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_ids_may_be_of_any_integer_type(table, dtype):
    assert table.lookup(np.array([3, 99], dtype)).tolist() == [[3, -3], [99, -99]]


@pytest.mark.parametrize(
    "ids",
    [[3, 4], (3, 4), range(3, 5), array.array("i", [3, 4]), np.array([3, 4], object)],
    ids=lambda ids: type(ids).__name__,
)
def test_ids_may_be_any_sequence(table, ids):
    assert table.lookup(ids).tolist() == [[3, -3], [4, -4]]


@pytest.mark.parametrize("shape", [(), (5,), (2, 3), (2, 1, 4), (0,), (3, 0)])
def test_the_result_has_the_ids_shape_and_then_dim(table, shape):
    rows = table.lookup(np.full(shape, 7))
    assert rows.dtype == np.float32
    assert_array_equal(rows, np.broadcast_to([7, -7], (*shape, 2)))


def test_arrays_need_not_be_contiguous_aligned_or_writable(table):
    ids = np.arange(24).reshape(4, 6)
    unaligned = np.frombuffer(b"x" + ids.tobytes(), np.int64, offset=1)
    for view in (ids.T, ids[::-1, ::2], np.broadcast_to(5, (3, 2)), unaligned):
        assert_array_equal(table.lookup(view)[..., 0], view)
    table.push([1, 2], np.array([[10, 20], [30, 40]], np.float32).T)
    table.push([1, 2], np.broadcast_to(np.float32(1), (2, 2)))
    assert table.lookup([1, 2]).tolist() == [[-10, -32], [-19, -43]]


def test_unsigned_ids_count_by_their_bits(make_table):
    table = make_table()
    table.assign(np.array([2**64 - 1, 2**63, 5], np.uint64), [[1], [2], [3]])
    assert table.lookup([-1, -(2**63), 5]).tolist() == [[1], [2], [3]]
    assert table.lookup([2**64 - 1, 2**63, 5]).tolist() == [[1], [2], [3]]
    assert table.lookup([[-1], [2**63], [np.uint64(5)]]).tolist() == [[[1]], [[2]], [[3]]]
    assert table.lookup(np.array([2**63], ">u8")).tolist() == [[2]]


@pytest.mark.parametrize("first", [2**24, 2**53, 2**64 - 2])
def test_neighbouring_large_ids_are_two_rows(make_table, first):
    table = make_table()
    table.push([first, first + 1, -7], [[1], [2], [3]])
    assert table.lookup([first, first + 1]).tolist() == [[-1], [-2]]


@pytest.mark.parametrize("too_far", [2**64, -(2**63) - 1])
def test_an_id_past_64_bits_is_refused(table, too_far):
    with pytest.raises(rowbank.OutOfRangeError, match=str(too_far)):
        table.lookup([1, too_far])


@pytest.mark.parametrize(
    "ids",
    [[1.0], [1, 2.5], 1.0, np.ones(2, "f4"), [True], np.ones(2, bool), ["1"], "12", None, {1, 2}],
    ids=repr,
)
def test_ids_that_are_not_integers_are_refused(table, ids):
    with pytest.raises(rowbank.InvalidTypeError, match=f"{table.name}.*ids must be integers"):
        table.lookup(ids)


def test_ragged_or_masked_ids_are_refused(table):
    with pytest.raises(rowbank.InvalidTypeError, match="rectangular"):
        table.lookup([[1], [2, 3]])
    with pytest.raises(rowbank.InvalidArgumentError, match="masked"):
        table.lookup(np.ma.array([1, 2], mask=[False, True]))


def test_empty_lists_are_fine(table):
    assert table.lookup([]).shape == (0, 2)
    for write in (table.push, table.assign, table.scatter_add, table.scatter_sub):
        write([], [])
    table.delete([])
    assert len(table) == 100


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f4", "i4"])
def test_rows_may_be_of_any_real_type(table, dtype):
    table.assign([1], np.array([[3, 4]], dtype))
    assert table.lookup(1).tolist() == [3, 4]


@pytest.mark.parametrize("rows", [[[1j, 1]], [["1", "2"]], [[True, False]], [[None, 1]]], ids=repr)
def test_rows_that_are_not_real_numbers_are_refused(table, rows):
    with pytest.raises(rowbank.InvalidTypeError, match="real numbers"):
        table.push([1], rows)


@pytest.mark.parametrize("shape", [(2, 3), (6,), (3, 1), (4, 2), (3, 2, 1), (0, 2)])
def test_a_gradient_of_another_shape_is_refused_even_if_its_size_fits(table, shape):
    with pytest.raises(rowbank.InvalidArgumentError, match=r"shape \(3, 2\)") as raised:
        table.push([1, 2, 3], np.ones(shape))
    assert raised.value.outcome is rowbank.WriteOutcome.NOT_APPLIED
    assert table.name in str(raised.value)


def test_a_gradient_may_be_flattened(table):
    table.push([[1, 2], [3, 4]], np.ones((4, 2)))
    assert table.lookup([1, 4]).tolist() == [[0, -2], [3, -5]]


def test_a_push_without_a_gradient_says_what_it_takes(table):
    with pytest.raises(rowbank.InvalidTypeError, match="ids and their rows"):
        table.push([1, 2])
    with pytest.raises(rowbank.InvalidTypeError, match="ids and their rows"):
        table.push((1, 2))


def test_arrays_of_the_right_type_are_not_copied():
    for ids in (np.arange(4), np.arange(4, dtype=np.uint64)):
        assert np.shares_memory(as_ids(ids), ids)
    rows = np.ones((4, 2), np.float32)
    assert np.shares_memory(as_floats(rows, "rows"), rows)


def test_a_large_result_reuses_memory_only_once_nothing_refers_to_it(table):
    ones, twos = np.full(50_000, 1), np.full(50_000, 2)
    kept = table.lookup(ones)[-1]
    second = table.lookup(twos)
    assert kept.tolist() == [1, -1]
    address = second.ctypes.data
    second += 1
    del second
    third = table.lookup(twos)
    assert third.ctypes.data == address
    assert (third == [2, -2]).all()
