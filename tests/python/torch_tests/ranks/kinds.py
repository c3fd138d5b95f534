"""Scenarios: tables with string keys and with policies."""

import pytest
import torch
from torch import distributed

import rowbank
import rowbank.torch as rb
from rowbank import _freezes
from torch_tests.helpers import assert_close, column, wavy
from torch_tests.ranks.job import scenario


def stored(table):
    return {
        key: row.tolist()
        for keys, rows in table.scan()
        for key, row in zip(keys, rows, strict=True)
    }


@scenario
def string_keys_reach_the_rank_that_pushes_their_row(job):
    words = [["king", "", b"\xff\0", "king"], ["queen", "king", "<pad>"], [], ["école", 'a"\n']]
    table = job.table(keys="string", padding_key="<pad>")
    layer, bag = rb.Embedding(table), rb.EmbeddingBag(table, "sum")
    optimizer = rb.Optimizer([layer, bag])
    if own := words[job.rank]:
        (4 * (layer(own).sum() + bag([own[:1]]).sum())).backward()
    assert_close(rb.clip_grad_norm_([layer, bag], 100).item(), (16 + 4 + 4 + 3) ** 0.5)
    optimizer.step()
    expected = {"king": -4, "queen": -2, "école": -2, "": -1, "\udcff\0": -1, 'a"\n': -1}
    assert stored(table) == {key: [value] for key, value in expected.items()}

    # Three ranks' shares are empty, and then all are.
    for own in (["king"], ["<pad>"]):
        optimizer.zero_grad()
        layer(own).sum().backward()
        optimizer.step()
    assert (column(table, ["king"]), table.describe().step) == ([-5], 3)


@scenario
def ranks_that_draw_other_values_for_a_sparse_variable_share_one_ranks(job):
    variable = job.bank.create_sparse("drawn", (job.rank + 1) * torch.eye(2))
    seen = [None] * job.size
    distributed.all_gather_object(seen, variable.values().tolist())
    assert seen == [seen[0]] * job.size
    with pytest.raises((rowbank.AlreadyExistsError, rowbank.RankError), match="other values"):
        job.bank.create_sparse("drawn", 9 * torch.eye(2))


@scenario
def admission_and_expiry_count_global_steps_as_for_one_process(job):
    settings = {"admit_after": 2, "expire_after_steps": 3, "optimizer": rowbank.Adam(0.1)}
    ours, theirs = (rb.Embedding(job.table(2, **settings)) for _ in range(2))
    together, alone = rb.Optimizer(ours), rb.Optimizer(theirs, synchronous=False)
    for step in range(12):
        batches = torch.randint(20, (job.size, 3)) + step
        wavy(ours(batches[job.rank])).backward()
        together.step()
        together.zero_grad()
        if job.rank == 0:
            (sum(wavy(theirs(ids)) for ids in batches) / job.size).backward()
            alone.step()
            alone.zero_grad()
    distributed.barrier()
    rows, expected = stored(ours.table), stored(theirs.table)
    assert 3 < len(rows) < 20
    assert_close(rows, expected)


@scenario
def all_ranks_follow_an_altered_rate_a_freeze_and_a_thaw(job):
    cold, warm = rb.Embedding(job.table()), rb.Embedding(job.table())
    optimizer, ids = rb.Optimizer([cold, warm]), range(32)

    def step(**settings):
        distributed.barrier()
        if settings and job.rank == 0:
            job.bank.table(cold.table.name).alter(**settings)
        distributed.barrier()
        optimizer.zero_grad()
        (cold(ids) + warm(ids)).sum().backward()
        optimizer.step()
        return [*set(column(cold.table, ids)), *set(column(warm.table, ids))]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_freezes, "_ASK_EVERY_SECONDS", 3600)
        assert step(lr=0.5) == [-0.5, -1]
        assert step(frozen=True) == [-0.5, -2]
        assert not cold.weight.requires_grad

        # Until the last rank has heard of the thaw, the others' gradients are not the mean.
        patch.setattr(_freezes, "_ASK_EVERY_SECONDS", 3600 * (job.rank == 3))
        assert step(frozen=False) == [-0.5, -3]
        assert cold.weight.requires_grad == (job.rank != 3)
        patch.setattr(_freezes, "_ASK_EVERY_SECONDS", 0)
        assert step() == [-0.5, -4]
        assert step() == [-1, -5]
