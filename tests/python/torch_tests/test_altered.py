"""Tables that are frozen, thawed or given another rate while a model trains."""

import pytest
import torch
from torch.optim import lr_scheduler

import rowbank
import rowbank.torch as rb
from rowbank import _freezes
from torch_tests.helpers import column


@pytest.fixture
def alter(server):
    """Alters a table from elsewhere, so that the model's handle does not know."""
    with rowbank.connect(server) as admin:
        yield lambda layer, **settings: admin.table(layer.table.name).alter(**settings)


def step(optimizer, *layers):
    optimizer.zero_grad()
    sum(layer([1]) for layer in layers).sum().backward()
    optimizer.step()
    return [column(layer.table, [1])[0] for layer in layers]


def test_the_layer_of_a_frozen_table_acts_as_one_that_requires_no_grad(make_table, bank, new_name):
    table, variable = make_table(rows=3), bank.create_sparse(new_name(), torch.eye(3))
    table.assign([1], [[2]])
    bag, linear, other = rb.EmbeddingBag(table, "sum"), rb.SparseLinear(variable), make_table()
    live = rb.Embedding(other)
    optimizer = rb.Optimizer([bag, linear, live])
    for one in (table, variable):
        one.alter(frozen=True)
    assert not bag.weight.requires_grad
    assert not any(out.requires_grad for out in (bag([[1]]), bag.full(), linear(torch.ones(3))))

    weights, inputs = torch.ones(1, 1, requires_grad=True), torch.ones(3, requires_grad=True)
    (bag([[1]], None, weights).sum() + linear(inputs).sum() + 3 * live([1]).sum()).backward()
    assert (bag.weight.grad, linear.weight.grad) == (None, None)
    assert (weights.grad.item(), inputs.grad.tolist()) == (2, [1, 1, 1])
    assert rb.clip_grad_norm_([bag, linear, live], 10) == 3
    optimizer.step()
    assert [one.describe().step for one in (table, variable, other)] == [0, 0, 1]


def test_training_goes_on_without_a_table_that_is_frozen_and_takes_it_up_after_a_thaw(
    make_table, bank, alter, monkeypatch, caplog
):
    cold, warm = rb.Embedding(make_table()), rb.Embedding(make_table())
    twin = rb.Embedding(bank.table(cold.table.name))  # With a handle of its own.
    optimizer = rb.Optimizer([cold, twin, warm])
    monkeypatch.setattr(_freezes, "_ASK_EVERY_SECONDS", 3600)
    assert step(optimizer, cold, twin, warm) == [-2, -2, -1]
    alter(cold, frozen=True)
    assert step(optimizer, cold, twin, warm) == [-2, -2, -2]
    assert f"{cold.table.name!r} has been frozen" in caplog.text
    assert (cold.weight.grad, twin.weight.requires_grad) == (None, False)

    alter(cold, frozen=False)
    assert step(optimizer, cold, twin, warm) == [-2, -2, -3]
    assert not cold.weight.requires_grad  # It does not ask at every step.
    monkeypatch.setattr(_freezes, "_ASK_EVERY_SECONDS", 0)
    assert step(optimizer, cold, twin, warm) == [-2, -2, -4]
    assert step(optimizer, cold, twin, warm) == [-4, -4, -5]


def test_a_step_goes_through_if_the_freeze_that_refused_it_is_over_already(
    make_table, alter, monkeypatch
):
    layer = rb.Embedding(make_table())
    optimizer = rb.Optimizer(layer)
    optimizer.step()  # The first would hear of the freeze before it pushes.
    push = rowbank.Bank.step

    def push_and_thaw(*arguments, **options):
        try:
            push(*arguments, **options)
        finally:
            alter(layer, frozen=False)

    monkeypatch.setattr(rowbank.Bank, "step", push_and_thaw)
    alter(layer, frozen=True)
    assert step(optimizer, layer) == [-1]
    assert layer.table.describe().step == 1


def test_an_altered_rate_counts_unless_the_trainer_has_chosen_one(make_table, alter):
    def resumed(layer):
        optimizer = rb.Optimizer(layer, lr=7)
        optimizer.load_state_dict(rb.Optimizer(layer).state_dict())
        return optimizer

    def scheduled(layer):
        return lr_scheduler.StepLR(rb.Optimizer(layer), 100).optimizer

    def assigned(layer):
        optimizer = rb.Optimizer(layer)
        optimizer.param_groups[0]["lr"] = 2
        return optimizer

    for make, expected in [
        (rb.Optimizer, 0.25),
        (resumed, 0.25),
        (lambda layer: rb.Optimizer(layer, lr=1), 1),
        (lambda layer: rb.Optimizer([{"params": layer, "lr": 1}]), 1),
        (scheduled, 1),
        (assigned, 2),
    ]:
        layer = rb.Embedding(make_table())
        optimizer = make(layer)
        alter(layer, lr=0.25)
        assert step(optimizer, layer) == [-expected]
