"""A table under rowbank.torch.Optimizer, beside another optimizer that has all parameters."""

import pytest
import torch
from torch import nn

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import Model, column, wavy


def test_never_stepping_the_tables_own_optimizer_warns_once_at_the_users_line(twins):
    side = twins.ours

    def train():
        for _ in range(3):
            wavy(side.model(torch.tensor([1]))).backward()
            side.dense.step()
            side.dense.zero_grad()

    with pytest.warns(rb.GradientWarning, match="never stepped") as caught:
        train()
    assert [warning.filename for warning in caught] == [__file__]
    assert len(twins.table) == 0


def test_the_dense_zero_grad_before_the_first_sparse_step_loses_nothing(twins):
    for side in twins:
        side.backward([1])
        side.dense.step()
        side.dense.zero_grad()
        side.sparse.step()
    twins.assert_same()


def halve(parameters):
    for parameter in parameters:
        parameter.grad /= 2


@pytest.mark.parametrize("listed_by", ["model", "dense"])
@pytest.mark.parametrize(
    "change",
    [
        lambda parameters: nn.utils.clip_grad_norm_(parameters, 0.1),
        lambda parameters: nn.utils.clip_grad_norm_(parameters, 0.1, foreach=True),
        lambda parameters: nn.utils.clip_grad_value_(parameters, 0.01),
        halve,
    ],
)
def test_pytorchs_own_clipping_reaches_the_table(make_twins, change, listed_by):
    twins = make_twins("sgd")
    twins.theirs.embedding.sparse = False
    for side in twins:
        for _ in range(2):
            side.backward([1, 2, 1])
            of_dense = listed_by == "dense" and side is twins.ours
            change(side.dense.param_groups[0]["params"] if of_dense else side.model.parameters())
            side.step()
            side.zero_grad()
    twins.assert_same()


@pytest.mark.parametrize("steps_before", [0, 1])
def test_stepping_past_a_grad_scaler_is_refused_before_the_push(twins, steps_before):
    side, scaler = twins.ours, torch.amp.GradScaler("cpu")
    for _ in range(steps_before):
        side.train([2])
    scaler.scale(wavy(side.model(torch.tensor([1])))).backward()
    scaler.step(side.dense)
    with pytest.raises(rowbank.FailedPreconditionError, match=rf"{twins.table.name}.*scaler\.step"):
        side.sparse.step()
    assert twins.table.describe().step == steps_before


def test_the_other_optimizer_takes_the_table_once_its_own_is_gone(make_table):
    layer = rb.Embedding(make_table())
    own, other = rb.Optimizer(layer, lr=10), torch.optim.SGD(layer.parameters(), 0.5)
    layer([1]).sum().backward()
    other.step()
    own.step()
    del own
    other.step()
    assert column(layer.table, [1]) == [-11]


def test_clipping_only_the_dense_layers_leaves_the_table_alone(twins):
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
def test_dense_optimizers_over_all_parameters_leave_its_steps_alone(make_table, make_dense):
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
