"""PyTorch's own optimizers, clipping and scaling, on a converted model and on the plain one."""

import copy
import functools

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import (
    DIM,
    ROWS,
    Model,
    Plain,
    assert_close,
    assert_identical,
    batch,
    column,
    fit,
    numbers_of,
    wavy,
)

RULES = {
    "sgd": lambda p: optim.SGD(p, 0.05),
    "sgd_momentum": lambda p: optim.SGD(p, 0.05, momentum=0.9, weight_decay=0.1),
    "sgd_nesterov": lambda p: optim.SGD(p, 0.05, momentum=0.9, nesterov=True, foreach=True),
    "adagrad": lambda p: optim.Adagrad(
        p, 0.1, lr_decay=0.1, initial_accumulator_value=0.2, weight_decay=0.1
    ),
    "adam": lambda p: optim.Adam(p, 0.02, (0.8, 0.9), eps=1e-2, weight_decay=0.1),
    "adam_maximize": lambda p: optim.Adam(p, torch.tensor(0.02), maximize=True),
    "adamw": lambda p: optim.AdamW(p, 0.02, weight_decay=0.5),
    "adamw_fused": lambda p: optim.AdamW(p, 0.02, fused=True),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_converted_table_takes_the_optimizers_rule_and_settings(both, rule):
    both(lambda model: fit(model, RULES[rule](model.parameters()), range(8)))


def test_sparse_adam_moves_only_the_rows_of_each_step(both):
    def train(layer):
        fit(
            layer,
            optim.SparseAdam(layer.parameters(), 0.1, eps=1e-3),
            range(6),
            lambda n: torch.tensor([n, 1]),
        )

    both(train, lambda: nn.Embedding(ROWS, DIM, sparse=True))


@pytest.mark.parametrize("rule", ["sgd_momentum", "adamw"])
def test_groups_and_a_scheduler_of_rate_and_momentum_reach_the_table(both, rule):
    def train(model):
        own = {"params": model.embedding.parameters(), "weight_decay": 0.3}
        optimizer = RULES[rule]([own, {"params": model.head.parameters()}])
        schedule = lr_scheduler.OneCycleLR(optimizer, [0.1, 0.01], total_steps=9)
        for step in range(8):
            fit(model, optimizer, [step])
            schedule.step()
            optimizer.param_groups[0]["weight_decay"] /= 2

    both(train)


@pytest.mark.parametrize("by_name", [False, True])
def test_a_closure_runs_once_and_gives_its_loss(both, by_name):
    def train(model):
        optimizer, losses = RULES["adam"](model.parameters()), []

        def closure(step):
            optimizer.zero_grad()
            loss = wavy(model(batch(step)))
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            return loss

        for step in range(3):
            bound = functools.partial(closure, step)
            losses.append(optimizer.step(closure=bound) if by_name else optimizer.step(bound))
        return losses

    both(train)


def test_the_optimizers_own_hook_sees_the_gradient_before_it_is_pushed(both):
    def train(model):
        optimizer = RULES["sgd"](model.parameters())
        fit(model, optimizer, [0])
        optimizer.register_step_pre_hook(
            lambda *_: nn.utils.clip_grad_value_(model.parameters(), 0.01)
        )
        fit(model, optimizer, [1, 2])
        return model.embedding.weight.grad.clone().to_dense()

    both(train)


@pytest.mark.parametrize("foreach", [None, True])
@pytest.mark.parametrize("order", [1, 2, torch.inf, "value"])
def test_clipping_counts_and_scales_the_table(both, order, foreach, any_size):
    def train(model):
        optimizer, norms = RULES["sgd"](model.parameters()), []
        for step in range(3):
            for ids in torch.tensor([[1, 2, 1], [2, step, 3]]):
                wavy(model(ids)).backward()
            if order == "value":
                nn.utils.clip_grad_value_(model.parameters(), 0.05, foreach)
            else:
                norms.append(
                    nn.utils.clip_grad_norm_(model.parameters(), 0.1, order, foreach=foreach)
                )
            optimizer.step()
            optimizer.zero_grad(set_to_none=step != 0)
        return norms

    both(train, lambda: Plain(padding_idx=3))


def test_a_gradient_of_1000_has_that_norm_and_moves_an_open_tables_row_by_1(make_table):
    layer = rb.Embedding(make_table())
    (1000 * layer([-5])).sum().backward()
    assert nn.utils.clip_grad_norm_(layer.parameters(), 1) == 1000
    optim.Adagrad(layer.parameters()).step()
    assert column(layer.table, [-5]) == pytest.approx([-1])


def test_clipping_sums_the_gradients_of_two_layers_over_one_table_first(make_table):
    table = make_table()
    layers = nn.ModuleList([rb.Embedding(table), rb.EmbeddingBag(table)])
    (3 * layers[0]([1]) + 5 * layers[1]([[1]])).sum().backward()
    assert nn.utils.clip_grad_norm_(layers.parameters(), 2) == 8
    optim.SGD(layers.parameters()).step()
    assert column(table, [1]) == pytest.approx([-2])


@pytest.mark.parametrize("clips", [False, True])
@pytest.mark.parametrize("rule", ["adam", "adamw_fused"])
def test_a_grad_scaler_unscales_the_table_and_skips_for_its_overflow(both, rule, clips):
    def train(model):
        optimizer, scaler = (
            RULES[rule](model.parameters()),
            torch.amp.GradScaler("cpu", init_scale=256),
        )
        for step in range(5):
            overflow = model.embedding(torch.tensor(1)).sum() * (torch.inf if step in (0, 3) else 0)
            scaler.scale(wavy(model(batch(step))) + overflow).backward()
            if clips:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        return scaler.get_scale()

    both(train)


def test_a_new_optimizer_starts_afresh_and_an_earlier_one_keeps_its_state(both, any_size):
    def train(model):
        first, second = (RULES["adam"](model.parameters()) for _ in range(2))
        for optimizer in (first, second, first, RULES["adagrad"](model.parameters()), second):
            fit(model, optimizer, range(2))

    both(train)


def test_the_optimizers_state_can_be_read_changed_and_cleared(both):
    def train(model):
        optimizer, weight = RULES["adam"](model.parameters()), model.embedding.weight
        fit(model, optimizer, range(2))
        seen = {name: one.clone() for name, one in optimizer.state[weight].items()}
        fit(model, optimizer, range(2))
        optimizer.state[weight]["exp_avg"].mul_(0.1)
        fit(model, optimizer, range(2))
        optimizer.state.clear()
        fit(model, optimizer, range(2))
        return seen

    both(train)


def test_a_layer_that_is_thawed_later_starts_its_steps_then(both):
    def train(model):
        optimizer = RULES["adam"](model.parameters())
        for trains in (False, True, False, True):
            model.embedding.requires_grad_(trains)
            fit(model, optimizer, range(2))

    both(train)


def test_an_optimizer_that_was_made_and_stepped_before_the_conversion_goes_on(convert):
    plain = Plain()
    ours = copy.deepcopy(plain)
    for model in (plain, ours):
        optimizer = RULES["adam"](model.parameters())
        fit(model, optimizer, range(3))
        if model is ours:
            convert(model)
        optimizer.step()  # With the gradient that is left over.
        fit(model, optimizer, range(3))
    assert_close(numbers_of(ours), numbers_of(plain))
    assert ours.embedding.table.describe().step == 7


class Tweaked(optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (optim.RMSprop, "RMSprop"),
        (optim.NAdam, "NAdam"),
        (optim.LBFGS, "LBFGS"),
        (Tweaked, "Tweaked"),
        (lambda p: optim.Adam(p, amsgrad=True), "Adam with amsgrad"),
        (lambda p: optim.SGD(p, momentum=0.9, dampening=0.1), "SGD with dampening"),
    ],
)
def test_another_rule_is_refused_by_name_before_anything_moves(convert, make, name):
    model = convert(Plain())
    before = numbers_of(model)
    with pytest.raises(ValueError, match=f"embedding' cannot be stepped by {name}"):
        make(model.parameters()).step(lambda: wavy(model(batch(0))).backward())
    assert_identical(numbers_of(model), before)


def test_a_gradient_that_is_not_finite_stops_the_dense_step_too(convert):
    model = convert(Plain())
    before = numbers_of(model)
    (wavy(model(batch(0))) + torch.inf * model.embedding(batch(0)).sum()).backward()
    with pytest.raises(ValueError, match="finite"):
        RULES["adam"](model.parameters()).step()
    assert_identical(numbers_of(model), before)


@pytest.mark.parametrize("make", [optim.RMSprop, optim.Adam, Tweaked])
def test_a_table_with_its_own_rule_keeps_it_and_follows_the_schedule_in_proportion(
    make_table, make
):
    model = Model(rb.Embedding(make_table(optimizer=rowbank.SGD(lr=2))))
    optimizer = make(model.parameters(), lr=0.01)
    schedule = lr_scheduler.LambdaLR(optimizer, [0, 0.5, 1, 0.25, 0].__getitem__)
    moved = []
    for _ in range(4):
        optimizer.zero_grad()
        model.embedding([1]).sum().backward()
        optimizer.step()
        schedule.step()
        moved += column(model.embedding.table, [1])
    assert moved == [0, -1, -3, -3.5]


def test_a_rate_that_is_set_by_hand_counts_in_proportion_also_after_a_resume(convert):
    def step(optimizer, rate):
        optimizer.param_groups[0]["lr"] = rate
        before = layer(torch.tensor(1)).item()
        fit(layer, optimizer, [0], lambda _: torch.tensor(1))
        return (before - layer(torch.tensor(1)).item()) / torch.tensor(before).cos().item()

    layer = convert(nn.Embedding(2, 1), optimizer=rowbank.SGD(lr=2))
    first = optim.Adam(layer.parameters(), 0.1)
    assert step(first, 0.001) == pytest.approx(0.02, rel=1e-3)
    second = optim.Adam(layer.parameters(), 7)
    second.load_state_dict(first.state_dict())
    assert step(second, 0.05) == pytest.approx(1, rel=1e-3)


def test_a_converted_table_under_rowbanks_optimizer_has_the_default_rule(both):
    def train(layer):
        is_ours = isinstance(layer, rb.Embedding)
        fit(layer, rb.Optimizer(layer) if is_ours else optim.Adagrad(layer.parameters()), range(3))

    both(train, lambda: nn.Embedding(ROWS, DIM))


@pytest.mark.parametrize("tied", [False, True])
def test_a_compiled_step_matches(both, tied):
    def train(model):
        torch.compiler.reset()
        optimizer = RULES["adam"](model.parameters())

        @torch.compile(backend="aot_eager")
        def step(ids):
            rows = model.embedding(ids)
            wavy(rows @ model.embedding.weight.T if tied else model.head(rows)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

        for _ in range(3):
            step(batch(0))

    both(train)


@pytest.mark.parametrize("part", ["step", "exp_avg"])
def test_a_change_to_one_part_of_the_state_counts_or_is_refused(both, limit, part):
    def train(model):
        optimizer = optim.Adam(model.parameters(), 0.1)
        fit(model, optimizer, range(2))
        optimizer.state[model.embedding.weight][part].data.zero_()
        fit(model, optimizer, range(2))

    both(train)
    limit(0)
    with pytest.raises(rowbank.ResourceExhaustedError, match="embedding.*new optimizer"):
        both(train)


def test_momentum_may_end_but_is_not_silently_started_again(both):
    def train(model, momenta=(0, 0.9, 0.8, 0, 0)):
        optimizer = optim.SGD(model.parameters(), 0.1)
        for step, momentum in enumerate(momenta):
            optimizer.param_groups[0]["momentum"] = momentum
            fit(model, optimizer, [step])

    with pytest.raises(rowbank.FailedPreconditionError, match="embedding.*1e-30"):
        train(both(train), (0.9, 0, 0, 0.9))
    both(lambda model: train(model, (0.9, 1e-30, 0.9)))
