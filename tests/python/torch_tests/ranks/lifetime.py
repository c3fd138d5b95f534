"""Scenarios: how a job begins, is saved, and ends."""

import contextlib
import os
import signal
import sys
import time

import numpy as np
import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

import rowbank
import rowbank.torch as rb
from rowbank.torch import _saving
from support import unit_table
from torch_tests.helpers import DIM, ROWS, Model, column, rows_of
from torch_tests.ranks.job import scenario


@scenario
def tables_that_all_ranks_create_or_reset_at_once_are_one_table(job):
    dense, sparse = job.name(), job.name()
    keys = set()
    for reset, late in [(False, None), (True, None), (True, 0), (True, 3)]:
        time.sleep(0.2 * (job.rank == late))
        table = unit_table(job.bank, dense, reset=reset)
        variable = job.bank.create_sparse(sparse, np.eye(3), optimizer=rowbank.SGD(1), reset=reset)
        layer, weight = rb.Embedding(table), rb.SparseWeight(variable)
        optimizer = rb.Optimizer([layer, weight])
        (layer([1]).sum() + weight(torch.ones(3, 1)).sum() / 4).backward()
        optimizer.step()
        assert (column(table, [1]), variable.values().tolist()) == ([-1], [0.75] * 3)
        keys.add(table._key)
        distributed.barrier()
    assert len(keys) == 4


@scenario
def one_rank_may_reset_alone_and_a_rank_with_another_spec_is_refused(job):
    table = job.table()
    table.assign([1], [[5]])
    distributed.barrier()
    if job.rank == 3:
        unit_table(job.bank, table.name, reset=True)
    distributed.barrier()
    assert len(job.bank.table(table.name)) == 0

    name = job.name()
    if job.rank != 2:
        unit_table(job.bank, name, reset=True)
    distributed.barrier()
    if job.rank == 2:
        with pytest.raises(rowbank.AlreadyExistsError, match="dim"):
            unit_table(job.bank, name, dim=2, reset=True)


class Run:
    """A model under Adam and a schedule. The ranks of `group`, if any, split batches of 12."""

    def __init__(self, bank, name, group=None):
        self.table = bank.create_table(name, DIM, rows=ROWS, optimizer=rowbank.Adam(0.01), seed=1)
        self.model = self.network = Model(rb.Embedding(self.table))
        self.part = slice(None)
        if distributed.is_initialized():
            self.network = DistributedDataParallel(self.model, process_group=group)
            self.part = slice(distributed.get_rank(group), None, distributed.get_world_size(group))
        self.optimizers = [torch.optim.Adam(self.model.parameters()), rb.Optimizer(self.network)]
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.optimizers[1], 0.9)
        self.states = [*self.optimizers, self.schedule]

    def train(self, steps):
        for step in steps:
            ids = (torch.arange(step, step + 12) * 7 % ROWS)[self.part]
            nn.functional.mse_loss(self.network(ids), ids[:, None].expand(-1, 2).sin()).backward()
            for optimizer in self.optimizers:
                optimizer.step()
            self.model.zero_grad()
            self.schedule.step()

    def save(self, path, **options):
        return rb.save(path, self.network, self.states, **options)

    def load(self, path):
        return rb.load(path, self.network, self.states)

    def numbers(self):
        return torch.cat([rows_of(self.model.embedding), self.model.head.weight.detach()])


@scenario
def all_ranks_share_rank_0s_save_and_resume_bit_for_bit_or_at_another_size(job):
    path, run = job.folder / "all", Run(job.bank, job.name())
    before = set(job.bank.snapshots())
    for steps in (range(1), range(1, 3)):
        run.train(steps)
        time.sleep(0.2 * (job.rank == 0))
        name = run.save(path, extra={"rank": job.rank})
        job.assert_all_agree(name)
    assert set(job.bank.snapshots()) - before == {name}
    run.train(range(3, 6))
    expected = run.numbers()

    assert run.load(path) == {"rank": 0}
    run.train(range(3, 6))
    assert torch.equal(run.numbers(), expected)

    three, fork = distributed.new_group([1, 2, 3]), job.name()
    if job.rank != 0:
        run = Run(job.bank, fork, three)
        run.load(path)
        run.train(range(3, 6))
        torch.testing.assert_close(run.numbers(), expected, rtol=0, atol=1e-5)
        assert run.table.describe().step == 6


@scenario
def one_rank_may_save_alone_with_no_barrier(job):
    path, run = job.folder / "one", Run(job.bank, job.name())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_saving, "_HEAD_START_SECONDS", 0.1)
        for saver in (0, 2):
            run.train(range(2))
            saved = run.numbers()
            if job.rank == saver:
                run.save(path, extra=saver)
            run.train(range(1))
            assert run.load(path) == saver
            assert torch.equal(run.numbers(), saved)

        # Rank 0 comes after the others have stopped waiting for it.
        if job.rank != 0:
            run.save(path, extra=job.rank)
        distributed.barrier()
        if job.rank == 0:
            run.save(path, extra=job.rank)
        assert run.load(path) == 0


@scenario
def a_save_or_a_load_that_fails_on_one_rank_raises_on_all(job):
    path, run = job.folder / "failing", Run(job.bank, job.name())
    run.train(range(1))
    with pytest.raises(rowbank.Error, match="nothing was saved"):
        run.save(path, extra=Run)
    run.save(path)
    run.train(range(1))
    with pytest.raises(rowbank.Error, match="no finished save"):
        run.load(job.folder / "none" if job.rank == 1 else path)
    assert run.table.describe().step == 2


def click_arguments(clicks, address):
    return [str(clicks), "--epochs=1", f"--server={address}"]


def click_rows(bank):
    """The bits of every row that the example has stored."""
    return {
        (name, int(one)): row.tobytes()
        for name in bank.tables()
        if name.startswith("example_")
        for ids, rows in bank.table(name).scan()
        for one, row in zip(ids, rows, strict=True)
    }


@scenario
def the_click_model_trains(job):
    import click_model

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["", *click_arguments(job.clicks, job.bank.address)])
        # The process group is there already, and has to stay.
        patch.setattr(click_model, "join_ranks", lambda: contextlib.nullcontext((job.rank, 4)))
        click_model.main()
    assert job.bank.table("example_C1").describe().step > 10


def die_in_mid_step(job, passed):
    """The end of a launch: rank 2 is killed as it is about to push, after a save."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # torchrun would end the others first.
    run = Run(job.bank, "doomed")
    run.train(range(3))
    run.save(job.folder / "doomed", extra=3)
    run.train(range(3, 6))
    if job.rank == 0:
        torch.save(run.numbers(), job.folder / "uninterrupted")

    def push_or_die(push):
        if job.rank == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        push()

    with job.pushes(push_or_die), pytest.raises(rowbank.RankError, match="another rank has died"):
        run.train([6])
    with pytest.raises(rowbank.RankError, match="another rank has died"):
        run.optimizers[1].step()
    passed("death")
