"""Embedding's forward pass, and the numbers of its training."""

import numpy as np
import pytest
import torch
from torch import nn

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import (
    DIM,
    OPTIMIZERS,
    ROWS,
    assert_close,
    column,
    reference_for,
    rows_of,
    total,
    wavy,
)


@pytest.mark.parametrize("padding_id", [None, 3])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_100_steps_with_duplicate_and_absent_ids_match_pytorch(make_twins, optimizer, padding_id):
    twins = make_twins(optimizer, padding_id=padding_id)
    for _ in range(100):
        ids = torch.randint(ROWS - 5, (4, 3))
        ids[0, 0] = ids[1, 1]
        for side in twins:
            side.train(ids)
    twins.assert_same()
    assert torch.equal(rows_of(twins.ours.embedding)[-5:], twins.initial[-5:])
    assert len(twins.table) == ROWS - 5 - (padding_id is not None)


@pytest.mark.parametrize("shape", [(), (0,), (5,), (2, 0), (2, 3, 2)])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_ids_of_any_shape_read_and_train_as_in_pytorch(make_twins, shape, dtype):
    twins = make_twins("sgd")
    ids = torch.randint(ROWS, shape, dtype=dtype)
    assert torch.equal(twins.ours.embedding(ids), twins.theirs.embedding(ids))
    for side in twins:
        side.train(ids)
    twins.assert_same(moved=ids.numel() > 0)


def test_ids_may_be_strided_or_lists_or_arrays(random_table):
    table = random_table()
    ids = torch.randint(ROWS, (3, 5)).T
    for form in (ids, ids.tolist(), ids.numpy().astype(np.uint8)):
        assert torch.equal(rb.Embedding(table)(form), reference_for(table)(ids))


def test_a_result_may_be_changed_in_place(twins):
    for side in twins:
        wavy(side.embedding(torch.tensor([1, 2, 1])).mul_(3).relu_()).backward()
        side.step()
    twins.assert_same()


def test_duplicate_ids_advance_adagrad_once(make_table):
    layer = rb.Embedding(make_table(optimizer=rowbank.Adagrad(lr=1)))
    optimizer = rb.Optimizer(layer)
    layer(torch.tensor([3, 3])).sum().backward()
    optimizer.step()
    assert column(layer.table, [3]) == pytest.approx([-1])
    optimizer.zero_grad()
    (layer(torch.tensor([3])) * 1.5).sum().backward()
    optimizer.step()
    assert column(layer.table, [3]) == pytest.approx([-1 - 1.5 / (4 + 1.5**2) ** 0.5])


def test_the_padding_row_does_not_train(make_table):
    layer = rb.Embedding(make_table(padding_id=0))
    optimizer = rb.Optimizer(layer)
    layer(torch.tensor([0, 2])).sum().backward()
    optimizer.step()
    assert column(layer.table, [0, 2]) == [0, -1]


@pytest.mark.parametrize("inspect", [False, True])
def test_a_gradient_at_padding_is_ignored_even_if_not_finite(make_table, inspect):
    layer = rb.Embedding(make_table(padding_id=0))
    optimizer = rb.Optimizer(layer)
    layer(torch.tensor([0, 2])).backward(torch.tensor([[torch.nan], [1.0]]))
    if inspect:
        assert rb.clip_grad_norm_(layer, 5) == 1
    optimizer.step()
    assert column(layer.table, [0, 2]) == [0, -1]


def test_batches_of_only_padding_or_of_nothing_change_nothing(make_table):
    layer = rb.Embedding(make_table(padding_id=0, optimizer=rowbank.Adam(lr=1)))
    optimizer = rb.Optimizer(layer)
    for ids in (torch.tensor([[0, 0]]), torch.empty(0, 2, dtype=torch.int64)):
        layer(ids).sum().backward()
        assert rb.clip_grad_norm_(layer, 1, norm_type=torch.inf) == 0
        optimizer.step()
        optimizer.zero_grad()
    assert len(layer.table) == 0


def test_adam_leaves_absent_rows_where_they_are(make_table):
    layer = rb.Embedding(make_table(optimizer=rowbank.Adam(lr=1)))
    optimizer = rb.Optimizer(layer)
    for row in (1, 2, 2):
        layer(torch.tensor([row])).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        assert column(layer.table, [1]) == pytest.approx([-1])


@pytest.mark.parametrize("clip", [False, True])
def test_every_int64_is_a_row_of_its_own(make_table, clip):
    ids = [2**24, 2**24 + 1, 2**53 + 1, 2**63 - 1, -(2**63), -1]
    layer = rb.Embedding(make_table(dim=3))
    optimizer = rb.Optimizer(layer)
    for _ in range(2):
        total(layer(torch.tensor(ids)) * torch.arange(1.0, 7)[:, None]).backward()
    if clip:
        assert_close(rb.clip_grad_norm_(layer, 1e3), torch.tensor(2 * (3 * 91) ** 0.5))
    optimizer.step()
    assert column(layer.table, ids) == [-2, -4, -6, -8, -10, -12]


def test_float_ids_are_refused(make_table):
    table = make_table()
    with pytest.raises(TypeError, match=f"{table.name}.*integers, not float32"):
        rb.Embedding(table)(torch.tensor([1.0]))


@pytest.mark.parametrize("row", [999, -1])
def test_an_id_out_of_range_is_named_with_its_table(make_table, row):
    table = make_table(rows=3)
    with pytest.raises(IndexError, match=f"{table.name}.*{row}"):
        rb.Embedding(table)(torch.tensor([1, row]))


def test_evaluation_stores_nothing_and_reads_one_value_for_an_id(make_table):
    layer = rb.Embedding(make_table(init=rowbank.Normal()))
    optimizer = rb.Optimizer(layer)
    layer(torch.tensor([1, 2])).sum().backward()
    optimizer.step()
    first, second = (layer(torch.tensor([2, 3, 4, 4])) for _ in range(2))
    assert torch.equal(first, second)
    assert first[2] == first[3] != first[1]
    assert len(layer.table) == 2


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_lookup_without_autograd_leaves_no_gradient(twins, mode):
    for side in twins:
        side.backward([1])
        with mode():
            assert not side.model(torch.tensor([2])).requires_grad
        side.step()
    twins.assert_same()


def test_a_layer_describes_its_table(make_table):
    layer = rb.Embedding(make_table(dim=3, rows=9, padding_id=2))
    assert (layer.num_embeddings, layer.embedding_dim, layer.padding_idx) == (9, 3, 2)
    assert layer.weight.shape == (9, 3)
    assert layer.table.name in repr(layer)


def test_a_layer_needs_a_table():
    with pytest.raises(TypeError, match="rowbank.Table"):
        rb.Embedding(100)


@pytest.mark.parametrize("kind", [rb.Embedding, rb.EmbeddingBag])
def test_from_pretrained_writes_the_rows_and_freezes(make_table, kind):
    rows = torch.randn(ROWS, DIM)
    layer = kind.from_pretrained(rows, make_table(DIM))
    ids = torch.arange(ROWS)[:, None]
    assert torch.equal(layer(ids).view(ROWS, DIM), rows)
    assert not layer(ids).requires_grad


def test_from_pretrained_can_train(make_table):
    layer = rb.EmbeddingBag.from_pretrained([[5.0], [7.0]], make_table(), freeze=False, mode="sum")
    optimizer = rb.Optimizer(layer)
    layer(torch.tensor([[1, 1]])).sum().backward()
    optimizer.step()
    assert column(layer.table, [0, 1]) == [5, 5]


@pytest.mark.parametrize("shape", [(4, 2), (3, 3), (6,)])
def test_from_pretrained_refuses_another_shape(make_table, shape):
    table = make_table(2, rows=3)
    with pytest.raises(ValueError, match=r"must have shape \(3, 2\)"):
        rb.Embedding.from_pretrained(torch.ones(shape), table)
    assert len(table) == 0


def test_tied_weights_get_one_merged_update(make_twins, calls):
    twins = make_twins("adagrad_decay", rows=3)
    twins.theirs.embedding.sparse = False
    for _ in range(5):
        for side, whole in (
            (twins.ours, twins.ours.embedding.full()),
            (twins.theirs, twins.theirs.embedding.weight),
        ):
            logits = side.embedding(torch.tensor([1])) @ whole.T
            nn.functional.cross_entropy(logits, torch.tensor([2])).backward()
            side.step()
            side.zero_grad()
    twins.assert_same()
    assert [kind for kind, _ in calls].count("push") == 5


def test_full_needs_a_bounded_table(make_table):
    with pytest.raises(ValueError, match="rows="):
        rb.Embedding(make_table()).full()
