"""A sparse variable of ten million entries, under a budget of 1 GiB."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rowbank
from support import Server

SIZE, NNZ, LONG_ROW, LONG_LENGTH = 1_000_000, 10_000_000, 123_456, 500_000


@pytest.fixture
def big_server(tmp_path):
    server = Server(tmp_path / "data", shards=16, memory="1GiB")
    yield server
    server.kill()
    shutil.rmtree(server.directory)


def peak_bytes(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+) kB", status)[1])


def random_pattern(random):
    """In CSR order. The other rows have 9.5 entries on average."""
    lengths = np.bincount(random.integers(0, SIZE - 1, NNZ - LONG_LENGTH), minlength=SIZE - 1)
    lengths = np.insert(lengths, LONG_ROW, LONG_LENGTH)
    rows = np.repeat(np.arange(SIZE), lengths)
    # A row's k-th entry lies somewhere in the k-th of as many equal stretches.
    stretch = SIZE // lengths[rows]
    place = np.arange(NNZ) - (np.cumsum(lengths) - lengths)[rows]
    return rows, place * stretch + random.integers(0, stretch)


def test_it_is_created_trained_killed_and_reopened(big_server):
    random = np.random.default_rng(0)
    rows, columns = random_pattern(random)
    start = random.standard_normal(NNZ, np.float32)
    target = random.standard_normal(NNZ, np.float32)
    options = {"shape": (SIZE, SIZE), "optimizer": rowbank.Adam(lr=0.1)}

    # Adam on half the squared distance to the target, in NumPy.
    expected, mean, square = start.copy(), 0, 0

    def step(w, number):
        nonlocal expected, mean, square
        w.push(rowbank.PatternValues(w.values() - target))
        gradient = expected - target
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * gradient**2
        rate = 0.1 * (1 - 0.999**number) ** 0.5 / (1 - 0.9**number)
        expected -= rate * mean / (np.sqrt(square) + 1e-8)

    with rowbank.connect(big_server.address) as bank:
        w = bank.create_sparse("w", (rows, columns, start), **options)
        for number in range(1, 5):
            step(w, number)
        before = w.values()
    assert peak_bytes(big_server) < 2**30

    big_server.kill()
    big_server.start()
    with rowbank.connect(big_server.address) as bank:
        w = bank.table("w")
        assert (w.shape, w.nnz, w.describe().step) == ((SIZE, SIZE), NNZ, 4)
        assert len(w.values([LONG_ROW])) == LONG_LENGTH
        assert_array_equal(w.row_indices, rows)
        assert_array_equal(w.indices, columns)
        assert_array_equal(w.values(), before)
        step(w, 5)  # It needs the optimizer's state and the step too.
        # Where a gradient is nearly zero, a rounding in it shows in Adam's step.
        assert np.count_nonzero(np.abs(w.values() - expected) > 1e-5) < 100
        assert_allclose(w.values(), expected, atol=1e-2)
    assert peak_bytes(big_server) < 2**30
