"""EmbeddingBag against nn.EmbeddingBag."""

import tracemalloc

import pytest
import torch
from torch import nn

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import ROWS, assert_close, column, reference_for, rows_of, wavy

SETTINGS = {"lr": 0.1, "initial_accumulator_value": 0.1}


def random_bags(form):
    if form == "matrix":
        return torch.randint(ROWS - 5, (5, 4)), None
    ends = torch.randint(5, (6,)).cumsum(0)
    offsets = torch.cat([torch.zeros(1, dtype=torch.int64), ends])
    return torch.randint(ROWS - 5, (int(ends[-1]),)), offsets if form == "last" else offsets[:-1]


@pytest.mark.parametrize("padding_id", [None, 3])
@pytest.mark.parametrize("form", ["offsets", "last", "matrix"])
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
def test_results_and_training_match_pytorch(random_table, mode, form, padding_id):
    table = random_table(optimizer=rowbank.Adagrad(**SETTINGS), padding_id=padding_id)
    options = {"mode": mode.replace("weighted", "sum"), "include_last_offset": form == "last"}
    ours = rb.EmbeddingBag(table, **options)
    # PyTorch has no sparse max. Dense Adagrad gives the same numbers.
    theirs = reference_for(table, nn.EmbeddingBag, sparse=mode != "max", **options)
    optimizers = rb.Optimizer(ours), torch.optim.Adagrad(theirs.parameters(), **SETTINGS)
    for step in range(30):
        for _ in range(1 + step % 3):
            ids, offsets = random_bags(form)
            factors = torch.randn(ids.shape)
            seen = []
            for layer in (ours, theirs):
                weights = factors.clone().requires_grad_() if mode == "weighted" else None
                output = layer(ids, offsets, weights)
                wavy(output).backward()
                seen.append((output, None if weights is None else weights.grad))
            assert_close(*seen)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_close(rows_of(ours), rows_of(theirs))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_an_empty_bag_gives_zeros_in_the_middle_and_at_the_end(make_table, mode):
    layer = rb.EmbeddingBag.from_pretrained([[9.0], [-1.0], [-2.0]], make_table(), mode=mode)
    assert layer(torch.tensor([1, 2]), torch.tensor([0, 1, 1, 2])).tolist() == [
        [-1],
        [0],
        [-2],
        [0],
    ]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("bags", [0, 2])
def test_a_batch_without_ids_trains_nothing(make_table, mode, bags):
    layer = rb.EmbeddingBag(make_table(dim=3), mode)
    optimizer = rb.Optimizer(layer)
    output = layer(torch.empty(0, dtype=torch.int64), torch.zeros(bags, dtype=torch.int64))
    assert torch.equal(output, torch.zeros(bags, 3))
    output.sum().backward()
    optimizer.step()
    assert len(layer.table) == 0


def test_a_nested_tensor_holds_bags_as_in_pytorch(random_table):
    table = random_table()
    offsets = torch.tensor([0, 2, 2, 5])
    ids = torch.nested.nested_tensor_from_jagged(torch.tensor([1, 2, 3, 3, 4]), offsets)
    weights = torch.nested.nested_tensor_from_jagged(torch.randn(5), offsets)
    expected = reference_for(table, nn.EmbeddingBag, mode="sum")(ids, per_sample_weights=weights)
    assert_close(rb.EmbeddingBag(table, "sum")(ids, per_sample_weights=weights), expected)
    with pytest.raises(ValueError, match=r"values\(\)"):
        rb.Embedding(table)(ids)


def test_the_default_mode_is_pytorchs(make_table):
    assert rb.EmbeddingBag(make_table()).mode == nn.EmbeddingBag(1, 1).mode


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, ([1, 2, 3, 4, 5], [0, 3, 2, 5]), r"offset.*2"),
        ({}, ([1, 2], [0, 7]), r"offset.*7"),
        ({}, ([1, 2], [1]), r"offset"),
        ({}, ([1, 2],), "need offsets"),
        ({}, ([[1, 2]], [0]), "one-dimensional"),
        ({"include_last_offset": True}, ([1, 2, 3], [0, 2]), "number of ids, 3, not 2"),
        ({"mode": "mean"}, ([1], [0], [1.0]), "need mode 'sum'"),
        ({"mode": "sum"}, ([1, 2], [0], [1.0]), "shape"),
    ],
)
def test_bad_bags_are_refused_with_the_table_and_the_cause(make_table, options, arguments, message):
    layer = rb.EmbeddingBag(make_table(), **options)
    with pytest.raises(ValueError, match=f"{layer.table.name}.*{message}"):
        layer(*map(torch.tensor, arguments))


def test_an_unknown_mode_is_refused(make_table):
    with pytest.raises(ValueError, match="'avg'"):
        rb.EmbeddingBag(make_table(), "avg")


def test_weights_get_their_gradient_from_a_frozen_table(make_table):
    layer = rb.EmbeddingBag.from_pretrained([[3.0], [5.0]], make_table(), mode="sum")
    weights = torch.ones(1, 2, dtype=torch.float64, requires_grad=True)
    layer(torch.tensor([[1, 0]]), per_sample_weights=weights).sum().backward()
    assert weights.grad.tolist() == [[5, 3]]
    assert layer.weight.grad is None


def test_asking_only_for_the_weights_gradient_leaves_the_table_none(make_table):
    layer = rb.EmbeddingBag(make_table(init=rowbank.Constant(2)), "sum")
    weights = torch.ones(1, 2, requires_grad=True)
    output = layer(torch.tensor([[1, 0]]), per_sample_weights=weights)
    assert torch.autograd.grad(output.sum(), weights)[0].tolist() == [[2, 2]]
    assert layer.weight.grad is None


def test_the_backward_pass_uses_the_rows_of_its_own_lookup(make_table):
    layer = rb.EmbeddingBag.from_pretrained([[1.0], [2.0]], make_table(), freeze=False, mode="max")
    optimizer = rb.Optimizer(layer)
    output = layer(torch.tensor([[0, 1]]))
    layer.table.assign([0], [[10.0]])
    output.sum().backward()
    optimizer.step()
    assert column(layer.table, [0, 1]) == [10, 1]


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_no_pass_builds_a_row_for_each_id(make_table, monkeypatch, mode):
    ids, dim = torch.randint(50, (8, 4096)), 256
    layer = rb.EmbeddingBag(make_table(dim), mode)
    optimizer = rb.Optimizer(layer)
    sizes = []
    empty = rowbank._arrays.native.empty
    monkeypatch.setattr(rowbank._arrays.native, "empty", lambda n: sizes.append(4 * n) or empty(n))
    with torch.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        wavy(layer(ids)).backward()
        rb.clip_grad_norm_(layer, 1)
        optimizer.step()
        sizes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    sizes += [event.cpu_memory_usage for event in profile.events()]
    assert len(layer.table) > 0
    assert max(sizes) < ids.numel() * dim * 4 / 10
