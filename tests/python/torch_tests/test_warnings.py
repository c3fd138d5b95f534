"""Training loops that would silently leave a table out."""

import pytest
import torch
from torch import nn

import rowbank.torch as rb
from torch_tests.helpers import Model, column, wavy


def test_forgetting_the_sparse_optimizer_warns_once_at_the_users_line(make_table):
    model = Model(rb.Embedding(make_table()))
    dense = torch.optim.Adam(model.parameters())

    def train():
        for _ in range(3):
            wavy(model(torch.tensor([1]))).backward()
            dense.step()
            dense.zero_grad()
        wavy(model(torch.tensor([1]))).backward()

    with pytest.warns(rb.GradientWarning, match="no optimizer.*rowbank.torch.Optimizer") as caught:
        train()
    assert [warning.filename for warning in caught] == [__file__]
    assert model.embedding.weight.grad._nnz() == 1  # Nothing piles up meanwhile.


def test_a_layer_that_the_optimizer_lacks_is_named(make_table):
    known, forgotten = rb.Embedding(make_table()), rb.Embedding(make_table())
    rb.Optimizer(known)
    with pytest.warns(rb.GradientWarning, match=f"'{forgotten.table.name}' has a gradient"):
        (known([1]) + forgotten([1])).sum().backward()


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("owner", ["model", "sparse"])
def test_clearing_before_the_first_step_warns(twins, owner, set_to_none):
    side = twins.ours

    def clear_and_step():
        getattr(side, owner).zero_grad(set_to_none)
        side.sparse.step()

    side.backward([1])
    with pytest.warns(rb.GradientWarning, match="cleared before .* ever stepped"):
        clear_and_step()
    assert len(twins.table) == 0


def test_never_stepping_the_sparse_optimizer_warns(twins):
    side = twins.ours
    side.backward([1])
    side.dense.step()
    side.dense.zero_grad()
    with pytest.warns(rb.GradientWarning, match="ever stepped"):
        side.backward([1])


def test_the_dense_zero_grad_before_the_first_sparse_step_warns_and_loses_nothing(twins):
    for side in twins:
        side.backward([1])
        side.dense.step()
        side.dense.zero_grad()
    with pytest.warns(rb.GradientWarning, match="is kept"):
        twins.ours.sparse.step()
    twins.theirs.sparse.step()
    twins.assert_same()


def test_clearing_before_the_first_backward_pass_is_silent(twins):
    for side in twins:
        side.zero_grad()
        side.model.zero_grad()
        side.train([1])
    twins.assert_same()


def halve(parameters):
    for parameter in parameters:
        parameter.grad /= 2


@pytest.mark.parametrize("listed_early", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda parameters: nn.utils.clip_grad_norm_(parameters, 1e-20),
        lambda parameters: nn.utils.clip_grad_norm_(parameters, 1e9, foreach=True),
        lambda parameters: nn.utils.clip_grad_value_(parameters, 1),
        halve,
    ],
)
def test_pytorchs_own_clipping_warns_that_it_left_the_table_out(twins, change, listed_early):
    side = twins.ours
    early = list(side.model.parameters())
    side.backward([1])
    change(early if listed_early else side.model.parameters())
    with pytest.warns(rb.GradientWarning, match="rowbank.torch.clip_grad_norm_"):
        side.step()
    assert len(twins.table) == 1


def test_stepping_past_a_grad_scaler_warns_with_the_fix(twins):
    side, scaler = twins.ours, torch.amp.GradScaler("cpu")
    scaler.scale(wavy(side.model(torch.tensor([1])))).backward()
    scaler.step(side.dense)
    with pytest.warns(rb.GradientWarning, match=r"scaler\.step\(\)"):
        side.sparse.step()


def test_clipping_only_the_dense_layers_is_silent(twins):
    for side in twins:
        side.backward([1])
        nn.utils.clip_grad_norm_(side.model.head.parameters(), 0.01)
        side.step()
    twins.assert_same()


@pytest.mark.parametrize(
    "make_dense",
    [
        lambda p: torch.optim.SGD(p, 0.1, momentum=0.9, nesterov=True, foreach=True),
        lambda p: torch.optim.AdamW(p, fused=True),
        lambda p: torch.optim.Adam(p, weight_decay=0.1, maximize=True, foreach=True),
        torch.optim.Adagrad,
        torch.optim.RMSprop,
    ],
)
def test_dense_optimizers_over_all_parameters_work_silently(make_table, make_dense):
    model = Model(rb.Embedding(make_table()))
    optimizers = make_dense(model.parameters()), rb.Optimizer(model)
    before = model.head.bias.clone()
    for _ in range(3):
        (model(torch.tensor([1])).sum() + model.embedding([2]).sum()).backward()
        for optimizer in optimizers:
            optimizer.step()
        model.zero_grad()
    assert column(model.embedding.table, [2]) == [-3]
    assert not torch.equal(model.head.bias, before)
