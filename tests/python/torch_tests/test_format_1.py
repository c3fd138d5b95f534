"""What the PyTorch layers of 0.1.0 saved.

fixtures/format-1-torch.tar.gz was made once, from `Model` and `train` below, and is never made
again. After three steps it saved the state dicts, a pickle of the model and its optimizers, and an
rb.save. `expected.pt` has the model's predictions at that moment, and after a fourth step.
"""

import pytest
import torch
from torch import nn

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import assert_close

IDS = torch.tensor([0, 1, 2, 1])


def make_model(bank, **options):
    users = bank.create_table("users", 3, rows=5, optimizer=rowbank.Adam(lr=0.1), **options)
    mask = bank.create_sparse("mask", torch.eye(3), optimizer=rowbank.Adagrad(lr=0.1), **options)
    model = nn.Sequential(rb.Embedding(users), rb.SparseLinear(mask, bias=True), nn.Linear(3, 1))
    return model, [torch.optim.Adam(model.parameters(), 0.1), rb.Optimizer(model)]


def train(model, optimizers):
    (model(IDS) - 1).square().sum().backward()
    for optimizer in optimizers:
        optimizer.step()
    model.zero_grad()
    return model(IDS).detach()


@pytest.fixture
def archive():
    return "format-1-torch.tar.gz"


def assert_goes_on(model, optimizers, saved):
    before, after = torch.load(saved / "expected.pt")
    assert_close(model(IDS), before)
    assert_close(train(model, optimizers), after)


def test_state_dicts_load_until_their_tables_have_moved_on(old_bank, saved):
    model, optimizers = make_model(old_bank, resume=True)
    states = torch.load(saved / "state_dicts.pt")
    with pytest.warns(rb.LiveRowsWarning, match="0.1.0 saved no rows"):
        model.load_state_dict(states[0])
    for optimizer, state in zip(optimizers, states[1:], strict=True):
        optimizer.load_state_dict(state)
    assert_goes_on(model, optimizers, saved)
    with pytest.raises(RuntimeError, match="holds no rows.*'users'.*written to since"):
        model.load_state_dict(states[0])

    other = rb.Embedding(old_bank.create_table("users", 3, rows=5, reset=True))
    with pytest.raises(RuntimeError, match="holds no rows.*has been reset"):
        nn.Sequential(other).load_state_dict(states[0], strict=False)


def test_neither_takes_live_rows_that_were_not_asked_for(old_bank, saved):
    model, _ = make_model(old_bank)
    with pytest.raises(RuntimeError, match="holds no rows.*trained further.*resume=True"):
        model.load_state_dict(torch.load(saved / "state_dicts.pt")[0])
    with pytest.raises(rowbank.FailedPreconditionError, match="trained further.*resume=True"):
        torch.load(saved / "pickle.pt", weights_only=False)


def test_a_pickled_model_loads_until_its_tables_have_moved_on(old_bank, saved):
    make_model(old_bank, resume=True)
    with pytest.warns(rb.LiveRowsWarning):
        model, optimizers = torch.load(saved / "pickle.pt", weights_only=False)
    assert_goes_on(model, optimizers, saved)
    assert model.state_dict()["0.weight"].shape == (5, 3)
    with pytest.raises(rowbank.FailedPreconditionError, match="written to since"):
        torch.load(saved / "pickle.pt", weights_only=False)


def test_a_save_loads_whatever_has_happened_since(old_bank, saved):
    model, optimizers = make_model(old_bank)
    for _ in range(2):
        assert rb.load(saved / "save", model, optimizers) == 3
        assert_goes_on(model, optimizers, saved)
