"""Fixtures of the PyTorch tests, in which an unexpected warning of Rowbank's is an error."""

import warnings

import numpy as np
import pytest
import torch

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import DIM, OPTIMIZERS, ROWS, Plain, Twins, assert_close, numbers_of


@pytest.fixture(autouse=True)
def _strict_and_seeded():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # On a busy machine, threads make tiny operations crawl.
    with warnings.catch_warnings(), torch.sparse.check_sparse_tensor_invariants(False):
        warnings.simplefilter("error", rb.GradientWarning)
        warnings.simplefilter("error", rb.LiveRowsWarning)
        yield


@pytest.fixture
def convert(bank, new_name):
    """Converts a model, with a prefix that no other test has and that this one may use again."""
    prefix = new_name("model") + "."

    def run(model, on=bank, **options):
        return rb.convert(model, on, **{"prefix": prefix, **options})

    run.prefix = prefix
    return run


@pytest.fixture
def both(convert, new_name):
    """Runs `action(model)` on a plain model and on a converted one, and compares the results."""

    def run(action, make=Plain, **options):
        outcomes = []
        for converted in (False, True):
            torch.manual_seed(0)
            model = make()
            if converted:
                convert(model, prefix=new_name("both") + ".", **options)
            outcomes.append((action(model), numbers_of(model)))
        if outcomes[0][0] is not None:
            assert_close(outcomes[1][0], outcomes[0][0])
        assert_close(outcomes[1][1], outcomes[0][1])
        assert any(isinstance(one, rb.TableWeight) for one in model.parameters())
        return model

    return run


@pytest.fixture
def random_table(make_table):
    """Makes a bounded table of random rows."""

    def make(dim=DIM, rows=ROWS, **options):
        return make_table(dim, rows=rows, init=rowbank.Normal(std=1), seed=7, **options)

    return make


@pytest.fixture
def make_twins(random_table):
    def make(optimizer="adagrad_decay", **options):
        ours, theirs, settings = OPTIMIZERS[optimizer]
        table = random_table(optimizer=ours(**settings), **options)
        return Twins(table, lambda parameters: theirs(parameters, **settings))

    return make


@pytest.fixture
def twins(make_twins):
    """With Adagrad and a decaying rate, by which a step too many or too few shows in the rows."""
    return make_twins()


@pytest.fixture
def calls(monkeypatch):
    """Lists the round trips of every Bank, which still take place, as (kind, its requests)."""
    made = []

    def record(method, kind):
        real = getattr(rowbank.Bank, method)

        def spy(bank, requests, *arguments, **options):
            made.append((kind, requests))
            return real(bank, requests, *arguments, **options)

        monkeypatch.setattr(rowbank.Bank, method, spy)

    record("_lookup", "lookup")
    record("_start_lookup", "prefetch")
    record("look_ahead", "look ahead")
    record("step", "push")
    return made


@pytest.fixture(scope="session")
def clicks(request, tmp_path_factory):
    """Criteo's log if it is there, or else lines of its form."""
    try:
        return request.getfixturevalue("test_data") / "criteo/train-10k.txt"
    except pytest.skip.Exception:
        folder = tmp_path_factory.mktemp("clicks")
        random = np.random.default_rng(0)
        lines = np.hstack([random.integers(2, size=(4002, 1)), random.zipf(1.5, (4002, 39)) % 999])
        np.savetxt(folder / "clicks.txt", lines, "%d", "\t")
        return folder / "clicks.txt"
