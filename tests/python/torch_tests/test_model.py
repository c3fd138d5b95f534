"""A model with tables, as it is converted, compiled, copied and saved."""

import copy
import io
import json
import operator

import pytest
import torch
from torch import nn

import rowbank.torch as rb
from torch_tests.helpers import ROWS, Model, assert_close, column, reference_for, rows_of, wavy

live_rows = pytest.mark.usefixtures("_live_rows_expected")


def through_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def test_parameters_are_the_same_objects_after_a_step(twins):
    before = list(twins.ours.model.parameters())
    twins.ours.backward([1])
    assert len(list(twins.ours.model.parameters())) == len(before)
    twins.ours.step()
    assert list(map(id, twins.ours.model.parameters())) == list(map(id, before))


@pytest.mark.parametrize(
    "use",
    [
        lambda layer, matrix: setattr(layer.weight, "data", matrix),
        lambda layer, matrix: setattr(layer, "weight", nn.Parameter(matrix)),
        lambda layer, matrix: operator.setitem(layer.weight, 0, matrix[0]),
        lambda layer, matrix: layer.weight[0],
        lambda layer, matrix: layer.weight @ matrix.T,
        lambda layer, matrix: matrix.T @ layer.weight,
    ],
)
def test_setting_tying_or_indexing_the_weight_is_refused_with_the_fix(make_table, use):
    layer = rb.Embedding(make_table(rows=3))
    with pytest.raises(TypeError, match=r"layer\.full\(\).*from_pretrained"):
        use(layer, torch.ones(3, 1))
    assert layer([1]).tolist() == [[0]]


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


def test_a_state_dict_refers_to_the_live_rows_and_says_so(twins):
    model = twins.ours.model
    head = model.head.weight.clone()
    with pytest.warns(rb.LiveRowsWarning, match="state_dict.* live rows"):
        saved = through_file(model.state_dict(), weights_only=True)
    assert all(isinstance(value, torch.Tensor) for value in saved.values())
    twins.ours.train([1])
    trained = rows_of(model.embedding)
    with pytest.warns(rb.LiveRowsWarning, match="load_state_dict.* live rows"):
        model.load_state_dict(saved)
    assert torch.equal(model.head.weight, head)
    assert torch.equal(rows_of(model.embedding), trained)


@live_rows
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


@live_rows
def test_loading_against_another_table_of_that_name_fails_and_names_it(bank, make_table):
    table = make_table()
    saved = Model(rb.Embedding(table)).state_dict()
    model = Model(rb.Embedding(bank.create_table(table.name, 1, reset=True)))
    with pytest.raises(RuntimeError, match=f"holds no rows.*'{table.name}'"):
        model.load_state_dict(saved)
    del saved["embedding.weight.table"]
    assert model.load_state_dict(saved, strict=False).missing_keys == ["embedding.weight.table"]


@pytest.mark.parametrize(
    ("text", "message"), [(json.dumps({"version": 2}), "newer Rowbank"), ("{", "not a reference")]
)
def test_a_newer_or_damaged_reference_is_refused(make_table, text, message):
    saved = {"weight.table": torch.tensor(list(text.encode()), dtype=torch.uint8)}
    with pytest.raises(RuntimeError, match=message):
        rb.Embedding(make_table()).load_state_dict(saved)


def test_the_checkpoint_of_an_nn_embedding_loads_into_the_table(random_table):
    model = Model(rb.Embedding(random_table()))
    dense = Model(nn.Embedding(*model.embedding.weight.shape))
    saved = dense.state_dict()
    model.load_state_dict(saved)
    assert torch.equal(model(torch.arange(ROWS)), dense(torch.arange(ROWS)))
    assert saved.keys() == dense.state_dict().keys()


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda value: through_file(value, weights_only=False)]
)
def test_a_copy_shares_the_live_rows_but_not_the_gradient_and_says_so(make_table, duplicate):
    layer = rb.Embedding(make_table())
    optimizer = rb.Optimizer(layer, lr=2)
    layer([1]).sum().backward()
    with pytest.warns(rb.LiveRowsWarning, match="live rows"):
        other, other_optimizer = duplicate((layer, optimizer))
    for _ in range(2):
        other([2]).sum().backward()
        other_optimizer.step()
        other.zero_grad()
    assert layer([1, 2]).tolist() == [[0], [-4]]
    optimizer.step()
    assert other([1, 2]).tolist() == [[-2], [-4]]


@live_rows
def test_a_copy_is_frozen_on_its_own(make_table):
    layer = rb.Embedding(make_table())
    target = copy.deepcopy(layer).requires_grad_(False)
    assert layer([1]).requires_grad
    assert not copy.deepcopy(target)([1]).requires_grad
