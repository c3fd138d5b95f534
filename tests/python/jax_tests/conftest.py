import jax
import numpy as np
import pytest

import rowbank
import rowbank.jax as rb
from jax_tests.helpers import ADAGRAD, DIM, ROWS


@pytest.fixture(autouse=True)
def _quick_compilation():
    """Optimizing these tiny programs takes far longer than running them."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def make_tables(make_table):
    """Makes Tables with these names. By default they are bounded, random, and learn by Adagrad."""

    def make(*names, **options):
        defaults = {"rows": ROWS, "init": rowbank.Normal(std=1), "optimizer": ADAGRAD[1]}
        return rb.Tables(
            {
                name: make_table(DIM, **{**defaults, "seed": seed, **options})
                for seed, name in enumerate(names)
            }
        )

    return make


@pytest.fixture
def tables(make_tables):
    return make_tables("a", "b")
