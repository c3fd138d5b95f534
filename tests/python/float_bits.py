"""Floats that are hard to keep, and checks that a table has kept them."""

import numpy as np


def any_floats(rows, dim=5, seed=0):
    """Random bits, and the values that text is most likely to lose."""
    values = np.random.default_rng(seed).integers(2**32, size=rows * dim, dtype="u4").view("f4")
    values[~np.isfinite(values)] = 1
    odd = [-0.0, 1e-45, -1.1754942e-38, 3.4028235e38, 16777216]
    values[:6] = [*odd, np.uint32(0x15AE43FD).view("f4")]
    return values.reshape(rows, dim)


def assert_same_bits(found, expected):
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(
        found.view(f"u{found.itemsize}"), expected.view(f"u{found.itemsize}")
    )


def assert_holds(table, keys, values):
    assert len(table) == len(keys)
    assert_same_bits(table.lookup(keys), np.asarray(values, "f4"))
