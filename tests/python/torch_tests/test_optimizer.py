"""Rates, groups, and steps that fail."""

import itertools
import os
import pickle
import sys

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import rowbank
import rowbank.torch as rb
from support import ctrl_c_soon, unit_table
from torch_tests.helpers import ROWS, column


def unit_step(optimizer, *layers):
    optimizer.zero_grad()
    sum(layer(torch.tensor([1])) for layer in layers).sum().backward()
    optimizer.step()


def values(*layers):
    return [column(layer.table, [1])[0] for layer in layers]


@pytest.fixture
def make_layer(make_table):
    return lambda lr=1.0: rb.Embedding(make_table(optimizer=rowbank.SGD(lr=lr)))


def test_a_schedulers_rate_reaches_the_table(make_layer):
    layer = make_layer()
    optimizer = rb.Optimizer(layer)
    scheduler = lr_scheduler.StepLR(optimizer, 1, 0.1)
    for _ in range(2):
        unit_step(optimizer, layer)
        scheduler.step()
    assert values(layer) == pytest.approx([-1.1])


@pytest.mark.parametrize("optimizer", ["adagrad_decay", "adam"])
@pytest.mark.parametrize(
    "make_scheduler",
    [
        lambda o: lr_scheduler.CosineAnnealingLR(o, 10),
        lambda o: lr_scheduler.LambdaLR(o, lambda step: min(step / 5, 1)),
        lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=20, cycle_momentum=False),
    ],
)
def test_schedulers_match_pytorch(make_twins, optimizer, make_scheduler):
    twins = make_twins(optimizer)
    batches = torch.randint(ROWS, (15, 8))
    for side in twins:
        scheduler = make_scheduler(side.sparse)
        for ids in batches:
            side.train(ids)
            scheduler.step()
    twins.assert_same()


def test_a_warm_up_from_zero_leaves_an_ftrl_table_out_of_the_first_step(make_table, make_layer):
    ftrl, other = rb.Embedding(make_table(optimizer=rowbank.Ftrl(lr=1))), make_layer()
    optimizer = rb.Optimizer([ftrl, other])
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda step: step / 2)
    for _ in range(2):
        unit_step(optimizer, ftrl, other)
        scheduler.step()
    assert values(ftrl, other) == pytest.approx([-0.5 / 1.1**0.5, -0.5])


def test_tables_keep_their_own_rates_and_equal_rates_share_a_group(make_layer):
    layers = [make_layer(1), make_layer(0.5), make_layer(1)]
    optimizer = rb.Optimizer(nn.ModuleList(layers))
    assert [group["lr"] for group in optimizer.param_groups] == [1, 0.5]
    optimizer.param_groups[0]["lr"] = 3
    unit_step(optimizer, *layers)
    assert values(*layers) == [-3, -0.5, -3]


def test_rates_may_be_given_for_all_or_by_group(make_layer):
    a, b, c = make_layer(), make_layer(), make_layer()
    optimizer = rb.Optimizer([{"params": a, "lr": 2}, {"params": b.parameters()}], lr=3)
    optimizer.add_param_group({"params": [c.weight], "lr": torch.tensor(4.0)})
    unit_step(optimizer, a, b, c)
    assert values(a, b, c) == [-2, -3, -4]


def test_a_models_parameters_serve_as_well_as_the_model(make_layer):
    model = nn.Sequential(make_layer(), nn.Linear(1, 1))
    unit_step(rb.Optimizer(model.parameters()), model[0])
    assert values(model[0]) == [-1]


def test_an_unused_table_is_untouched_and_does_not_count_the_step(make_layer, calls):
    used, unused = make_layer(), make_layer()
    optimizer = rb.Optimizer([used, unused])
    optimizer.step()
    assert calls == []
    unit_step(optimizer, used)
    assert values(used) == [-1]
    assert (len(unused.table), unused.table.describe().step) == (0, 0)


def test_a_closure_is_run_and_its_loss_returned(make_layer):
    layer = make_layer()

    def closure():
        loss = layer([1]).sum() + 5
        loss.backward()
        return loss

    with torch.no_grad():
        assert rb.Optimizer(layer).step(closure) == 5
    assert values(layer) == [-1]


def test_bad_arguments_are_refused(make_layer):
    layer = make_layer()
    for arguments, message in [
        ([nn.Linear(1, 1)], "no Rowbank layer"),
        ([[]], "no Rowbank layer"),
        ([layer.table], "expected a model"),
        ([layer, -1], "negative"),
        ([layer, "fast"], "must be a number"),
        ([[{"params": layer, "weight_decay": 0.1}]], "weight_decay belongs to create_table"),
        ([[{"params": layer}, {"params": rb.Embedding(layer.table)}]], "two parameter groups"),
    ]:
        with pytest.raises(rowbank.InvalidArgumentError, match=message):
            rb.Optimizer(*arguments)


def test_a_gradient_that_is_not_finite_changes_no_table_and_can_be_mended(make_layer):
    good, bad = make_layer(), make_layer()
    optimizer = rb.Optimizer([good, bad])
    (good([1]) + bad([1]) * torch.nan).sum().backward()
    with pytest.raises(ValueError, match=bad.table.name):
        optimizer.step()
    assert values(good, bad) == [0, 0]
    bad.weight.grad = None
    optimizer.step()
    assert values(good, bad) == [-1, 0]


def test_a_step_that_failed_on_its_second_connection_does_not_repeat_the_first(server, make_table):
    with rowbank.connect(server) as other:
        good, bad = rb.Embedding(make_table()), rb.Embedding(other.table(make_table().name))
        optimizer = rb.Optimizer([good, bad])
        (good([1]) + bad([1]) * torch.nan).sum().backward()
        with pytest.raises(ValueError, match=bad.table.name):
            optimizer.step()
        bad.weight.grad._values().fill_(2)
        optimizer.step()
        assert values(good, bad) == [-1, -2]


@pytest.mark.parametrize("moment", ["before", "before, by a handler that flushes", "after"])
def test_a_step_that_ctrl_c_stops_beside_its_push_applies_once(make_layer, monkeypatch, moment):
    layer = make_layer()
    optimizer = rb.Optimizer(layer)
    push = rowbank.Bank.step

    def interrupted(*arguments, **options):
        if moment == "after":
            push(*arguments, **options)
        elif "flushes" in moment:
            layer.table.bank.flush()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(rowbank.Bank, "step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            unit_step(optimizer, layer)
    optimizer.step()
    assert values(layer) == [-1]


@pytest.mark.parametrize("ahead", [0, 1], ids=["sent", "in_line"])
def test_a_step_that_ctrl_c_stops_while_it_waits_applies_once(own_server, ahead):
    with rowbank.connect(own_server.address) as bank:
        layer = rb.Embedding(unit_table(bank))
        optimizer = rb.Optimizer(layer)
        layer([1]).sum().backward()
        own_server.freeze()
        for _ in range(ahead):
            layer.table.push_async([1], [[10]])
        with ctrl_c_soon():
            optimizer.step()
        own_server.thaw()
        optimizer.step()
        assert values(layer) == [-1 - 10 * ahead]


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("rowbank", "Bank._shared_for"),
        ("rowbank", "Table._from_reference"),
        ("rowbank._credentials", "_unpickle"),
        ("rowbank._keys", "as_keys"),
        ("rowbank.torch._synchronous", "Stepper"),
    ],
)
def test_the_private_names_in_pickles_of_the_first_release_are_still_found(module, name):
    protocol_4, stop = b"\x80\x04", b"."
    assert callable(pickle.loads(protocol_4 + f"c{module}\n{name}\n".encode() + stop))


def test_a_step_applies_once_at_whichever_line_ctrl_c_stops_it(make_layer):
    layer = make_layer()
    optimizer = rb.Optimizer(layer)
    package = os.path.dirname(rowbank.__file__)

    def trace(frame, event, argument):
        nonlocal lines_left
        if not frame.f_code.co_filename.startswith(package):
            return None
        if event == "line" and (lines_left := lines_left - 1) == 0:
            raise KeyboardInterrupt(f"{frame.f_code.co_filename}:{frame.f_lineno}")
        return trace

    for line in itertools.count(1):
        optimizer.zero_grad()
        layer([1]).sum().backward()
        lines_left, previous = line, sys.gettrace()
        sys.settrace(trace)
        try:
            optimizer.step()
            break
        except KeyboardInterrupt as interrupt:
            where = str(interrupt)
        finally:
            sys.settrace(previous)
        optimizer.step()
        assert values(layer) == [-line], where
    assert line > 50
