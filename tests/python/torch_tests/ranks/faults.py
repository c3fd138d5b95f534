"""Scenarios: a step fails on all ranks or on none, and applies exactly once."""

import contextlib
import signal
import threading

import pytest
import torch
from torch import distributed

import rowbank
import rowbank.torch as rb
from replicated import Member, ReplicatedCluster
from support import Server, unit_table, wait_until
from torch_tests.helpers import column
from torch_tests.ranks.job import scenario

IDS = list(range(64))


def assert_stepped(table, steps):
    assert set(column(table, IDS)) == {-steps}
    assert table.describe().step == steps


@scenario
def ranks_that_disagree_are_told_how_and_can_go_on(job):
    (layer, _), (extra, _) = job.unit_layer(), job.unit_layer()
    layer(IDS).sum().backward()

    def assert_refused(message, call):
        with pytest.raises(rowbank.RankError, match=f"the ranks disagree about {message}"):
            call()

    optimizer = rb.Optimizer([layer, extra] if job.rank == 2 else layer)
    lacks = f"table '{extra.table.name}': rank 0 does not have it, but rank 2 has it"
    assert_refused(lacks, optimizer.step)
    optimizer = rb.Optimizer(layer, lr=0.5 if job.rank == 3 else 1)
    assert_refused("table .*: rank 0 .* at lr 1.0, but rank 3 .* at lr 0.5", optimizer.step)
    optimizer = rb.Optimizer(layer)
    call = (lambda: rb.clip_grad_norm_(layer, 1)) if job.rank == 1 else optimizer.step
    assert_refused("what to do next: rank 0 is to take a first step, but rank 1 is to clip", call)
    optimizer.step()
    assert_stepped(layer.table, 1)

    # One rank has the table that had this name before.
    distributed.barrier()
    fresh = unit_table(job.bank, layer.table.name, reset=True)
    optimizer = rb.Optimizer(layer if job.rank == 1 else rb.Embedding(fresh))
    with pytest.raises(rowbank.Error, match=f"{fresh.name}' has been dropped or reset"):
        optimizer.step()


@scenario
def one_ranks_bad_gradient_changes_no_table_and_can_be_mended(job):
    with rowbank.connect(job.bank.address, wire_dtype="float16") as half:
        good = rb.Embedding(half.table(job.table().name))
        bad = rb.Embedding(half.table(job.table(rows=64).name))
        optimizer = rb.Optimizer([good, bad])
        good(IDS).sum().backward()
        for row, value, message in [
            (5, torch.nan, "not finite"),
            (5, -torch.inf, "not finite"),
            (5, 4 * 65520, "does not fit wire_dtype float16"),
            (64, 1, "id 64 is out of range"),
        ]:
            if job.rank == 2:
                bad.weight.grad = torch.sparse_coo_tensor([[row]], [[value]], bad.weight.shape)
            with pytest.raises(rowbank.Error, match=f"{bad.table.name}.*{message}") as caught:
                optimizer.step()
            kinds = job.gather(caught.type is rowbank.RankError)
            assert kinds.count(False) == 1
            assert_stepped(good.table, 0)
        bad.weight.grad = None
        optimizer.step()
        assert_stepped(good.table, 1)


@scenario
def one_ranks_failed_push_raises_on_all_and_the_next_step_finishes_it(job):
    for sent in (False, True):
        layer, optimizer = job.unit_layer()

        def failing(push, sent=sent):
            if job.rank != 2 or sent:
                push()
            if job.rank == 2:
                raise rowbank.DeadlineExceededError("no answer")

        layer(IDS).sum().backward()
        expected = (TimeoutError, "^no answer") if job.rank == 2 else (rowbank.RankError, "^rank 2")
        with job.pushes(failing), pytest.raises(expected[0], match=expected[1]):
            optimizer.step()
        assert set(column(layer.table, IDS)) == ({-1} if sent else {0, -1})
        distributed.barrier()  # Rank 2's next step sends its share without waiting for the others.
        with pytest.raises(rowbank.FailedPreconditionError, match="call step.. again"):
            rb.save(job.folder / "half", layer)
        optimizer.step()
        assert_stepped(layer.table, 1)
        layer(IDS).sum().backward()
        optimizer.step()
        assert_stepped(layer.table, 2)


@scenario
def ctrl_c_and_sigterm_wait_for_the_end_of_the_step(job):
    layer, optimizer = job.unit_layer()
    seen = []

    def interrupted(push):
        if job.rank % 2:
            signal.raise_signal(signal.SIGINT if job.rank == 1 else signal.SIGTERM)
        push()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    usual = signal.signal(signal.SIGTERM, lambda *_: seen.extend(column(layer.table, IDS)))
    layer(IDS).sum().backward()
    with job.pushes(interrupted):
        if job.rank == 1:
            with pytest.raises(KeyboardInterrupt):
                optimizer.step()
            assert layer.weight.grad is None
        else:
            optimizer.step()
    signal.signal(signal.SIGTERM, usual)
    assert seen == [-1] * len(IDS) * (job.rank == 3)
    assert_stepped(layer.table, 1)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@contextlib.contextmanager
def freezing_in_mid_step(job, timeout, after_freeze, make_server=Server):
    """A layer on a server of rank 1's, which freezes once rank 0's share of a step is in."""
    name = job.name()
    server = make_server(job.folder / name) if job.rank == 1 else None
    frozen = job.folder / f"{name} is frozen"

    def push_later(push):
        if server:
            wait_until(lambda: any(column(layer.table, IDS)))
            server.freeze()
            frozen.touch()
            after_freeze(server)
        elif job.rank != 0:
            wait_until(frozen.exists)
        push()

    address = job.gather(server and server.address)[1]
    with rowbank.connect(address) as patient:
        unit_table(patient)
        with rowbank.connect(address, timeout) as bank:
            layer = rb.Embedding(bank.table("t"))
            optimizer = rb.Optimizer(layer)
            layer(IDS).sum().backward()
            yield optimizer, job.pushes(push_later), server
        assert_stepped(patient.table("t"), 1)
    distributed.barrier()
    if server:
        server.kill()


def restart(server):
    server.kill()
    server.start()


@scenario
def a_server_that_is_killed_between_the_ranks_pushes_loses_nothing(job):
    def restart_soon(server):
        threading.Timer(0.3, restart, [server]).start()

    with freezing_in_mid_step(job, 60, restart_soon) as (optimizer, crash, _), crash:
        optimizer.step()


@scenario
def a_step_that_times_out_half_done_is_finished_once_the_server_is_back(job):
    with freezing_in_mid_step(job, 2, lambda server: None) as (optimizer, crash, server):
        with crash, pytest.raises(rowbank.Error, match=r"127\.0\.0\.1:.* did not answer"):
            optimizer.step()
        if server:
            restart(server)
        distributed.barrier()
        optimizer.step()


@scenario
def a_primary_that_is_lost_between_the_ranks_pushes_loses_nothing(job):
    with contextlib.ExitStack() as stack:

        def one_of_two(folder):
            return stack.enter_context(ReplicatedCluster(folder, servers=2)).servers[0]

        with (
            freezing_in_mid_step(job, 60, Member.lose_disk, one_of_two) as (optimizer, loss, _),
            loss,
        ):
            optimizer.step()
