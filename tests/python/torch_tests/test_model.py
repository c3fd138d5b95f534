"""A model with tables, as it is converted, compiled, copied and saved."""

import pytest
import torch
from torch import nn

import rowbank.torch as rb
from torch_tests.helpers import (
    ROWS,
    Model,
    assert_close,
    column,
    reference_for,
    rows_of,
    through_file,
    wavy,
)


def test_parameters_are_the_same_objects_after_a_step(twins):
    before = list(twins.ours.model.parameters())
    twins.ours.backward([1])
    assert len(list(twins.ours.model.parameters())) == len(before)
    twins.ours.step()
    assert list(map(id, twins.ours.model.parameters())) == list(map(id, before))


def test_a_model_converted_to_double_gives_doubles_and_keeps_its_gradient(make_twins):
    twins = make_twins("sgd")
    for side in twins:
        side.backward([1])
        side.model.double()
        assert side.embedding(torch.tensor([1])).dtype == torch.float64
        side.train([2])
        side.backward([3])
        side.model.zero_grad()
        side.model.to("cpu")
        side.step()
    twins.assert_same()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_model_in_half_precision_trains_float32_rows(make_table, dtype):
    layer = rb.Embedding(make_table()).to(dtype)
    optimizer = rb.Optimizer(layer, lr=1e-4)
    layer.table.assign([1], [[1.0]])
    for _ in range(2):
        assert layer([1]).dtype == dtype
        layer([1]).sum().backward()
        optimizer.step()
        layer.zero_grad()
    assert column(layer.table, [1]) == pytest.approx([0.9998])


def test_a_model_built_on_the_meta_device_trains_once_it_is_materialized(make_table):
    with torch.device("meta"):
        layer = rb.Embedding(make_table())
    layer.to_empty(device="cpu")
    optimizer = rb.Optimizer(layer)
    for _ in range(2):
        layer(torch.tensor([1])).sum().backward()
        optimizer.step()
        layer.zero_grad()
    assert column(layer.table, [1]) == [-2]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_model_trains_as_in_pytorch_without_recompiling(twins, backend):
    torch.compiler.reset()
    compiled = torch.compile(twins.ours.model, backend=backend)
    twins.ours.sparse = rb.Optimizer(compiled)
    for number, ids in enumerate(torch.randint(ROWS, (5, 2, 8))):
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            for half in ids:
                wavy(compiled(half)).backward()
                twins.theirs.backward(half)
        for side in twins:
            side.step()
            side.model.zero_grad()
    twins.assert_same()


@pytest.mark.parametrize("clearer", ["model", "optimizers"])
def test_a_whole_step_can_be_compiled(twins, clearer):
    torch.compiler.reset()

    def step(side, ids):
        side.backward(ids)
        side.step()
        (side.model if clearer == "model" else side).zero_grad()

    compiled = torch.compile(step, backend="aot_eager")
    for ids in torch.randint(ROWS, (4, 8)):
        compiled(twins.ours, ids)
        step(twins.theirs, ids)
    twins.assert_same()


def test_bags_collections_and_full_run_in_a_compiled_function(random_table):
    torch.compiler.reset()
    table = random_table()
    reference = reference_for(table, sparse=False)
    collection = rb.EmbeddingCollection({"a": table}, mode="sum")
    bag = collection["a"]
    optimizer = rb.Optimizer(collection)

    @torch.compile(backend="aot_eager")
    def logits(ids):
        return (collection({"a": ids})["a"] * bag(ids + 1)) @ bag.full().T

    ids = torch.tensor([[1, 2], [2, 3]])
    logits(ids).mean().backward()
    ((reference(ids).sum(1) * reference(ids + 1).sum(1)) @ reference.weight.T).mean().backward()
    optimizer.step()
    assert_close(rows_of(bag), rows_of(reference) - reference.weight.grad)


@pytest.mark.parametrize("assign", [False, True])
def test_training_resumes_from_state_dicts(bank, twins, assign):
    old = twins.ours
    for side in twins:
        side.sparse.param_groups[0]["lr"] = 0.3
        side.train([1, 2])
    saved = through_file([one.state_dict() for one in (old.model, old.sparse, old.dense)])
    model = Model(rb.Embedding(bank.table(twins.table.name)))
    model.load_state_dict(saved[0], assign=assign)
    twins.ours = type(old)(model, rb.Optimizer(model), torch.optim.Adam(model.parameters()))
    twins.ours.sparse.load_state_dict(saved[1])
    twins.ours.dense.load_state_dict(saved[2])
    for side in twins:
        side.train([2, 3])
    twins.assert_same()


def test_the_checkpoint_of_an_nn_embedding_loads_into_the_table(random_table):
    model = Model(rb.Embedding(random_table()))
    dense = Model(nn.Embedding(*model.embedding.weight.shape))
    saved = dense.state_dict()
    model.load_state_dict(saved)
    assert torch.equal(model(torch.arange(ROWS)), dense(torch.arange(ROWS)))
    assert saved.keys() == dense.state_dict().keys()
