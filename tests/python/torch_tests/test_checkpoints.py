"""State dicts, pickles and copies of models, for tables on both sides of the size limit."""

import copy
import gc
import json
import tempfile

import pytest
import safetensors.torch
import torch
from torch import nn, optim
from torch.distributed import checkpoint as distributed_checkpoint

import rowbank
import rowbank.torch as rb
from support import Server, run_python
from torch_tests.helpers import (
    DIM,
    ROWS,
    Model,
    Plain,
    assert_close,
    assert_identical,
    batch,
    fit,
    numbers_of,
    through_file,
    wavy,
)

RULES = {
    "sgd": lambda p: optim.SGD(p, 0.05),
    "momentum": lambda p: optim.SGD(p, 0.05, momentum=0.9),
    "adagrad": lambda p: optim.Adagrad(p, 0.1, lr_decay=0.1, initial_accumulator_value=0.2),
    "adamw": lambda p: optim.AdamW(p, 0.02, fused=True),
}


def few(number):
    return torch.tensor([number, 1, 2 * number])


@pytest.mark.parametrize("loads_optimizer", [False, True])
@pytest.mark.parametrize("keep", [through_file, copy.deepcopy])
def test_the_best_epoch_comes_back_and_training_goes_on_from_it(
    both, any_size, keep, loads_optimizer
):
    def train(model):
        optimizer = RULES["adamw"](model.parameters())
        fit(model, optimizer, range(2))
        best, loss = keep([model.state_dict(), optimizer.state_dict()]), wavy(model(batch(0)))
        fit(model, optimizer, range(2, 5))
        model.load_state_dict(best[0])
        assert wavy(model(batch(0))) == loss
        if loads_optimizer:
            optimizer.load_state_dict(best[1])
        fit(model, optimizer, range(2))

    both(train)


def test_the_state_from_before_the_first_step_and_weights_alone_start_afresh(both, any_size):
    def train(model):
        optimizer = RULES["adagrad"](model.parameters())
        first = through_file([model.state_dict(), optimizer.state_dict()])
        fit(model, optimizer, range(3))
        later = through_file(model.state_dict())
        model.load_state_dict(first[0])
        optimizer.load_state_dict(first[1])
        fit(model, optimizer, range(2))
        between = numbers_of(model)
        model.load_state_dict(later)
        fit(model, RULES["adagrad"](model.parameters()), range(2))
        return between

    both(train)


def assert_resumes(make, make_optimizer, batches=few, read=numbers_of):
    """Trains 6 steps, and then a new model from the third. Returns that model."""
    model = make()
    optimizer = make_optimizer(model)
    fit(model, optimizer, range(3), batches)
    saved = through_file([model.state_dict(), optimizer.state_dict()])
    fit(model, optimizer, range(3, 6), batches)
    expected = read(model)
    del model, optimizer

    model = make()
    optimizer = make_optimizer(model)
    model.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])
    fit(model, optimizer, range(3, 6), batches)
    assert_identical(read(model), expected)
    return model


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rule", RULES)
def test_a_converted_model_resumes_bit_for_bit_in_its_named_table(
    bank, convert, any_size, rule, dtype
):
    model = assert_resumes(
        lambda: convert(Plain(dtype=dtype).to(dtype)), lambda one: RULES[rule](one.parameters())
    )
    assert model.embedding.table == bank.table(convert.prefix + "embedding")
    assert model.embedding.table.describe().step == 6


TABLES = {
    "bounded": {"rows": ROWS, "padding_id": 1, "optimizer": rowbank.Ftrl(lr=0.1)},
    "open": {"optimizer": rowbank.RowwiseAdam(lr=0.1)},
    "keyed": {"keys": "string", "padding_key": "1", "optimizer": rowbank.Adam(lr=0.1)},
    # Its rounding follows the seed.
    "half": {
        "rows": ROWS,
        "dtype": "bfloat16",
        "seed": 3,
        "optimizer": rowbank.RowwiseAdagrad(lr=0.1),
    },
    "expiring": {"expire_after_steps": 2, "optimizer": rowbank.SGD(lr=0.1)},
}


@pytest.mark.parametrize("name", ["same", "another"])
@pytest.mark.parametrize(
    "optimizer", [rb.Optimizer, lambda model: optim.RMSprop(model.parameters())]
)
@pytest.mark.parametrize("kind", TABLES)
def test_a_table_with_its_own_rule_resumes_bit_for_bit(
    bank, new_name, any_size, kind, optimizer, name
):
    names = iter([new_name()] * 2 if name == "same" else [new_name(), new_name()])

    def ids(tensor):
        return [str(one) for one in tensor.tolist()] if kind == "keyed" else tensor

    layer = assert_resumes(
        lambda: rb.Embedding(bank.create_table(next(names), 3, **TABLES[kind])),
        optimizer,
        lambda number: ids(few(number)),
        lambda one: one(ids(torch.arange(ROWS))).detach(),
    )
    assert (layer.table.describe().step, layer.table.describe().temporary) == (6, False)


@pytest.mark.parametrize("rule", RULES)
def test_checkpoints_pass_between_a_converted_model_and_a_plain_one(convert, rule):
    reference = Plain()
    models = copy.deepcopy(reference), convert(Plain()), Plain()
    fit(reference, RULES[rule](reference.parameters()), range(6))
    saved = None
    for turn, model in enumerate(models):
        optimizer = RULES[rule](model.parameters())
        if saved is not None:
            model.load_state_dict(saved[0])
            optimizer.load_state_dict(saved[1])
        fit(model, optimizer, range(2 * turn, 2 * turn + 2))
        saved = through_file([model.state_dict(), optimizer.state_dict()])
        assert {type(one) for one in saved[0].values()} == {torch.Tensor}
    assert_close(numbers_of(model), numbers_of(reference))


def test_a_state_dict_is_exact_whatever_rows_travel_as(server, convert):
    plain = Plain()
    with rowbank.connect(server, wire_dtype="bfloat16") as bank:
        assert_identical(
            dict(convert(copy.deepcopy(plain), bank).state_dict()), dict(plain.state_dict())
        )


def test_safetensors_holds_every_kind_of_table(make_table, convert, any_size, tmp_path):
    model = nn.ModuleList(
        [convert(Plain()), rb.Embedding(make_table()), rb.Embedding(make_table(keys="string"))]
    )

    def loss():
        return wavy(model[0](few(3))) + wavy(model[1]([-1])) + wavy(model[2](["é"]))

    def train():
        loss().backward()
        optim.SGD(model.parameters(), 1).step()
        return loss()

    expected = train()
    safetensors.torch.save_model(model, tmp_path / "model.safetensors")
    assert train() != expected
    safetensors.torch.load_model(model, tmp_path / "model.safetensors")
    assert loss() == expected


def test_loading_an_open_table_forgets_the_rows_that_came_later(make_table, any_size):
    layer = rb.Embedding(make_table())
    layer.table.assign([1], [[1]])
    saved = layer.state_dict()
    layer.table.assign([1, 2], [[5], [5]])
    layer.load_state_dict(saved)
    assert (layer([1, 2]).tolist(), len(layer.table)) == ([[1], [0]], 1)


def test_a_large_tables_checkpoint_names_one_snapshot_and_fails_clearly_without_it(
    bank, convert, make_table, limit, tmp_path
):
    limit(ROWS * DIM * 4 - 1)
    make_table().assign([1], [[1]])
    model, before = convert(Plain()), set(bank.snapshots())
    optimizer = RULES["adamw"](model.parameters())
    fit(model, optimizer, [0])
    torch.save(optimizer.state_dict() | {"model": model.state_dict()}, tmp_path / "both.pt")
    bank.prune_snapshots(tmp_path, older_than=0)
    before |= set(bank.snapshots())
    saved = through_file(model.state_dict())
    optimizer.state_dict()
    (name,) = set(bank.snapshots()) - before
    assert [*bank.snapshot_tables(name)] == [model.embedding.table.name]
    with pytest.raises(RuntimeError, match="size mismatch for embedding.weight"):
        Plain().load_state_dict(saved, strict=False)

    assert name not in bank.prune_snapshots(tmp_path)
    assert bank.prune_snapshots(tmp_path, older_than=0) == [name]
    fit(model, optimizer, [1])
    trained = numbers_of(model)
    with pytest.raises(rowbank.NotFoundError, match=f"embedding.*snapshot '{name}'.*deleted"):
        model.load_state_dict(saved)
    assert_identical(numbers_of(model), trained)
    kept = torch.load(tmp_path / "both.pt")
    model.load_state_dict(kept.pop("model"))
    optimizer.load_state_dict(kept)
    fit(model, optimizer, [1])
    assert_identical(numbers_of(model), trained)


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (torch.ones(ROWS + 1, DIM), "size mismatch"),
        (torch.ones(ROWS, DIM).index_fill(0, torch.tensor(ROWS - 1), torch.nan), "finite"),
        (
            torch.tensor(list(json.dumps({"version": 3}).encode()), dtype=torch.uint8),
            "newer Rowbank",
        ),
        (torch.tensor(list(b"{"), dtype=torch.uint8), "not a reference"),
        (torch.tensor(list(b'{"version": 2, "snapshot": "x"}'), dtype=torch.uint8), "lacks 'name'"),
        ("rows", "not a tensor"),
    ],
)
def test_a_bad_checkpoint_is_named_and_changes_no_row(random_table, weight, message):
    layer = rb.Embedding(random_table())
    with pytest.raises((RuntimeError, rowbank.Error), match=message):
        layer.load_state_dict({"weight": weight})
    assert len(layer.table) == 0


def test_the_state_of_another_kind_of_optimizer_is_refused(random_table):
    plain, model = Plain(), Model(rb.Embedding(random_table(optimizer=rowbank.Adagrad())))
    theirs, ours = optim.Adam(plain.parameters()), optim.Adam(model.parameters())
    fit(plain, theirs, [0])
    ours.load_state_dict(theirs.state_dict())
    with pytest.raises(ValueError, match="learns by Adagrad.*exp_avg"):
        fit(model, ours, [0])
    assert len(model.embedding.table) == 0


def test_a_model_on_the_meta_device_is_assigned_its_checkpoint_and_trains(convert, any_size):
    plain = Plain()
    with torch.device("meta"):
        model = convert(Plain())
    model.load_state_dict(copy.deepcopy(plain.state_dict()), assign=True)
    for one in (plain, model):
        fit(one, RULES["adamw"](one.parameters()), range(2))
    assert_close(numbers_of(model), numbers_of(plain))


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda value: through_file(value, weights_only=False)]
)
def test_a_copy_has_rows_and_state_of_its_own(both, any_size, duplicate):
    def train(model):
        optimizer = RULES["adamw"](model.parameters())
        fit(model, optimizer, range(2))
        teacher = duplicate(model).requires_grad_(False)
        other, other_optimizer = duplicate((model, optimizer))
        fit(other, other_optimizer, range(5, 7))
        fit(model, optimizer, range(2, 4))
        assert not teacher(batch(0)).requires_grad
        return numbers_of(teacher), numbers_of(other)

    both(train)


def test_a_copys_layers_share_a_table_as_the_originals_do(make_table):
    table = make_table()
    original = nn.ModuleList([rb.Embedding(table), rb.EmbeddingBag(table)])
    for layers in (copy.deepcopy(original), through_file(original, weights_only=False)):
        assert layers[0].table == layers[1].table != table
        layers[0].weight.data[1] = 5
        assert (layers[1]([[1]]).item(), len(table)) == (5, 0)


def test_a_copys_rows_outlast_a_restart_and_go_with_the_copy_or_its_process(tmp_path):
    server = Server(tmp_path / "server")
    try:
        with rowbank.connect(server.address) as bank:
            model = rb.convert(Plain(), bank)
            kept = copy.deepcopy(model)
            server.kill()
            server.start()
            for _ in range(3):
                copy.deepcopy(model)
            assert_identical(numbers_of(kept), numbers_of(model))
            assert [one.temporary for one in bank.tables().values()] == [False, True, True]
            assert bank.snapshot("all").table_count == 1
        code = """
            import sys, rowbank
            from rowbank._placement import Placement
            kept = Placement(rowbank.connect(sys.argv[1]).table("embedding")).independent_copy()
            assert len(kept.table.bank.tables()) == 2
        """
        run_python(code, server.address)
        with rowbank.connect(server.address) as bank:
            assert [*bank.tables()] == ["embedding"]
    finally:
        server.kill()


def test_state_dicts_that_are_kept_show_later_steps_and_outlast_their_model(convert, any_size):
    def saved_late(prepare):
        torch.manual_seed(0)
        model = prepare(Plain())
        optimizer = optim.Adam(model.parameters(), 0.1)
        fit(model, optimizer, range(2))
        kept = model.state_dict(), optimizer.state_dict()
        fit(model, optimizer, range(2, 4))
        return kept

    outcomes = []
    for prepare in (lambda model: model, convert):
        kept = saved_late(prepare)
        gc.collect()
        model = prepare(Plain())
        optimizer = optim.Adam(model.parameters(), 0.1)
        for one, state in zip((model, optimizer), through_file(kept), strict=True):
            one.load_state_dict(state)
        fit(model, optimizer, range(4, 6))
        outcomes.append(numbers_of(model))
    assert_close(*outcomes)


def test_a_checkpoint_is_filtered_by_shape_or_copied_into_a_state_dict(both, any_size, tmp_path):
    def load(model):
        optimizer, folder = optim.SGD(model.parameters(), 0.1), tempfile.mkdtemp(dir=tmp_path)
        distributed_checkpoint.save(model.state_dict(), checkpoint_id=folder, no_dist=True)
        fit(model, optimizer, range(9))
        saved = through_file(model.state_dict())
        fit(model, optimizer, range(2))
        own = model.state_dict()
        model.load_state_dict(
            {key: one for key, one in saved.items() if one.shape == own[key].shape}
        )
        later = numbers_of(model)
        distributed_checkpoint.load(model.state_dict(), checkpoint_id=folder, no_dist=True)
        return later

    both(load)


def test_arithmetic_on_a_large_tables_checkpoint_is_never_passed_over(convert, limit):
    limit(0)
    model = convert(Plain())
    saved, before = through_file(model.state_dict()), numbers_of(model)["embedding.weight"]
    assert all(one.is_floating_point() for one in saved.values())
    for change in (lambda one: one * 0.9, torch.Tensor.half):
        with pytest.raises(rowbank.Error, match="embedding.*max_tensor_bytes"):
            model.load_state_dict({key: change(one) for key, one in saved.items()})
    with pytest.raises(rowbank.Error, match="embedding.*max_tensor_bytes"):
        model.state_dict()["embedding.weight"].mul_(0.9)
    assert_identical(numbers_of(model)["embedding.weight"], before)
