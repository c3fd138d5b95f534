"""The manual's code and the JAX program in examples/, as a user runs them."""

import pickle
import re
import sys

import support
from jax_tests.helpers import assert_same
from support import ROOT


def test_matrix_factorization_on_movielens_matches_optax_and_resumes_bit_for_bit(
    movielens, tmp_path
):
    def run(*arguments):
        program = ROOT / "examples/matrix_factorization_jax.py"
        done = support.run([sys.executable, program, "ratings.csv", *arguments], cwd=tmp_path)
        assert done.stderr == ""
        return done.stdout

    movielens[["userId", "movieId", "rating"]].to_csv(tmp_path / "ratings.csv")
    output = run("--epochs=4", "--checkpoint=unbroken", "--compare")
    assert output.startswith("100004 ratings by 671 users")
    mean, plain, ours, gap = map(float, re.findall(r" (\d\.\S+)$", output, re.MULTILINE))
    assert max(abs(ours - plain), gap) < 1e-5
    assert ours < mean - 0.15

    # Each run is a new process, with a new server.
    run("--epochs=1", "--checkpoint=resumed")
    assert "resuming after epoch 1" in run("--epochs=4", "--checkpoint=resumed")
    assert_same(*(pickle.loads((tmp_path / one).read_bytes()) for one in ("resumed", "unbroken")))
