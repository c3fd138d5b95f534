"""How gradients gather, and what clears, scales, clips and stops them."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import ROWS, assert_close, column, reference_for, rows_of, total, wavy


def test_backward_sends_nothing_and_opposite_gradients_cancel(make_table):
    layer = rb.Embedding(make_table(optimizer=rowbank.Adagrad(lr=1)))
    optimizer = rb.Optimizer(layer)
    for sign in (1, -1):
        (sign * layer(torch.tensor([3]))).sum().backward()
    assert (len(layer.table), layer.table.describe().step) == (0, 0)
    optimizer.step()
    assert column(layer.table, [3]) == [0]


def test_gradients_gather_over_lookups_and_backward_calls(twins):
    for _ in range(10):
        batches = torch.randint(ROWS, (3, 2, 5))
        for side in twins:
            for first, second in batches:
                wavy(side.model(first) * side.model(second)).backward()
            side.step()
            side.zero_grad()
    twins.assert_same()


def test_a_gradient_outlasts_the_step_as_in_pytorch(twins):
    for side in twins:
        side.backward([1, 2])
        side.step()
        side.step()
        side.backward([2, 3])
        side.step()
    twins.assert_same()


def test_two_layers_over_one_table_make_one_update(twins):
    plain, bag = twins.ours.embedding, rb.EmbeddingBag(twins.table, "sum")
    optimizer = rb.Optimizer([plain, bag])
    reference = twins.theirs.embedding
    for ids in torch.randint(ROWS, (10, 3, 4)):
        wavy(plain(ids[:, 0]) + bag(ids)).backward()
        wavy(reference(ids[:, 0]) + reference(ids).sum(1)).backward()
        for one in (optimizer, twins.theirs.sparse):
            one.step()
            one.zero_grad()
    twins.assert_same()


def test_a_retained_graph_adds_again_and_a_freed_one_refuses(twins):
    for side in twins:
        output = side.embedding(torch.tensor([1, 1, 2]))
        output.backward(torch.ones(3, 4), retain_graph=True)
        output.backward(torch.ones(3, 4))
        with pytest.raises(RuntimeError, match="second time"):
            output.backward(torch.ones(3, 4))
        side.step()
    twins.assert_same()


def test_autograd_grad_accumulates_nothing_and_backward_honours_inputs(twins):
    for side in twins:
        parameters = list(side.model.parameters())
        torch.autograd.grad(wavy(side.model(torch.tensor([1]))), parameters)
        wavy(side.model(torch.tensor([2]))).backward(inputs=[side.model.head.weight])
        assert side.embedding.weight.grad is None
        for row in (3, 4):
            wavy(side.model(torch.tensor([row]))).backward(inputs=list(side.model.parameters()))
        side.step()
    twins.assert_same()


def test_a_penalty_on_the_gradient_of_the_rows_trains(twins):
    for side in twins:
        rows = side.embedding(torch.tensor([1, 2, 1]))
        loss = wavy(side.model.head(rows))
        (slope,) = torch.autograd.grad(loss, rows, create_graph=True)
        (loss + slope.square().sum()).backward()
        side.step()
    twins.assert_same()


def test_activation_checkpointing_counts_a_lookup_once(twins):
    for side in twins:
        wavy(checkpoint(side.model, torch.tensor([1, 2, 1]), use_reentrant=False)).backward()
        side.step()
    twins.assert_same()


def test_backward_passes_on_many_threads_all_count(make_table):
    layer = rb.Embedding(make_table())
    optimizer = rb.Optimizer(layer)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: total(layer(torch.tensor([1]))).backward(), range(200)))
    optimizer.step()
    assert column(layer.table, [1]) == [-200]


def clear_by_hand(side, set_to_none):
    for parameter in side.model.parameters():
        if set_to_none:
            parameter.grad = None
        elif parameter.grad is not None:
            parameter.grad.zero_()


CLEARERS = {
    "optimizers": lambda side, none: side.zero_grad(set_to_none=none),
    "model": lambda side, none: side.model.zero_grad(set_to_none=none),
    "by_hand": clear_by_hand,
}


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("clearer", CLEARERS)
def test_every_kind_of_zero_grad_acts_as_in_pytorch(twins, clearer, set_to_none):
    for side in twins:
        for actions in ("bsz", "bzs", "bzbs", "zs", "zbbsbz", "s", "bs"):
            for number, action in enumerate(actions):
                if action == "b":
                    side.backward([1, number, len(actions)])
                elif action == "s":
                    side.step()
                else:
                    CLEARERS[clearer](side, set_to_none)
    twins.assert_same()


@pytest.mark.parametrize("set_to_none", [True, False])
def test_the_dense_zero_grad_before_the_sparse_step_loses_nothing(twins, set_to_none):
    for side in twins:
        side.train([1])
        for number in range(6):
            side.backward([1, number])
            side.dense.step()
            side.dense.zero_grad(set_to_none)
            if number % 3 != 1:
                side.sparse.step()
                side.sparse.zero_grad(set_to_none)
    twins.assert_same()


def test_the_zero_grad_of_an_optimizer_of_all_parameters_clears_what_was_pushed(twins):
    for side in twins:
        for row in (1, 2, 1):
            side.backward([row])
            side.step()
            side.dense.zero_grad()
            twins.theirs.sparse.zero_grad()
    twins.assert_same()


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.Adagrad])
@pytest.mark.parametrize("clears_first", [False, True])
def test_a_dense_optimizer_made_after_a_backward_pass_loses_and_repeats_nothing(
    make_table, kind, clears_first
):
    layer = rb.Embedding(make_table())
    sparse = rb.Optimizer(layer)
    layer([2]).sum().backward()
    sparse.step()
    layer([2]).sum().backward()
    dense = kind(layer.parameters())
    layer.zero_grad()
    for _ in range(3):
        layer([1]).sum().backward()
        dense.step()
        first, second = (dense.zero_grad, sparse.step)[:: 1 if clears_first else -1]
        first()
        second()
    assert column(layer.table, [1]) == [-3]
    assert dense.state_dict()["state"] == {}


def test_an_evaluation_in_inference_mode_may_come_between_two_zero_grads(twins):
    for side in twins:
        for _ in range(2):
            side.backward([1])
            side.step()
            side.model.zero_grad(set_to_none=False)
            with torch.inference_mode():
                side.model(torch.tensor([1]))
            side.model.zero_grad(set_to_none=False)
    twins.assert_same()


def test_a_cleared_gradient_and_a_finished_graph_free_their_memory(make_table):
    layer = rb.Embedding(make_table())
    optimizer = rb.Optimizer(layer)
    loss = total(layer(torch.tensor([1])))
    loss.backward()
    (part,) = layer.weight._gradient.sum.parts
    held = weakref.ref(part.ids.base), weakref.ref(part.values)
    del part
    optimizer.step()
    optimizer.zero_grad()
    gc.collect()
    assert [reference() for reference in held] == [None, None]
    assert loss.grad_fn is not None


def test_weight_grad_is_the_sparse_gradient_and_changes_to_it_count(make_twins):
    twins = make_twins(padding_id=2)
    for side in twins:
        assert side.embedding.weight.grad is None
        side.backward([1, 2, 1])
        side.backward([3])
    assert_close(*(side.embedding.weight.grad.to_dense() for side in twins))
    for side in twins:
        weight = side.embedding.weight
        weight.grad /= 4
        side.backward([5])
        weight.grad = weight.grad.coalesce() * 3
        side.step()
        weight.grad = None
        side.step()
    twins.assert_same()


FREEZERS = {
    "module": lambda layer, on: layer.requires_grad_(on),
    "weight": lambda layer, on: setattr(layer.weight, "requires_grad", on),
    "parameters": lambda layer, on: [p.requires_grad_(on) for p in layer.parameters()],
}


@pytest.mark.parametrize("freezer", FREEZERS)
def test_freezing_and_thawing_act_as_in_pytorch(twins, freezer):
    for side in twins:
        FREEZERS[freezer](side.embedding, False)
        assert not side.embedding(torch.tensor([1])).requires_grad
        side.train([1, 2])
    twins.assert_same(moved=False)
    for side in twins:
        FREEZERS[freezer](side.embedding, True)
        side.backward([1])
        FREEZERS[freezer](side.embedding, False)  # What has gathered is still applied.
        side.train([2])
        assert not side.embedding.weight.requires_grad
        side.train([3])
    twins.assert_same()


def test_grad_scaler_unscales_and_then_skips_every_table_on_overflow(make_table):
    layers = nn.ModuleList(rb.Embedding(make_table()) for _ in range(2))
    optimizer = rb.Optimizer(layers)
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    for factor, expected in ((1, -1), (torch.inf, -1), (1, -2)):
        ids = torch.tensor([1])
        scaler.scale((layers[0](ids) * factor + layers[1](ids)).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        assert [column(layer.table, [1]) for layer in layers] == [[expected]] * 2
    assert scaler.get_scale() == 512


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_with_a_scaler_that_starts_too_high_matches_pytorch(twins, dtype):
    scales = []
    for side in twins:
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**18)
        for number in range(10):
            with torch.autocast("cpu", dtype):
                assert side.embedding(torch.tensor([1])).dtype == torch.float32
                loss = wavy(side.model(torch.tensor([1, number, 1])))
            scaler.scale(loss).backward()
            scaler.step(side.dense)
            scaler.step(side.sparse)
            scaler.update()
            side.zero_grad()
        scales.append(scaler.get_scale())
    twins.assert_same()
    assert scales[0] == scales[1]
    assert (scales[0] < 2.0**18) == (dtype == torch.float16)


def test_an_overflow_does_not_outlive_the_dense_zero_grad(twins):
    side, scaler = twins.ours, torch.amp.GradScaler("cpu", init_scale=4)
    for factor in (torch.inf, 1):
        scaler.scale(wavy(side.model(torch.tensor([1]))) * factor).backward()
        scaler.step(side.dense)
        scaler.step(side.sparse)
        scaler.update()
        side.dense.zero_grad()
    twins.theirs.train([1])
    twins.assert_same()


@pytest.mark.parametrize("given", ["model", "parameters"])
@pytest.mark.parametrize("norm_type", [1, 2, torch.inf])
@pytest.mark.parametrize("max_norm", [0.1, 1e3])
def test_clipping_matches_pytorchs_on_a_dense_embedding(make_twins, given, norm_type, max_norm):
    twins = make_twins("sgd", padding_id=2)
    twins.theirs.embedding.sparse = False
    for ids in torch.randint(6, (5, 2, 8)):
        norms = []
        for side, clip in zip(twins, (rb.clip_grad_norm_, nn.utils.clip_grad_norm_), strict=True):
            scaler = torch.amp.GradScaler("cpu", init_scale=64)
            for half in ids:
                scaler.scale(wavy(side.model(half))).backward()
            scaler.unscale_(side.dense)
            scaler.unscale_(side.sparse)
            whole = given == "model" and side is twins.ours
            norms.append(
                clip(side.model if whole else side.model.parameters(), max_norm, norm_type)
            )
            side.step()
            side.zero_grad()
        assert_close(*norms)
    twins.assert_same()


def test_clipping_sums_a_tables_gradients_over_its_layers_first(random_table):
    table = random_table()
    reference = reference_for(table, sparse=False)
    model = nn.ModuleList([rb.Embedding(table), rb.EmbeddingBag(table), nn.Embedding(3, 4)])
    other = copy.deepcopy(model[2])
    model[2].sparse = True
    optimizer = rb.Optimizer(model)
    ids = torch.tensor([[1, 2], [2, 2]])
    wavy(model[0](ids[0]) + model[1](ids) + model[2](ids[1])).backward()
    wavy(reference(ids[0]) + reference(ids).mean(1) + other(ids[1])).backward()
    expected = nn.utils.clip_grad_norm_([reference.weight, other.weight], 0.5)
    assert_close(rb.clip_grad_norm_(model, 0.5), expected)
    optimizer.step()
    assert_close(rows_of(model[0]), rows_of(reference) - reference.weight.grad)
    assert_close(model[2].weight.grad.to_dense(), other.weight.grad)


def test_clipping_can_refuse_a_norm_that_is_not_finite(make_table):
    layer = rb.Embedding(make_table())
    rb.Optimizer(layer)
    (layer([1]) * torch.inf).sum().backward()
    with pytest.raises(RuntimeError, match="non-finite"):
        rb.clip_grad_norm_(layer, 1, error_if_nonfinite=True)


def test_the_slices_of_a_gradient_stay_apart_while_it_is_read(twins):
    for side in twins:
        side.backward([3, 1, 3])
        gradient = side.embedding.weight.grad
        ids = gradient._indices()
        assert gradient.coalesce()._nnz() == 2
        assert (gradient * 2).norm() > 0
        gradient._values()[ids[0] == 3] *= 2
        assert ids.tolist() == [[3, 1, 3]]
        side.step()
    twins.assert_same()
