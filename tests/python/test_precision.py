"""16-bit rows and a 16-bit wire, against arithmetic in doubles by docs/internals/hashes.md."""

import pickle

import numpy as np
import pytest

import rowbank
from support import unit_table

# The bits of the fraction, and the exponent of the smallest normal value.
HALVES = {"float16": (10, -14), "bfloat16": (7, -126)}
each_half = pytest.mark.parametrize("dtype", HALVES)
IDS = [0, 5, -1, 2**62, 77, 78, 79]


def gap_at(x, dtype):
    bits, lowest = HALVES[dtype]
    return 2.0 ** (np.maximum(np.frexp(np.asarray(x, float))[1] - 1, lowest) - bits)


def nearest(x, dtype):
    return (np.rint(x / gap_at(x, dtype)) * gap_at(x, dtype)).astype(np.float32)


def mix64(x):
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def random_bits(seed, row, writes, column):
    key = mix64(mix64(mix64(seed) + row) + writes)
    x = (key + column * 0x9E3779B9) % 2**32
    x = ((x ^ x >> 16) * 0x85EBCA6B + (key >> 32)) % 2**32
    x = (x ^ x >> 13) * 0xC2B2AE35 % 2**32
    return (x ^ x >> 16) * 0x85EBCA6B % 2**32 >> 8


def stochastic(x, table, writes):
    """Rounds the rows of IDS."""
    r = [[random_bits(table.seed, i, writes, c) for c in range(table.dim)] for i in IDS]
    gap = gap_at(x, str(table.dtype))
    whole, part = np.divmod(np.abs(x) / gap, 1)
    return np.copysign((whole + (r < part * 2**24)) * gap, x).astype(np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@each_half
@pytest.mark.parametrize("dim", [1, 7, 64, 301])
def test_every_write_rounds_as_the_format_says(make_table, dtype, dim):
    options = {"init": rowbank.Normal(std=1), "seed": 3}
    table = make_table(dim, dtype=dtype, **options)
    rows = nearest(make_table(dim, **options).lookup(IDS), dtype)
    np.testing.assert_array_equal(table.lookup(IDS), rows)
    assert len(table) == 0

    step = normal(len(IDS), dim) / 64
    writes = [(table.push, -1), (table.scatter_add, 1), (table.assign, 0), (table.scatter_sub, -1)]
    for count, (write, sign) in enumerate(writes * 2, 1):
        write(IDS, step)
        rows = stochastic(rows + sign * step, table, count) if sign else nearest(step, dtype)
        np.testing.assert_array_equal(table.lookup(IDS), rows)
    scanned = {i: row for batch in table.scan() for i, row in zip(*batch, strict=True)}
    np.testing.assert_array_equal([scanned[i] for i in IDS], rows)


def test_the_examples_of_the_hashes_page(make_table):
    assert [random_bits(1, 0, 1, column) for column in range(3)] == [857646, 10971233, 13711651]
    for dtype, expected in [
        ("float16", [0.10003662, 0.099975586, 0.099975586]),
        ("bfloat16", [0.100097656, 0.100097656, 0.099609375]),
    ]:
        table = make_table(3, dtype=dtype, seed=1)
        table.scatter_add([0], [[0.1] * 3])
        np.testing.assert_array_equal(table.lookup(0), np.float32(expected))


def test_nearest_is_numpys(make_table):
    values = normal(100, 9) * np.float32(10.0) ** np.arange(-8, 1, dtype=np.float32)
    table = make_table(9, dtype=np.float16)
    table.assign(range(100), values)
    np.testing.assert_array_equal(table.lookup(range(100)), values.astype(np.float16))


@each_half
@pytest.mark.parametrize("write", ["push", "scatter_sub"])
def test_steps_far_below_the_gap_add_up_without_bias(make_table, dtype, write):
    table = make_table(64, dtype=dtype, init=rowbank.Constant(1), seed=1)
    gap = gap_at(1, dtype)
    for _ in range(200):
        getattr(table, write)(range(64), np.full((64, 64), -gap / 16))
    risen = (table.lookup(range(64)) - 1) / gap
    # Each is binomial if the draws are independent, across writes and across rows and columns.
    variance = 200 / 16 * 15 / 16
    assert risen.mean() == pytest.approx(200 / 16, abs=4 * np.sqrt(variance / 4096))
    assert risen.var(0, ddof=1).mean() == pytest.approx(variance, rel=0.1)
    assert risen.var(1, ddof=1).mean() == pytest.approx(variance, rel=0.1)


@each_half
@pytest.mark.parametrize(
    "optimizer",
    [
        rowbank.SGD(0.1, momentum=0.9, weight_decay=0.1),
        rowbank.Adagrad(0.1, initial_accumulator_value=0.1),
        rowbank.RowwiseAdagrad(0.1, max_norm=1),
        rowbank.Adam(0.1),
        rowbank.RowwiseAdam(0.1),
        rowbank.Ftrl(0.1),
    ],
    ids=lambda optimizer: type(optimizer).__name__,
)
def test_an_update_is_that_of_float32_rounded_once(make_table, dtype, optimizer):
    table = make_table(19, dtype=dtype, optimizer=optimizer, init=rowbank.Normal(std=1))
    twin = make_table(19, optimizer=optimizer)
    for count in range(1, 6):
        twin.assign(IDS, table.lookup(IDS))  # Its state stays its own.
        for one in table, twin:
            one.push(IDS, normal(len(IDS), 19, seed=count))
        np.testing.assert_array_equal(table.lookup(IDS), stochastic(twin.lookup(IDS), table, count))


@each_half
def test_a_restart_and_another_layout_change_no_bit(own_server, make_table, dtype):
    with rowbank.connect(own_server.address) as bank:
        tables = [unit_table(bank, dim=5, dtype=dtype, seed=1), make_table(5, dtype=dtype, seed=1)]
        for count in range(4):
            for table in tables:
                table.push(IDS, normal(len(IDS), 5, seed=count))
            if count == 1:
                own_server.kill()
                own_server.start()
        assert bank.table("t").dtype == bank.tables()["t"].dtype == dtype
        np.testing.assert_array_equal(tables[0].lookup(IDS), tables[1].lookup(IDS))


@pytest.mark.parametrize(
    ("write", "value", "other"), [("push", -1e4, 1), ("scatter_add", 1e4, -1), ("assign", 7e4, -1)]
)
def test_a_row_that_overflows_float16_is_left_and_reported(make_table, write, value, other):
    table = make_table(2, dtype="float16")
    table.assign([1], [[0, 60_000]])
    with pytest.warns(rowbank.NotFiniteWarning, match="id 1"):
        getattr(table, write)([1, 2], [[1, value], [other, other]])
    assert table.lookup([1, 2]).tolist() == [[0, 60_000], [-1, -1]]


def test_the_dtype_is_part_of_the_spec(bank, make_table):
    table = make_table(dtype="float16", padding_id=3, init=rowbank.Constant(0.5))
    assert table.dtype == np.float16
    assert table.lookup([3, 4]).tolist() == [[0], [0.5]]
    with pytest.raises(rowbank.AlreadyExistsError, match="dtype is float16, not bfloat16"):
        bank.create_table(table.name, 1, dtype="bfloat16")
    with pytest.raises(ValueError, match="the largest float16 is 65504"):
        make_table(dtype="float16", init=rowbank.Uniform(-1e5, 0))
    with pytest.raises(ValueError, match="wire_dtype must be"):
        rowbank.connect(bank.address, wire_dtype="int8")


@each_half
@pytest.mark.parametrize("count", [1, 7, 150_001])
def test_the_wire_rounds_lookups_and_summed_gradients_only(server, make_table, dtype, count):
    table, ids, values = make_table(7), np.arange(count), normal(count, 7)
    with rowbank.connect(server, wire_dtype=dtype) as bank:
        narrow = bank.table(table.name)
        narrow.assign(ids, values)
        narrow.scatter_add(ids, values)
        np.testing.assert_array_equal(table.lookup(ids), 2 * values)
        np.testing.assert_array_equal(narrow.lookup(ids), nearest(2 * values, dtype))
        for scanned, rows in narrow.scan():
            np.testing.assert_array_equal(rows, 2 * values[scanned])
        a, b = normal(count, 7, seed=1), normal(count, 7, seed=2)
        narrow.push_async(np.tile(ids, 2), np.vstack([a, b])).result()
        np.testing.assert_array_equal(table.lookup(ids), 2 * values - nearest(a + b, dtype))


@pytest.mark.parametrize("wire", ["float32", *HALVES])
def test_16_bit_tables_read_exactly_beside_others_on_any_wire(server, make_table, wire):
    options = {"init": rowbank.Normal(std=1), "seed": 1}
    tables = [make_table(3, dtype=dtype, **options) for dtype in (*HALVES, "float32")]
    exact = tables[2].lookup(IDS)
    exact[:3] = normal(3, 3)
    for table in tables:
        table.assign(IDS[:3], exact[:3])
    with rowbank.connect(server, wire_dtype=wire) as bank:
        found = bank.lookup([(table, IDS) for table in tables])
    for rows, dtype in zip(found, (*HALVES, wire), strict=True):
        np.testing.assert_array_equal(rows, nearest(exact, dtype) if dtype in HALVES else exact)


def test_what_does_not_fit_a_float16_wire_is_refused(server, make_table):
    first, second = make_table(2), make_table(2)
    with rowbank.connect(server, wire_dtype="float16") as bank:
        cause = "id 9, column 1, is 80000 and cannot be sent as float16.*use bfloat16"
        with pytest.raises(ValueError, match=f"{second.name}.*{cause}.*not applied"):
            bank.push({first: ([1], [[1, 1]]), second: ([9, 9], [[1, 4e4], [1, 4e4]])})
        assert [(len(one), one.describe().step) for one in (first, second)] == [(0, 0)] * 2
        second.assign([9], [[1, 8e4]])
        with pytest.raises(ValueError, match=f"{second.name}.*{cause}"):
            bank.lookup({second: [8, 9]})


def test_an_unpickled_table_keeps_its_wire(server, make_table):
    table = make_table()
    with rowbank.connect(server, wire_dtype="bfloat16") as bank, rowbank.connect(server):
        copy = pickle.loads(pickle.dumps(bank.table(table.name)))
        assert copy.bank.wire_dtype == "bfloat16"
