"""rb.save and rb.load."""

import contextlib
import json
import os
import re
import shutil
import socket

import numpy as np
import pytest
import torch

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import (
    DIM,
    ROWS,
    Model,
    Plain,
    assert_identical,
    fit,
    numbers_of,
    rows_of,
    through_file,
    wavy,
)


class Run:
    """A model under Adam and a schedule, whose dense weights start anew each time."""

    def __init__(self, bank, name="users", dim=DIM):
        self.table = bank.create_table(name, dim, rows=ROWS, optimizer=rowbank.Adam(lr=0.1))
        self.model = Model(rb.Embedding(self.table))
        self.optimizers = [torch.optim.Adam(self.model.parameters(), 0.1), rb.Optimizer(self.model)]
        # NumPy's numbers end up in the optimizer's state.
        self.schedule = torch.optim.lr_scheduler.LambdaLR(
            self.optimizers[1], lambda n: np.exp(-n / 9)
        )
        self.states = [*self.optimizers, self.schedule]

    def train(self, steps):
        for step in steps:
            wavy(self.model(torch.arange(step, step + 9) * 7 % ROWS)).backward()
            for optimizer in self.optimizers:
                optimizer.step()
            for optimizer in self.optimizers:
                optimizer.zero_grad()
            self.schedule.step()

    def save(self, path, **options):
        return rb.save(path, self.model, self.states, **options)

    def load(self, path, **options):
        return rb.load(path, self.model, self.states, **options)

    def bits(self):
        return rows_of(self.model.embedding).tolist(), self.model.head.weight.tolist()


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield lambda shards: stack.enter_context(
            rowbank.local(tmp_path / f"data{shards}", memory="128MiB", shards=shards)
        )


def test_training_resumes_bit_for_bit_in_the_same_model_a_fork_and_another_cluster(
    cluster, tmp_path
):
    bank, path = cluster(2), tmp_path / "last.pt"
    run = Run(bank)
    run.train(range(3))
    run.save(path, extra={"step": 3, "losses": np.ones(2)}, backup=True)
    run.train(range(3, 6))
    expected = run.bits()

    # Neither of these may outlast the load.
    wavy(run.model(torch.arange(9))).backward()
    run.model.head.zero_grad()
    run.model.embedding.prefetch(torch.arange(3, 12) * 7 % ROWS)
    for resumed in (run, Run(bank, "fork"), Run(cluster(3))):
        assert resumed.load(path)["step"] == 3
        resumed.train(range(3, 6))
        assert resumed.bits() == expected
        assert resumed.table.describe().step == 6


def converted(bank):
    model = rb.convert(Plain(), bank)
    return model, torch.optim.Adam(model.parameters(), 0.1)


def test_a_converted_model_that_loads_no_tables_goes_on_from_a_restored_backup(cluster, tmp_path):
    lost, new = cluster(2), cluster(3)
    model, optimizer = converted(lost)
    fit(model, optimizer, range(3))
    rb.save(tmp_path / "save", model, optimizer)
    lost.backup(tmp_path / "backup")
    fit(model, optimizer, range(3, 6))

    new.restore_backup(tmp_path / "backup")
    resumed, optimizer = converted(new)
    rb.load(tmp_path / "save", resumed, optimizer, tables=False)
    fit(resumed, optimizer, range(3, 6))
    assert_identical(numbers_of(resumed), numbers_of(model))
    assert new.table("embedding").describe().step == 6


@pytest.mark.parametrize("how", ["state_dict", "save"])
def test_a_large_checkpoint_loads_once_a_restored_backup_has_its_snapshots_name(
    cluster, tmp_path, limit, caplog, how
):
    limit(0)
    lost, new = cluster(2), cluster(3)
    model, optimizer = converted(lost)
    fit(model, optimizer, range(3))
    if how == "save":
        rb.save(tmp_path / "save", model, optimizer)
    else:
        saved = through_file([model.state_dict(), optimizer.state_dict()])
    lost.backup(tmp_path / "backup")
    fit(model, optimizer, range(3, 6))

    def load():
        if how == "save":
            rb.load(tmp_path / "save", resumed, optimizer)
        else:
            resumed.load_state_dict(saved[0])
            optimizer.load_state_dict(saved[1])

    new.restore_backup(tmp_path / "backup")
    resumed, optimizer = converted(new)
    with pytest.raises(rowbank.NotFoundError, match="from a backup") as missing:
        load()
    new.snapshot(re.search(r"snapshot '(.*?)'", str(missing.value))[1])
    load()
    fit(resumed, optimizer, range(3, 6))
    assert_identical(numbers_of(resumed), numbers_of(model))
    assert "settings" not in caplog.text


def test_an_optimizers_state_alone_does_not_let_new_rows_replace_trained_ones(cluster, tmp_path):
    lost, new = cluster(2), cluster(3)
    model, optimizer = converted(lost)
    fit(model, optimizer, range(3))
    lost.backup(tmp_path / "backup")
    (table,) = new.restore_backup(tmp_path / "backup").values()

    other, its_optimizer = converted(new)
    its_optimizer.load_state_dict(through_file(optimizer.state_dict()))
    with pytest.raises(rowbank.FailedPreconditionError, match="by an earlier run"):
        fit(other, its_optimizer, [3])
    assert table.to_dense().tolist() == rows_of(model.embedding).tolist()


def test_a_load_names_the_settings_that_it_replaces(cluster, tmp_path, caplog):
    run = Run(cluster(2))
    run.save(tmp_path / "save")
    run.load(tmp_path / "save")
    assert "settings" not in caplog.text

    run.table.alter(lr=0.5, keep_changes_seconds=60)
    run.load(tmp_path / "save")
    assert run.table.optimizer.lr == 0.1
    assert "in place of Adam(lr=0.5" in caplog.text
    assert "keep_changes_seconds=0 in place of 60" in caplog.text


def test_missing_or_unfit_tables_are_an_error_that_changes_nothing(cluster, tmp_path, limit):
    limit(0)
    bank, path = cluster(2), tmp_path / "save"
    run = Run(bank)
    run.train(range(2))
    run.save(path)
    empty = Run(cluster(1))
    before = empty.bits()
    with pytest.raises(rowbank.NotFoundError, match="table 'users' are missing.*another cluster"):
        empty.load(path)
    with pytest.raises(ValueError, match="'wide' has dim=5, but table 'users' of the save"):
        Run(bank, "wide", dim=5).load(path)
    with pytest.raises(rowbank.NotFoundError, match="no table at 'weight'"):
        rb.load(path, run.model.embedding)
    with pytest.raises(ValueError, match=r"states of \['Adam', 'Optimizer', 'LambdaLR'\]"):
        rb.load(path, run.model, run.states[::-1])
    with pytest.raises(rowbank.NotFoundError, match="no finished save"):
        run.load(tmp_path / "none")
    assert empty.bits() == before
    empty.load(path, tables=False)
    assert empty.bits() == (before[0], run.bits()[1])

    (dense,) = path.glob("*/dense")
    dense.write_bytes(dense.read_bytes()[:-1])
    with pytest.raises(rowbank.DataLossError, match="dense is damaged"):
        run.load(path)
    for text, error in [(json.dumps({"format": 3}), "newer Rowbank"), ("{", "damaged")]:
        (path / "save.json").write_text(text)
        with pytest.raises(rowbank.Error, match=error):
            run.load(path)


def test_a_save_that_is_cut_short_leaves_the_last_and_the_next_clears_it_away(
    cluster, tmp_path, monkeypatch
):
    bank, path = cluster(2), tmp_path / "save"
    run = Run(bank)
    run.train(range(2))
    first = run.save(path)
    saved = run.bits()
    run.train(range(2, 4))
    with pytest.raises(TypeError, match="nothing was saved"):
        run.save(path, extra=Run)
    assert [*bank.snapshots()] == [first]

    def die(*paths):
        raise SystemExit  # Nothing cleans up after this step, so it leaves what a kill does.

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", die)
        with pytest.raises(SystemExit):
            run.save(path)
    assert len(bank.snapshots()) == 2
    run.load(path)
    assert run.bits() == saved

    last = run.save(path)
    assert [name for name, one in bank.snapshots().items() if one.purpose == "save"] == [last]
    assert sorted(os.listdir(path)) == [last, "save.json"]


def test_a_copy_of_a_save_outlasts_the_next_save_and_a_prune(cluster, tmp_path, any_size):
    bank, last, best = cluster(2), tmp_path / "runs/last", tmp_path / "runs/best"
    run = Run(bank)
    run.train(range(2))
    run.save(last)
    expected = {best: run.bits()}
    shutil.copytree(last, best)
    for step in (2, 3):
        run.train([step])
        newest = run.save(last)
    expected[last] = run.bits()
    bank.prune_snapshots(last)
    assert len(bank.snapshots()) == (1 if any_size == "inline" else 2)
    for path, bits in expected.items():
        run.load(path)
        assert run.bits() == bits

    shutil.rmtree(best)
    assert len(bank.prune_snapshots(last)) == (any_size != "inline")
    assert [name for name, one in bank.snapshots().items() if one.purpose == "save"] == [newest]


def test_a_save_pins_only_its_own_tables_and_says_whose_it_is(cluster, tmp_path):
    bank = cluster(2)
    bank.create_table("other", 1).assign([1], [[1]])
    name = Run(bank).save(tmp_path / "save")
    assert [*bank.snapshot_tables(name)] == ["users"]
    info = bank.snapshots()[name]
    assert (info.path, info.host) == (str(tmp_path / "save"), socket.gethostname())


def test_a_small_save_loads_on_another_cluster_without_being_asked_to(cluster, tmp_path):
    run, elsewhere = Run(cluster(2)), Run(cluster(1))
    run.train(range(2))
    run.save(tmp_path / "save")
    elsewhere.load(tmp_path / "save")
    assert elsewhere.bits() == run.bits()


def test_after_a_load_a_table_learns_at_the_rate_that_its_optimizer_shows(make_table, tmp_path):
    rb.save(tmp_path / "save", rb.Embedding(make_table(optimizer=rowbank.SGD(lr=0.1))))
    layer = rb.Embedding(make_table(optimizer=rowbank.SGD(lr=0.001)))
    optimizer = rb.Optimizer(layer)
    rb.load(tmp_path / "save", layer)
    layer([1]).sum().backward()
    optimizer.step()
    assert -layer([1]).item() == pytest.approx(optimizer.param_groups[0]["lr"]) == 0.001


class SparseRun:
    """A SparseLinear, and an Embedding and some rows of one other variable, under Adam."""

    def __init__(self, bank, density=0.6):
        pattern = np.random.default_rng(0).random((6, 5)) < density
        self.variables = [
            bank.create_sparse(
                name, pattern, init=rowbank.Normal(std=1), optimizer=rowbank.Adam(0.1)
            )
            for name in ("linear", "shared")
        ]
        linear, shared = self.variables
        layers = rb.SparseLinear(linear, bias=True), rb.Embedding(shared), rb.SparseWeight(shared)
        self.model = torch.nn.ModuleList(layers)
        self.optimizers = [torch.optim.Adam(self.model.parameters(), 0.1), rb.Optimizer(self.model)]

    def backward(self):
        linear, embedding, weight = self.model
        wavy(weight.matrix([0, 3]) @ linear(embedding([1, 3, 5, 1]))[:, :5].T).backward()

    def train(self):
        for _ in range(2):
            self.backward()
            for optimizer in self.optimizers:
                optimizer.step()
            self.model.zero_grad()
        return [one.to_dense().tolist() for one in self.variables], self.model[0].bias.tolist()


def test_sparse_layers_resume_bit_for_bit_with_the_pattern_that_was_saved(cluster, tmp_path):
    bank, path = cluster(2), tmp_path / "save"
    run = SparseRun(bank)
    run.train()
    rb.save(path, run.model, run.optimizers, backup=True)
    expected = run.train()

    for variable in run.variables:
        variable.prune(keep=0.5)
        variable.reopen()
    run.backward()
    for resumed in (run, SparseRun(cluster(3), density=0.3)):
        rb.load(path, resumed.model, resumed.optimizers)
        resumed.model.zero_grad()
        assert resumed.train() == expected

    dense = torch.nn.ModuleList(run.model)
    dense[0] = rb.Embedding(bank.create_table("dense", 5, rows=6))
    with pytest.raises(ValueError, match="'dense' is dense, but table 'linear' .* is sparse"):
        rb.load(path, dense)
