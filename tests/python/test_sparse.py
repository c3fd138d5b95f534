"""Sparse variables from NumPy and SciPy."""

import json
import logging
import pickle
import re
import threading

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import rowbank
from rowbank import PatternValues
from rowbank._programs import path_of
from support import run, run_python

UNIT = rowbank.SGD(lr=1.0)
OPTIMIZERS = [
    rowbank.SGD(lr=0.1, weight_decay=0.01),
    rowbank.SGD(lr=0.1, momentum=0.9, nesterov=True, max_norm=2),
    rowbank.Adagrad(lr=0.1, lr_decay=0.1, initial_accumulator_value=0.2),
    rowbank.RowwiseAdagrad(lr=0.1, initial_accumulator_value=0.2),
    rowbank.Adam(lr=0.1, weight_decay=0.1, decoupled_weight_decay=True),
    rowbank.RowwiseAdam(lr=0.1, max_norm=2),
    rowbank.Ftrl(lr=0.1, l1=0.01),
]


@pytest.fixture
def make_sparse(bank, new_name):
    def make(matrix, **options):
        return bank.create_sparse(new_name(), matrix, **{"optimizer": UNIT, **options})

    return make


@pytest.fixture
def w(make_sparse):
    """[[1, 0, 2], [0, 0, 0], [0, 3, 0], [4, 0, 0]], with a stored zero in the last corner."""
    return make_sparse(([3, 0, 2, 0, 3], [0, 2, 1, 0, 2], [4, 2, 3, 1, 0]), shape=(4, 3))


def pattern_of(lengths):
    """Row i has lengths[i] entries, in every third column."""
    rows = np.repeat(np.arange(len(lengths)), lengths)
    return rows, np.concatenate([3 * np.arange(length) for length in lengths])


def test_a_variable_is_read_in_every_form(w):
    assert (w.shape, w.nnz, w.rows, w.dim, len(w)) == ((4, 3), 5, 4, 3, 3)
    assert w.indptr.tolist() == [0, 2, 2, 3, 5]
    assert w.indices.tolist() == [0, 2, 1, 0, 2]
    assert w.row_indices.tolist() == [0, 0, 2, 3, 3]
    assert w.values().tolist() == [1, 2, 3, 4, 0]
    assert w.values([3, 1, 0, 3]).tolist() == [4, 0, 1, 2, 4, 0]
    assert w.positions([3, 1, 0, 3]).tolist() == [3, 4, 0, 1, 3, 4]
    assert [a.tolist() for a in w.to_coo([3, 2])] == [[3, 3, 2], [0, 2, 1], [4, 0, 3]]
    dense = [[1, 0, 2], [0, 0, 0], [0, 3, 0], [4, 0, 0]]
    assert w.to_dense().tolist() == dense
    assert w.lookup([[2, 1], [0, 2]]).tolist() == [[dense[2], dense[1]], [dense[0], dense[2]]]
    assert w.lookup_pooled([0, 3, 2], [0, 2]).tolist() == [[5, 0, 2], [0, 3, 0]]
    for form in ("csr", "coo"):
        matrix = w.to_scipy(form)
        assert (matrix.format, matrix.nnz, matrix.toarray().tolist()) == (form, 5, dense)
        assert w.to_scipy(form, rows=[3, 1]).toarray().tolist() == [dense[3], dense[1]]
    assert w.bank.tables()[w.name].nnz == 5
    with pytest.raises(ValueError, match="read-only"):
        w.indices[0] = 1


def test_creation_agrees_with_scipy_on_duplicates_in_any_order(make_sparse):
    random = np.random.default_rng(0)
    rows, columns = random.integers(0, 40, 2000), random.integers(0, 30, 2000)
    values = random.integers(-2, 3, 2000).astype(np.float32)
    given = scipy.sparse.coo_matrix((values, (rows, columns)), (50, 30))
    expected = given.tocsr()
    assert 0 in expected.data
    for matrix in (given, expected, expected.tocsc(), scipy.sparse.csr_array(expected)):
        found = make_sparse(matrix).to_scipy()
        assert found.shape == expected.shape
        for part in ("indptr", "indices", "data"):
            assert_array_equal(getattr(found, part), getattr(expected, part))


@pytest.mark.parametrize(
    "init", [rowbank.Normal(std=0.1), rowbank.Uniform(), rowbank.TruncatedNormal()]
)
def test_an_initializer_gives_what_a_dense_table_has(make_sparse, make_table, init):
    mask = np.random.default_rng(1).random((20, 300)) < np.linspace(0, 1, 20)[:, None]
    dense = make_table(300, rows=20, init=init, seed=5).to_dense()
    assert_array_equal(make_sparse(mask, init=init, seed=5).to_dense(), dense * mask)


def test_nothing_grows_with_the_shape(make_sparse, server):
    last = (2**62, 2**31 - 2)
    made = make_sparse(([last[0], 7], [last[1], 0], [1, 2]), shape=(2**62 + 1, 2**31 - 1))
    with rowbank.connect(server) as other:
        w = other.table(made.name)
        w.push(([last[0]], [last[1]], [4]))
        assert [a.tolist() for a in w.to_coo()] == [[7, last[0]], [0, last[1]], [2, -3]]
        assert w.prune(keep=1).to_coo()[0].tolist() == [last[0]]


def test_dense_rows_that_cannot_fit_are_refused(make_sparse):
    w = make_sparse(([0], [0], [1]), shape=(10**9, 10**6))
    with pytest.raises(rowbank.ResourceExhaustedError, match="4 GiB"):
        w.lookup_pooled(np.arange(10_000), [0])
    with pytest.raises(rowbank.ResourceExhaustedError, match="4 GiB"):
        w.push_pooled(np.arange(10_000), [0], np.ones((1, 10**6)))
    with pytest.raises(MemoryError):
        w.to_dense()


def test_a_prefetch_changes_nothing_and_checks_its_ids(w):
    w.bank.prefetch({w: [0, 1, 3]})
    with pytest.raises(rowbank.OutOfRangeError):
        w.bank.prefetch({w: [4]})
    assert w.values().tolist() == [1, 2, 3, 4, 0]


def test_a_connection_in_16_bits_still_sends_entries_whole(w, make_table, server):
    table = make_table()
    with rowbank.connect(server, wire_dtype="bfloat16") as other:
        other.push({w: PatternValues([257] * 5), table: ([0], [[257]])})
    assert (w.values()[-1], table.lookup(0).tolist()) == (-257, [-256])


def test_a_variable_may_have_no_entries(make_sparse):
    w = make_sparse(scipy.sparse.csr_array((3, 2)))
    w.push(PatternValues([]))
    w.push([1], [[1, 1]])
    assert (w.describe().step, w.values().size, w.to_dense().tolist()) == (2, 0, [[0, 0]] * 3)


GRADIENT = np.array([[1, 9, 2], [9, 9, 9], [0, 0, 0], [3, 9, 4]], np.float32)


@pytest.mark.parametrize(
    "gradient",
    [
        PatternValues([1, 2, 0, 3, 4]),
        PatternValues([1, 1, 1, 2, 2, 3], rows=[3, 0, 1, 3]),
        ([3, 0, 1, 3], [GRADIENT[3] / 2, GRADIENT[0], GRADIENT[1], GRADIENT[3] / 2]),
        rowbank.IndexedSlices(GRADIENT, np.arange(4), (4, 3)),
        ([3, 0, 1, 0, 3, 0, 3], [2, 2, 1, 0, 0, 1, 2], [1, 2, 9, 1, 3, 9, 3]),
        scipy.sparse.csr_array(GRADIENT),
        (rowbank.Bags([0, 3, 3], [0, 1]), [GRADIENT[0], GRADIENT[3] / 2]),
    ],
)
def test_every_form_of_gradient_moves_only_the_pattern(w, gradient):
    w.bank.push({w: gradient})
    assert w.to_dense().tolist() == [[0, 0, 0], [0, 0, 0], [0, 3, 0], [1, 0, -4]]
    assert w.nnz == w.to_scipy().nnz == 5


def test_a_push_steps_all_of_a_named_row_and_no_other(make_sparse):
    w = make_sparse(np.ones((2, 2)), optimizer=rowbank.SGD(lr=1, momentum=0.5))
    w.push(PatternValues([1, 1, 1, 1]))
    w.push(([0], [0], [2]))
    assert w.to_dense().tolist() == [[-2.5, -0.5], [0, 0]]


def test_one_push_carries_dense_and_sparse_gradients_or_neither(w, make_table, bank):
    table = make_table(2)
    with pytest.raises(rowbank.InvalidArgumentError, match="4 values") as raised:
        bank.push({table: ([1], [[1, 1]]), w: PatternValues([1] * 4)})
    assert raised.value.outcome is rowbank.WriteOutcome.NOT_APPLIED
    gradients = {w: PatternValues([1] * 5), table: ([1], [[1, 2]])}
    bank.push_async(gradients, lr={w: 2}).result()
    rows, sparse_rows, again = bank.lookup([(table, [1]), (w, [0]), (table, [1])])
    assert (rows.tolist(), sparse_rows.tolist()) == ([[-1, -2]], [[-1, 0, 0]])
    assert_array_equal(again, rows)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_each_row_learns_as_a_dense_row_of_its_length(make_sparse, make_table, optimizer):
    # Around the lengths at which a row needs a second chunk, under each size of state.
    lengths = [1, 10, 678, 679, 1017, 1018, 1019, 2035, 2036, 2039, 2040, 65_536]
    random = np.random.default_rng(2)
    start = random.standard_normal(sum(lengths), np.float32)
    w = make_sparse((*pattern_of(lengths), start), shape=(12, 200_000), optimizer=optimizer)
    tables = [make_table(length, optimizer=optimizer) for length in lengths]
    cuts = np.cumsum(lengths)[:-1]
    for table, row in zip(tables, np.split(start, cuts), strict=True):
        table.assign([0], [row])
    for _ in range(3):
        gradient = random.standard_normal(w.nnz, np.float32)
        rows = [([0], [row]) for row in np.split(gradient, cuts)]
        w.bank.push([(w, PatternValues(gradient)), *zip(tables, rows, strict=True)])
    assert_array_equal(w.values(), np.concatenate([table.lookup(0) for table in tables]))


def test_a_row_larger_than_a_message_is_one_row_to_the_optimizer(make_sparse, server):
    length = 500_000
    optimizer = rowbank.RowwiseAdagrad(lr=0.5, max_norm=100)
    made = make_sparse(
        pattern_of([3, length, 2]), shape=(3, 3 * length), init=rowbank.Zeros(), optimizer=optimizer
    )
    gradient = np.linspace(0, 1, length)
    expected = -0.5 * gradient / np.sqrt(np.mean(gradient**2))
    expected *= 100 / np.linalg.norm(expected)
    with rowbank.connect(server) as other:
        other.table(made.name).push(PatternValues(gradient, rows=[1]))
    assert_allclose(made.values([1]), expected, rtol=1e-4)
    assert not made.values([0, 2]).any()


def test_a_row_whose_result_is_not_finite_stays_whole(make_sparse):
    lengths = [2, 5000, 100_000]
    start = np.full(sum(lengths), 3e38, np.float32)
    w = make_sparse((*pattern_of(lengths), start), shape=(3, 300_000))
    change = np.full(w.nnz, 1e38, np.float32)
    change[np.cumsum(lengths) - 1] = -3e38
    for write in (w.push, w.scatter_sub):
        with pytest.warns(rowbank.NotFiniteWarning, match="3 rows"):
            write(PatternValues(change))
        assert_array_equal(w.values(), start)


def test_assign_and_scatter_leave_other_entries_and_the_state_alone(make_sparse):
    w = make_sparse(np.array([[1, 0, 2], [0, 3, 4]]), optimizer=rowbank.SGD(lr=1, momentum=1))
    w.push(PatternValues([1, 1, 1, 1]))
    w.assign(([0, 0], [2, 2], [3, 4]))
    w.scatter_add(scipy.sparse.coo_array(([10], ([1], [1])), (2, 3)))
    w.scatter_sub([1, 1], [[0, 1, 1], [0, 1, 0]])
    assert w.values().tolist() == [0, 7, 10, 2]
    w.assign([0, 0], [[9, 0, 9], [5, 0, 6]])
    w.assign(PatternValues([7, 8], rows=[1]))
    w.push(PatternValues([0, 0, 0, 0]))
    assert (w.values().tolist(), w.describe().step) == ([4, 5, 6, 7], 2)


@pytest.mark.parametrize("write", ["assign", "scatter_add", "scatter_sub"])
@pytest.mark.parametrize(
    ("arguments", "where"),
    [
        ([([0, 0], [0, 1], [5, 0])], "row 0, column 1"),
        ([([0, 1], [0, 1], [5, 5])], "row 1, column 1"),
        ([[0, 2], [[5, 0, 5], [0, 5, 1e-30]]], "row 2, column 2"),
    ],
)
def test_a_write_outside_the_pattern_changes_nothing(w, write, arguments, where):
    with pytest.raises(rowbank.InvalidArgumentError, match=f"{where}, is outside the pattern"):
        getattr(w, write)(*arguments)
    assert w.values().tolist() == [1, 2, 3, 4, 0]


@pytest.mark.parametrize(
    ("gradient", "error", "words"),
    [
        (PatternValues([1, 1, np.nan, 1, 1]), ValueError, "row 2, column 1"),
        (PatternValues([1, np.inf], [3]), ValueError, "row 3, column 2"),
        (PatternValues([1], [0]), ValueError, "1 values, but those rows have 2"),
        (PatternValues([1], [4]), IndexError, "id 4"),
        (([0, 0], [0, 0], [np.nan, 1]), ValueError, "row 0, column 0"),
        (([0, 0], [0, 0], [3e38, 3e38]), ValueError, "overflows"),
        (([0], [3], [1]), IndexError, "outside the shape"),
        (([0], [-1], [1]), IndexError, "outside the shape"),
        (([0, 2], [0], [1]), ValueError, "one length"),
        (([0], [0], None), TypeError, "None"),
        (([0], [[np.nan, 0, 0]]), ValueError, "row 0, column 0"),
        (([0], [[1, 1]]), ValueError, "shape"),
        (scipy.sparse.eye(3), ValueError, "dense_shape"),
    ],
)
def test_a_bad_gradient_changes_nothing(w, gradient, error, words):
    with pytest.raises(error, match=words) as raised:
        w.bank.push({w: gradient})
    assert w.name in str(raised.value)
    assert raised.value.outcome is rowbank.WriteOutcome.NOT_APPLIED
    assert (w.values().tolist(), w.describe().step) == ([1, 2, 3, 4, 0], 0)


@pytest.mark.parametrize(
    ("matrix", "options", "words"),
    [
        (([0], [0], [1]), {}, "shape="),
        (([0], [0]), {"shape": (1, 1)}, "init="),
        (([0], [1], [1]), {"shape": (1, 1)}, "outside the shape"),
        (([0], [0], [np.inf]), {"shape": (1, 1)}, "finite"),
        (([0.5], [0], [1]), {"shape": (1, 1)}, "integers"),
        (([0], [0], [1]), {"shape": (1, 2**31)}, "columns"),
        (([], [], []), {"shape": (0, 1)}, "rows"),
        (scipy.sparse.eye(2), {"shape": (3, 3)}, "the matrix is"),
        (scipy.sparse.eye(2, dtype=complex), {}, "real"),
        (np.ones((2, 2, 2)), {}, "matrix"),
        ("text", {}, "real numbers"),
    ],
)
def test_a_bad_matrix_creates_nothing(bank, new_name, matrix, options, words):
    name = new_name()
    with pytest.raises(rowbank.Error, match=f"{name}.*{words}"):
        bank.create_sparse(name, matrix, **options)
    assert name not in bank.tables()


def test_a_row_too_long_for_the_memory_is_refused(bank, new_name):
    name = new_name()
    with pytest.raises(rowbank.ResourceExhaustedError, match=r"1000000 entries.*524288.*977 MiB"):
        bank.create_sparse(name, np.ones((1, 1_000_000)))
    assert name not in bank.tables()


def test_what_a_fixed_pattern_cannot_do_is_refused(w, make_table):
    with pytest.raises(rowbank.InvalidArgumentError, match="assign zeros"):
        w.delete([0])
    with pytest.raises(rowbank.InvalidArgumentError, match="to_coo"):
        w.scan()
    with pytest.raises(rowbank.InvalidTypeError, match="PatternValues"):
        make_table().push(PatternValues([1]))


def test_creating_again_resumes_or_shows_the_difference(bank, new_name, caplog):
    name = new_name()
    w = bank.create_sparse(name, np.eye(2), optimizer=UNIT)
    w.push(PatternValues([3, 4]))
    with caplog.at_level(logging.WARNING, "rowbank"):
        again = bank.create_sparse(name, np.eye(2), optimizer=UNIT)
    assert (again, again.values().tolist()) == (w, [-2, -3])
    assert "at step 1" in caplog.text
    with pytest.raises(rowbank.AlreadyExistsError, match="the pattern is"):
        bank.create_sparse(name, 1 - np.eye(2), optimizer=UNIT)
    with pytest.raises(rowbank.AlreadyExistsError, match="optimizer"):
        bank.create_sparse(name, np.eye(2))
    with pytest.raises(rowbank.AlreadyExistsError, match="sparse variable, not dense"):
        bank.create_table(name, 2, rows=2)
    assert bank.create_sparse(name, 1 - np.eye(2), reset=True).indices.tolist() == [1, 0]
    with pytest.raises(rowbank.NotFoundError):
        w.values()


def test_ranks_that_create_one_variable_at_once_all_get_it(server, new_name):
    name, ranks = new_name(), 4
    barrier = threading.Barrier(ranks)

    def rank():
        with rowbank.connect(server) as bank:
            barrier.wait()
            bank.create_sparse(name, np.eye(50), optimizer=UNIT).push(PatternValues(np.ones(50)))

    threads = [threading.Thread(target=rank) for _ in range(ranks)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with rowbank.connect(server) as bank:
        assert bank.table(name).values().tolist() == [1 - ranks] * 50


def test_a_connection_that_has_only_part_of_the_pattern_gives_the_same(make_sparse, server):
    matrix = scipy.sparse.random(2000, 3000, 0.05, "csr", np.float32, np.random.default_rng(3))
    name = make_sparse(matrix).name
    rows = [1999, 5, 5, 700]
    with rowbank.connect(server) as other:
        w = other.table(name)
        # The first few calls ask for their rows, and the later ones have it all.
        for step in range(8):
            assert_allclose(w.lookup(rows), matrix[rows].toarray() * 2.0**step)
            w.push(PatternValues(-w.values([700, 5, 1999]), [700, 5, 1999]))


def test_a_pickled_handle_works_in_another_process_without_scipy(w):
    code = """
        import pickle, sys
        import rowbank
        sys.modules["scipy"] = None
        w = pickle.loads(bytes.fromhex(sys.argv[1]))
        w.push(rowbank.PatternValues(w.indices))
        print(type(w).__name__, w.shape, w.nnz)
    """
    assert run_python(code, pickle.dumps(w).hex()).stdout == "SparseVariable (4, 3) 5\n"
    assert w.values().tolist() == [1, 0, 2, 4, -2]


def test_the_command_line_shows_entries(w, server):
    def command(*words):
        return run([path_of("rowbank"), f"--server={server}", *words]).stdout

    assert command("get", w.name, "3", "1") == "3  0:4  2:0\n1\n"
    rows = json.loads(command("get", w.name, "0", "--json"))["rows"]
    assert rows == [{"id": 0, "columns": [0, 2], "values": [1, 2]}]
    assert json.loads(command("describe", w.name, "--json"))["nnz"] == 5
    assert re.search(r"(?m)^pattern +5 entries$", command("describe", w.name))
    assert re.search(rf"(?m)^{w.name} +3 +4 +5 nnz ", command("tables"))
    command("drop", w.name, "--yes")
    assert w.name not in w.bank.tables()
