"""A new model on a table that an earlier run, another model or another job needs."""

import copy
import gc
import itertools
import subprocess

import pytest
import torch
from torch import nn, optim

import rowbank
import rowbank.torch as rb
from support import python_command, wait_until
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
    through_file,
)

REMEDIES = "trained for 2 steps by an earlier run.*resume=True.*reset=True"


def train(model, steps=range(2)):
    fit(model, optim.Adam(model.parameters(), 0.1), steps)
    return model


@pytest.fixture(params=["convert", "create_table"])
def build(request, bank, convert):
    """Builds a model as a script does, on the same table each time."""

    def run(on=bank, **options):
        if request.param == "convert":
            return convert(Plain(), on, **options)
        return Model(rb.Embedding(on.create_table(run.name, DIM, rows=ROWS, **options)))

    run.name = convert.prefix + "embedding"
    return run


def test_a_script_that_only_loads_and_exports_leaves_the_trained_table_alone(bank, convert):
    first = convert(Plain())
    early, rows = through_file(first.state_dict()), first.embedding.weight.tolist()
    table = train(first).embedding.table
    trained = table.to_dense().tolist()
    del first

    exporter = convert(Plain())
    for _ in range(2):
        exporter.load_state_dict(early)
        assert rb.to_local(exporter).embedding.weight.tolist() == rows
        table = bank.table(table.name)
        assert (table.describe().step, table.to_dense().tolist()) == (2, trained)

    assert train(exporter, [0]).embedding.table.name == table.name
    assert bank.table(table.name).describe().step == 1


@pytest.mark.parametrize("earlier_model_lives", [False, True])
def test_a_second_fold_is_refused_before_anything_changes(bank, build, earlier_model_lives):
    first = train(build())
    trained = bank.table(build.name).to_dense()
    if not earlier_model_lives:
        del first
    second = build()
    before = numbers_of(second)
    for make_optimizer in (optim.Adam, rb.Optimizer):
        with pytest.raises(rowbank.FailedPreconditionError, match=f"{build.name}.*{REMEDIES}"):
            fit(second, make_optimizer(second.parameters()), [0])
    assert_identical(numbers_of(second), before)
    assert (bank.table(build.name).to_dense() == trained).all()


def test_a_run_that_has_closed_its_connection_is_an_earlier_run(server, build):
    with rowbank.connect(server) as earlier:
        model = train(build(earlier))
    with pytest.raises(rowbank.FailedPreconditionError, match=REMEDIES):
        train(build())
    assert model.embedding.table.name == build.name


def test_asking_to_resume_to_reset_or_for_the_table_by_name_lets_it_train(bank, build):
    trained = numbers_of(train(build()))["embedding.weight"]
    resumed = build(resume=True)
    assert torch.equal(resumed.embedding.weight, trained)
    train(resumed)
    train(Model(rb.Embedding(bank.table(build.name))))
    assert bank.table(build.name).describe().step == 6
    assert train(build(reset=True)).embedding.table.describe().step == 2
    with pytest.raises(ValueError, match="not both"):
        build(reset=True, resume=True)


def test_the_models_of_all_folds_keep_their_rows_through_resets(convert):
    plain = [Plain() for _ in range(3)]
    ours = [train(convert(copy.deepcopy(model), reset=True)) for model in plain]
    assert_close([numbers_of(one) for one in ours], [numbers_of(train(one)) for one in plain])


def test_two_models_with_the_same_names_train_apart(convert):
    plain = [Plain(), Plain()]
    ours = [convert(copy.deepcopy(model)) for model in plain]
    for models in (plain, ours):
        optimizers = [optim.Adam(model.parameters()) for model in models]
        for step, (model, optimizer) in itertools.product(
            range(2), zip(models, optimizers, strict=True)
        ):
            fit(model, optimizer, [step])
    assert_close([numbers_of(one) for one in ours], [numbers_of(one) for one in plain])


@pytest.mark.parametrize("initialize", ["from_pretrained", "nn.init", "some rows"])
def test_building_a_model_again_never_overwrites_its_training(bank, new_name, initialize):
    name, pretrained = new_name(), torch.ones(ROWS, DIM)

    def build(**options):
        table = bank.create_table(name, DIM, rows=ROWS, init=rowbank.Zeros(), **options)
        if initialize == "from_pretrained":
            return rb.Embedding.from_pretrained(pretrained, table, freeze=False)
        layer = rb.Embedding(table)
        nn.init.ones_(layer.weight) if initialize == "nn.init" else layer.weight.data[:].add_(
            1
        ).mul_(0).add_(1)
        return layer

    saved = through_file(train(build()).state_dict())
    again = build()
    assert torch.equal(again.weight, pretrained)
    with pytest.raises(rowbank.FailedPreconditionError, match=REMEDIES):
        train(again)
    assert bank.table(name).to_dense().tolist() == saved["weight"].tolist()
    if initialize == "from_pretrained":
        assert torch.equal(build(resume=True).weight, saved["weight"])
    again.load_state_dict(saved)
    assert train(again).table == bank.table(name)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_each_seed_gives_other_initial_rows_and_the_same_again(convert, device):
    def first_row(seed):
        torch.manual_seed(seed)
        return convert(nn.Embedding(ROWS, DIM, device=device), reset=True).weight[0].tolist()

    rows = [first_row(seed) for seed in (0, 1, 2, 3, 4, 0)]
    assert rows[0] == rows[-1]
    assert len(set(map(tuple, rows))) == 5


def load(model, folder, how):
    if how == "rb.load":
        rb.load(folder / "save", model)
    else:
        model.load_state_dict(torch.load(folder / "model.pt"))


def keep(model, folder):
    rb.save(folder / "save", model)
    torch.save(model.state_dict(), folder / "model.pt")
    return numbers_of(model)


@pytest.mark.parametrize("evaluator_is", ["another job", "in this process"])
@pytest.mark.parametrize("how", ["rb.load", "load_state_dict"])
def test_an_evaluator_reads_its_step_and_the_trainer_goes_on(
    server, bank, build, any_size, how, evaluator_is, tmp_path
):
    trainer = build()
    optimizer = optim.Adam(trainer.parameters(), 0.1)
    fit(trainer, optimizer, range(3))
    saved = keep(trainer, tmp_path)
    fit(trainer, optimizer, range(3, 10))
    live = numbers_of(trainer)
    with rowbank.connect(server) as other:
        evaluator = build(other if evaluator_is == "another job" else bank)
        load(evaluator, tmp_path, how)
        assert_identical(numbers_of(trainer), live)
        fit(trainer, optimizer, [10])
        assert_identical(numbers_of(evaluator), saved)
    assert trainer.embedding.table == bank.table(build.name)
    assert trainer.embedding.table.describe().step == 11


@pytest.mark.parametrize("how", ["rb.load", "load_state_dict"])
def test_what_a_load_replaces_can_be_had_back(bank, build, any_size, how, tmp_path):
    model = train(build())
    keep(model, tmp_path)
    latest, before = numbers_of(train(model))["embedding.weight"], set(bank.snapshots())
    load(model, tmp_path, how)
    (undo,) = (one for name, one in bank.snapshots().items() if name not in before)
    assert (undo.purpose, (undo.expires - undo.created).total_seconds()) == ("undo", 86_400)
    assert bank.table(build.name, snapshot=undo.name).to_dense().tolist() == latest.tolist()


def test_a_layer_reads_a_snapshots_table_while_training_goes_on(bank, convert, new_name):
    model, name = train(convert(Plain())), new_name("snapshot")
    bank.snapshot(name, tables=[model.embedding.table.name])
    expected = model.embedding(batch(0)).detach()
    old = rb.Embedding(bank.table(model.embedding.table.name, snapshot=name))
    train(model)
    assert torch.equal(old(batch(0)), expected)
    assert not old.weight.requires_grad
    assert torch.equal(copy.deepcopy(old)(batch(0)), expected)


TRAINER = """
    import sys, time, rowbank
    from rowbank._placement import Placement
    table = rowbank.connect(sys.argv[1]).table(sys.argv[2])
    placement = Placement(table)
    placement.start_training()
    table.push([1], [[1]])
    time.sleep(240)
"""


def test_a_job_under_way_can_be_joined_and_a_killed_one_holds_no_table(
    server, bank, make_table, caplog
):
    name = make_table(rows=2).name

    def build():
        return rb.Embedding(
            bank.create_table(name, 1, rows=2, optimizer=rowbank.SGD(1), init=rowbank.Zeros())
        )

    def step(layer):
        layer([1]).sum().backward()
        rb.Optimizer(layer).step()

    with subprocess.Popen(python_command(TRAINER, server, name)) as trainer:
        try:
            wait_until(lambda: bank.table(name).describe().step == 1)
            step(build())
            evaluator = build()
            evaluator.load_state_dict({"weight": torch.ones(2, 1)})
            assert f"process {trainer.pid}, and is left as it is" in caplog.text
        finally:
            trainer.kill()
    wait_until(lambda: not rowbank._users.others(bank.table(name)))
    assert column(bank.table(name), [1]) == [-2]
    with pytest.raises(rowbank.FailedPreconditionError, match=REMEDIES):
        step(build())
    build().load_state_dict({"weight": torch.ones(2, 1)})
    assert column(bank.table(name), [1]) == [1]


WRITES = {
    "init": lambda model, saved: nn.init.zeros_(model.embedding.weight),
    "some rows": lambda model, saved: model.embedding.weight.data[:2].zero_(),
    "state dict": lambda model, saved: [
        one.copy_(saved[key]) for key, one in model.state_dict().items()
    ],
}


@pytest.mark.parametrize("write", WRITES)
def test_a_model_that_is_built_beside_a_live_trainer_writes_to_rows_of_its_own(
    server, bank, build, write
):
    trainer = build()
    saved = through_file(trainer.state_dict())
    live = numbers_of(train(trainer))
    with rowbank.connect(server) as other:
        evaluator = build(other)
        WRITES[write](evaluator, saved)
        assert not torch.equal(evaluator.embedding.weight, live["embedding.weight"])
    assert_identical(numbers_of(trainer), live)


def test_initializing_a_resumed_model_is_refused_at_its_first_step(bank, build):
    trained = numbers_of(train(build()))["embedding.weight"]
    gc.collect()
    model = build(resume=True)
    nn.init.zeros_(model.embedding.weight)
    with pytest.raises(rowbank.FailedPreconditionError, match="without initializing them"):
        train(model)
    assert (bank.table(build.name).to_dense() == trained.numpy()).all()


@pytest.mark.parametrize("variable", ["RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID"])
def test_before_a_process_group_exists_only_the_first_rank_fills_the_table(
    bank, convert, monkeypatch, variable
):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv(variable, "0")
    first = convert(nn.Sequential(nn.Embedding.from_pretrained(torch.zeros(2, 1), freeze=False)))
    del first
    gc.collect()
    monkeypatch.setenv(variable, "1")
    convert(nn.Sequential(nn.Embedding.from_pretrained(torch.ones(2, 1), freeze=False)))
    assert bank.table(convert.prefix + "0").to_dense().tolist() == [[0], [0]]
