"""Sparse variables in a model, beside a dense weight whose gradient is masked."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import jacfwd, jacrev, vmap

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import assert_close, through_file, wavy

SHAPE = (6, 5)
MASK = torch.from_numpy(np.random.default_rng(0).random(SHAPE) < 0.5)
MASK[4] = False
INIT = rowbank.Normal(std=1)
# A step too many or too few shows in the values.
ADAGRAD = {"lr": 0.1, "lr_decay": 0.05, "initial_accumulator_value": 0.1}


@pytest.fixture
def make_variable(bank, new_name):
    def make(optimizer=None):
        optimizer = optimizer or rowbank.Adagrad(**ADAGRAD)
        return bank.create_sparse(new_name(), MASK.numpy(), init=INIT, optimizer=optimizer, seed=1)

    return make


def dense_of(variable):
    return torch.from_numpy(variable.to_dense())


class Pair:
    """A SparseLinear and an nn.Linear, with the optimizer of each one's weight."""

    def __init__(self, variable, kind=torch.optim.Adagrad, settings=ADAGRAD):
        self.variable, self.start = variable, dense_of(variable)
        self.ours, self.theirs = rb.SparseLinear(variable, bias=True), nn.Linear(5, 6)
        self.theirs.load_state_dict({"weight": self.start, "bias": torch.zeros(6)})
        self.theirs.weight.register_hook(lambda gradient: gradient * MASK)
        self.optimizers = rb.Optimizer(self.ours), kind([self.theirs.weight], **settings)

    def __iter__(self):
        return zip((self.ours, self.theirs), self.optimizers, strict=True)

    def step(self):
        for layer, optimizer in self:
            optimizer.step()
            layer.zero_grad()

    def assert_same(self, *, moved=True):
        assert_close(dense_of(self.variable), self.theirs.weight.detach())
        assert torch.equal(dense_of(self.variable), self.start) != moved


@pytest.fixture
def pair(make_variable):
    return Pair(make_variable())


@pytest.mark.parametrize("shape", [(5,), (3, 5), (2, 3, 5), (0, 5)])
def test_results_and_gradients_are_the_dense_layers(pair, shape):
    x = torch.randn(shape, requires_grad=True)
    found, expected = (layer(x) for layer, _ in pair)
    assert_close(found, expected)
    assert found.is_contiguous()
    assert_close(*(torch.autograd.grad(wavy(y), x, retain_graph=True) for y in (found, expected)))
    assert pair.ours.weight.grad is None
    (wavy(found) + wavy(expected)).backward()
    assert_close(pair.ours.weight.grad.to_dense(), pair.theirs.weight.grad)
    assert_close(pair.ours.bias.grad, pair.theirs.bias.grad)


def test_uses_and_backward_passes_add_up_and_a_scheduler_sets_the_rate(pair):
    schedulers = [torch.optim.lr_scheduler.StepLR(one, 1, 0.5) for one in pair.optimizers]
    for x in torch.randn(3, 4, 5):
        for layer, _ in pair:
            wavy(layer(layer(x)[:, :5])).backward()
            wavy(layer(x + 1)).backward()
        pair.step()
        for scheduler in schedulers:
            scheduler.step()
    pair.assert_same()


def test_backward_sends_nothing_and_a_step_is_one_push_with_the_tables(pair, random_table, calls):
    embedding = rb.Embedding(random_table(5))
    optimizer = rb.Optimizer([embedding, pair.ours])
    loss = wavy(pair.ours(embedding([1, 2])))
    calls.clear()
    loss.backward()
    assert (calls, pair.variable.describe().step) == ([], 0)
    optimizer.step()
    ((kind, pushes),) = calls
    assert (kind, list(pushes)) == ("push", [embedding.table, pair.variable])
    assert isinstance(pushes[pair.variable], rowbank.PatternValues)


@pytest.mark.parametrize("with_whole", [False, True])
def test_some_rows_of_the_matrix_take_their_gradient(pair, with_whole):
    x, weight = torch.randn(5, 2), pair.ours.weight
    for rows in [3, 0, 3, 4], torch.tensor([0, 5]), []:
        found = weight.matrix(rows) @ x
        expected = pair.theirs.weight[rows] @ x
        assert_close(found, expected)
        (wavy(found) + wavy(expected)).backward()
    if with_whole:
        (wavy(weight(x)) + wavy(pair.theirs.weight @ x)).backward()
    assert_close(weight.grad.to_dense(), pair.theirs.weight.grad)
    pair.step()
    pair.assert_same()


def test_rows_that_were_not_asked_for_are_not_stepped(make_variable):
    variable = make_variable(rowbank.SGD(lr=1, weight_decay=0.5))
    weight, expected = rb.SparseWeight(variable), dense_of(variable)
    optimizer = rb.Optimizer(weight)
    weight.matrix([2]).values.sum().backward()
    optimizer.step()
    expected[2] = expected[2] / 2 - MASK[2].float()
    assert_close(dense_of(variable), expected)


def test_layers_of_any_kind_may_share_a_variable_and_are_clipped_as_one(pair):
    second, embedding = rb.SparseWeight(pair.variable), rb.Embedding(pair.variable)
    model = nn.ModuleList([pair.ours, second, embedding])
    optimizer = rb.Optimizer(model)
    x, ids, dense = torch.randn(5), torch.tensor([1, 1, 5]), pair.theirs.weight
    (wavy(pair.ours(x)) + wavy(second(2 * x)) + wavy(embedding(ids))).backward()
    (wavy(pair.theirs(x)) + wavy(dense @ (2 * x)) + wavy(dense[ids])).backward()
    norm = nn.utils.clip_grad_norm_(pair.theirs.parameters(), 0.5)
    assert norm > 1
    assert_close(rb.clip_grad_norm_(model, 0.5), norm)
    optimizer.step()
    pair.optimizers[1].step()
    pair.assert_same()


@pytest.mark.parametrize(
    "change",
    [
        lambda grad: grad.mul_(3),
        lambda grad: grad.zero_(),
        lambda grad: grad.add_(torch.ones(SHAPE).to_sparse()),
        lambda grad: grad * 2,
        lambda grad: torch.ones(SHAPE),
        lambda grad: torch.ones(SHAPE).to_sparse(1),
    ],
)
def test_changes_to_the_gradient_count_within_the_pattern(pair, change):
    x = torch.randn(5)
    for layer, _ in pair:
        wavy(layer(x)).backward()
    pair.ours.weight.grad = change(pair.ours.weight.grad)
    pair.theirs.weight.grad = change(pair.theirs.weight.grad).to_dense() * MASK
    for layer, _ in pair:
        wavy(layer(2 * x)).backward()
    pair.step()
    pair.assert_same()


def test_a_grad_scaler_unscales_and_skips(pair):
    x = torch.randn(3, 5)
    for layer, optimizer in pair:
        scaler = torch.amp.GradScaler("cpu", init_scale=1024)
        for factor in 1, torch.inf, 2:
            scaler.scale(wavy(layer(x)) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            layer.zero_grad()
        assert scaler.get_scale() == 512
    pair.assert_same()
    assert pair.variable.describe().step == 2


def test_zero_grad_freezing_and_evaluation_leave_the_values_alone(pair):
    x = torch.randn(5)
    with torch.inference_mode():
        pair.ours.eval()(x)
    for layer, _ in pair:
        wavy(layer(x)).backward()
    pair.step()
    for set_to_none in True, False:
        for layer, optimizer in pair:
            wavy(layer(x)).backward()
            layer.zero_grad(set_to_none)
            optimizer.step()
    assert pair.variable.describe().step == 2  # An empty gradient counts, as in PyTorch.
    assert pair.ours.weight.grad._nnz() == 0
    for layer, _ in pair:
        layer.zero_grad()
        layer.weight.requires_grad_(False)
        wavy(layer(x)).backward()
    pair.step()
    pair.assert_same()
    assert pair.variable.describe().step == 2


def test_jacobians_by_the_input_work_and_a_penalty_on_them_trains_the_weight(pair):
    x = torch.randn(3, 5)
    for transform in jacfwd, jacrev:
        found, expected = (vmap(transform(nn.Sequential(layer, nn.Tanh())))(x) for layer, _ in pair)
        assert_close(found, expected)
        (wavy(found) + wavy(expected)).backward()
    x.requires_grad_()
    for layer, _ in pair:
        wavy(torch.autograd.grad(wavy(layer(x)), x, create_graph=True)[0]).backward()
    pair.step()
    pair.assert_same()


def test_a_variable_times_a_table_trains_both(make_variable, random_table):
    variable, table = make_variable(rowbank.SGD(lr=1)), random_table(rows=5)
    weight, embedding = rb.SparseWeight(variable), rb.Embedding(table)
    optimizer = rb.Optimizer([weight, embedding])
    left, right = (dense_of(one).requires_grad_() for one in (variable, table))
    (wavy(weight(embedding)) + wavy(left @ right)).backward()
    optimizer.step()
    assert_close(dense_of(variable), left - left.grad * MASK)
    assert_close(dense_of(table), right - right.grad)


def test_it_follows_the_models_type_and_runs_compiled(pair):
    x = torch.randn(3, 5, dtype=torch.float64)
    found = torch.compile(pair.ours.double(), backend="eager")(x)
    assert_close(found, pair.theirs(x.float()).double())
    (wavy(found) + wavy(pair.theirs(x.float()))).backward()
    pair.step()
    pair.assert_same()


def test_copies_and_checkpoints_hold_the_values_and_the_state(pair):
    x = torch.randn(5)

    def train(layer, optimizer):
        wavy(layer(x)).backward()
        optimizer.step()
        layer.zero_grad()
        return layer.table.values().tolist()

    live = pair.ours, pair.optimizers[0]
    train(*live)
    saved = through_file([one.state_dict() for one in live])
    copies = copy.deepcopy(live), pickle.loads(pickle.dumps(live))
    expected = train(*live)
    later = train(*live)
    assert [train(*one) for one in copies] == [expected] * 2
    assert pair.variable.values().tolist() == later != expected

    pair.variable.prune(keep=0.5)
    pair.variable.reopen()
    for one, state in zip(live, saved, strict=True):
        one.load_state_dict(state)
    assert train(*live) == expected


def test_a_dense_layers_checkpoint_loads_if_it_keeps_to_the_pattern(pair):
    state = {"weight": MASK * 2.0, "bias": torch.ones(6)}
    pair.ours.load_state_dict(state)
    assert_close(pair.ours(torch.ones(5)), 2.0 * MASK.sum(1) + 1)
    with pytest.raises(ValueError, match="pattern"):
        pair.ours.load_state_dict({**state, "weight": torch.ones(SHAPE)})
    assert_close(dense_of(pair.variable), state["weight"])


def test_a_huge_shape_costs_nothing(bank, new_name, make_table):
    entries = [0, 2**40], [2**30, 7], [2.0, 3.0]
    variable = bank.create_sparse(
        new_name(), entries, shape=(2**41, 2**30 + 1), optimizer=rowbank.SGD(lr=1)
    )
    weight, embedding = (
        rb.SparseWeight(variable),
        rb.Embedding(make_table(init=rowbank.Constant(5))),
    )
    optimizer = rb.Optimizer([weight, embedding])
    (weight.matrix([2**40]) @ embedding).sum().backward()
    optimizer.step()
    assert (variable.values().tolist(), embedding.table.lookup(7).tolist()) == ([2, -2], [2])


def test_mistakes_are_named(pair, make_table):
    layer, name = pair.ours, pair.variable.name
    for call, message in [
        (lambda: rb.SparseLinear(make_table()), "expected a rowbank.SparseVariable"),
        (lambda: layer(torch.ones(2, 6)), rf"{name}.*inputs have shape \(2, 6\).*5"),
        (lambda: layer.weight.matrix([6]), f"{name}.*6 is out of range"),
        (lambda: layer.weight.matrix([0.5]), "must be integers"),
        (lambda: layer.weight.matrix([[0]]), "one-dimensional"),
        (lambda: layer.weight @ torch.ones(5), r"matrix\(\)"),
        (lambda: layer.weight.matrix().T @ layer.weight, "must be dense"),
        (lambda: setattr(layer, "weight", torch.ones(SHAPE)), "not a tensor"),
        (lambda: setattr(layer.weight, "grad", torch.ones(5, 6)), r"must have shape \(6, 5\)"),
    ]:
        with pytest.raises(rowbank.Error, match=message):
            call()


def test_a_layer_follows_its_variable_through_pruning_and_loading(pair, tmp_path):
    layer, variable, optimizer = pair.ours, pair.variable, pair.optimizers[0]

    def train():
        assert_close(layer(torch.eye(5)).T, dense_of(variable))
        wavy(layer(torch.ones(5))).backward()
        optimizer.step()
        layer.zero_grad()
        return dense_of(variable)

    rb.save(tmp_path / "save", layer, optimizer)
    first = train()
    variable.prune(keep=3)
    variable.reopen()
    assert train().count_nonzero() == 3
    rb.load(tmp_path / "save", layer, optimizer)
    assert torch.equal(train(), first)
