"""Scenarios: synchronous steps equal one process's on the whole batch."""

import copy
import time

import numpy as np
import pytest
import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

import rowbank
import rowbank.torch as rb
from rowbank.torch import _ranks
from torch_tests.helpers import ROWS, assert_close, column, reference_for, wavy
from torch_tests.ranks.job import Twins, assert_same_rows, scenario


@scenario
def a_ddp_model_matches_pytorch_with_each_optimizer_and_a_schedule(job):
    for optimizer in ("sgd", "adagrad_decay", "adam"):
        twins = Twins(job, optimizer, padding_id=3)
        schedules = [
            torch.optim.lr_scheduler.CosineAnnealingLR(optimizers[1], 12)
            for optimizers in (twins.our_optimizers, twins.their_optimizers)
        ]
        for _ in range(8):
            twins.train(1)
            for schedule in schedules:
                schedule.step()
        twins.assert_same(steps=8)


@scenario
def each_row_is_pushed_once_under_one_step_and_all_ranks_share_the_work(job):
    layer, optimizer = job.unit_layer()
    distributed.barrier()
    if job.rank == 2:  # No other rank's handle hears of this step.
        layer.table.push([], [], step=41)
    # Ids that are multiples of the number of ranks, and the ends of the range.
    ids = [*range(0, 4000, 4), -(2**63), -1, 2**63 - 1]
    (layer(ids + ids) * (job.rank + 1)).sum().backward()
    with job.pushes() as made:
        optimizer.step()
    ((gradients, options),) = made
    shares = job.gather(gradients[layer.table][0].tolist())
    assert sorted(one for share in shares for one in share) == sorted(ids)
    assert min(map(len, shares)) > 200
    assert options["step"] == {layer.table: 42}
    assert layer.table.describe().step == 42
    assert column(layer.table, ids) == [-5] * len(ids)


@scenario
def gradients_are_added_in_rank_order_whoever_comes_last(job):
    # In float32, ((a + b) + c) + d is 1 only if rank 3's is added after rank 0's and rank 2's.
    gradient = 4 * [2.0**25, 1, -(2.0**25), 1][job.rank]
    layer, optimizer = job.unit_layer()
    for late in range(job.size):
        optimizer.zero_grad()
        (layer(torch.arange(16)) * gradient).sum().backward()
        time.sleep(0.05 * (job.rank == late))
        optimizer.step()
        assert column(layer.table, range(16)) == [-1 - late] * 16


@scenario
def no_rank_pushes_before_all_have_looked_up_nor_looks_up_before_all_have_pushed(job):
    layer, optimizer = job.unit_layer()

    def slowly(push):
        time.sleep(0.3 * (job.rank == 1))
        push()

    with job.pushes(slowly):
        for step in range(2):
            time.sleep(0.3 * (job.rank == 3))
            rows = layer(torch.arange(64))
            assert rows.unique().tolist() == [-step]
            rows.sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert set(column(layer.table, range(64))) == {-2}


@scenario
def a_rank_with_padding_no_ids_or_no_backward_pass_counts_as_zeros(job):
    layer, optimizer = job.unit_layer(padding_id=0)
    if job.rank < 3:
        layer(torch.tensor([[0], [1], []][job.rank], dtype=torch.int64)).sum().backward()
    optimizer.step()
    assert column(layer.table, [0, 1]) == [0, -0.25]
    assert layer.table.describe().step == 1

    # As in one process, only a gradient that is None on all ranks is no step.
    optimizer.zero_grad(set_to_none=job.rank != 1)
    optimizer.step()
    optimizer.zero_grad()
    optimizer.step()
    assert (column(layer.table, [1]), layer.table.describe().step) == ([-0.25], 2)


@scenario
def an_empty_batch_passes_through_ddp(job):
    twins = Twins(job)
    for step in range(job.size):
        twins.backward([torch.randint(ROWS, (0 if r == step else 5,)) for r in range(job.size)])
        twins.step()
    twins.assert_same(steps=job.size)


class ThreeTables(nn.Module):
    def __init__(self, job):
        super().__init__()
        self.tables = rb.EmbeddingCollection({name: job.table() for name in ("all", "one", "none")})
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, features):
        return sum(self.tables(features).values()) + self.bias


@scenario
def ddp_takes_tables_that_one_rank_or_no_rank_uses(job):
    for find_unused in (False, True):
        model = ThreeTables(job)
        ddp = DistributedDataParallel(model, find_unused_parameters=find_unused)
        optimizers = torch.optim.SGD(ddp.parameters(), 1), rb.Optimizer(ddp)
        for _ in range(2):
            ddp({"all": [7], "one": [7]} if job.rank == 2 else {"all": [7]}).sum().backward()
            for optimizer in optimizers:
                optimizer.step()
            ddp.zero_grad()
        tables = [model.tables[name].table for name in model.tables]
        assert [column(table, [7]) for table in tables] == [[-2], [-0.5], [0]]
        assert [table.describe().step for table in tables] == [2, 2, 0]
        assert model.bias.item() == -2


@scenario
def ddp_wraps_a_model_that_trains_only_tables(job):
    model = ThreeTables(job)
    table, steps = model.tables["all"].table, 0
    # With its bias the model is wrapped last, when no trace of the earlier wrappers may remain.
    for has_bias, options in [(0, {}), (0, {"find_unused_parameters": True}), (1, {})]:
        model.bias.requires_grad_(bool(has_bias))
        ddp = DistributedDataParallel(model, **options)
        optimizer = rb.Optimizer(ddp)
        for _ in range(3):
            if has_bias or job.rank != 1:
                (ddp({"all": [7]}) * (job.rank != 1)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            steps += 1
        assert column(table, [7]) == [-0.75 * steps]
    assert model.bias.grad.item() == 3 * 0.75
    assert len(list(model.parameters())) == 4


@scenario
def gradients_accumulate_under_no_sync(job):
    twins = Twins(job, ddp={"gradient_as_bucket_view": True})
    for _ in range(3):
        with twins.ours.no_sync():
            for _ in range(2):
                twins.backward(torch.randint(ROWS, (job.size, 6)))
        twins.train(1)
    twins.assert_same(steps=3)


@scenario
def a_collection_of_bags_and_a_tied_table_needs_no_ddp(job):
    (first, make_first), (second, make_second) = job.random_table(), job.random_table("adagrad")
    modes = ("sum", "mean", "max")
    layers = {"plain": first, **{mode: rb.EmbeddingBag(second, mode) for mode in modes}}
    # The order in which ranks list their tables does not matter.
    ours = rb.EmbeddingCollection(dict(reversed(layers.items())) if job.rank % 2 else layers)
    plain, pooled = reference_for(first, sparse=False), reference_for(second, sparse=False)
    optimizers = rb.Optimizer(ours), make_first([plain.weight]), make_second([pooled.weight])
    offsets = torch.tensor([0, 2, 2])

    def loss(rows, whole):
        return sum(wavy(rows[name]) for name in layers) + wavy(rows["plain"] @ whole.T / 4)

    for _ in range(3):
        batches, weights = torch.randint(ROWS, (job.size, 7)), torch.rand(7)
        ids = batches[job.rank]
        given = {mode: (ids, offsets, weights if mode == "sum" else None) for mode in modes}
        loss(ours({"plain": ids, **given}), ours["plain"].full()).backward()
        for ids in batches:
            rows = {
                mode: nn.functional.embedding_bag(
                    ids, pooled.weight, offsets, mode=mode, per_sample_weights=given[mode][2]
                )
                for mode in modes
            }
            (loss({"plain": plain(ids), **rows}, plain.weight) / job.size).backward()
        plain.weight.grad = plain.weight.grad.to_sparse(1)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_same_rows(first, plain.weight, steps=3)
    assert_same_rows(second, pooled.weight, steps=3)


@scenario
def sparse_variables_step_whole_or_by_rows_and_are_clipped(job):
    mask = torch.rand(9, 5) < 0.5
    mask[4] = False
    # The second has fewer rows with entries than there are ranks.
    for pattern in (mask, mask & (torch.arange(9) < 2)[:, None]):
        settings = {"lr": 0.1, "lr_decay": 0.05, "initial_accumulator_value": 0.1}
        variable = job.bank.create_sparse(
            job.name(), pattern, init=rowbank.Normal(std=1), optimizer=rowbank.Adagrad(**settings)
        )
        ours, theirs = rb.SparseWeight(variable), nn.Parameter(torch.tensor(variable.to_dense()))
        optimizers = rb.Optimizer(ours), torch.optim.Adagrad([theirs], **settings)
        some, whole = [[0, 8, 0], [1, 4], [], [8, 5]], slice(None)
        for rows in ([whole] * 4, some, [some[0], whole, None, some[3]]):
            inputs = torch.randn(job.size, 5, 3)
            if (own := rows[job.rank]) is not None:
                wavy(ours.matrix(None if own is whole else own) @ inputs[job.rank]).backward()
            for own, dense in zip(rows, inputs, strict=True):
                if own is not None:
                    (wavy((theirs * pattern)[own] @ dense) / job.size).backward()
            assert_close(rb.clip_grad_norm_(ours, 0.5), nn.utils.clip_grad_norm_(theirs, 0.5))
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
        assert_same_rows(variable, theirs, steps=3)


def clip_reference(model, max_norm, norm_type=2):
    weight = model.embedding.weight
    rows = weight.grad.coalesce().indices()
    weight.grad = weight.grad.to_dense()
    norm = nn.utils.clip_grad_norm_(model.parameters(), max_norm, norm_type)
    weight.grad = torch.sparse_coo_tensor(rows, weight.grad[rows[0]], weight.shape)
    return norm


@scenario
def clipping_is_by_the_norm_of_the_whole_batch(job):
    twins = Twins(job, "sgd", padding_id=3)
    for norm_type, max_norm in [(2, 0.1), (1, 0.1), (float("inf"), 0.1), (2, 1000)]:
        twins.backward([torch.randint(8, (0 if rank == 1 else 6,)) for rank in range(job.size)])
        norm = rb.clip_grad_norm_(twins.ours, max_norm, norm_type)
        assert_close(norm, clip_reference(twins.theirs, max_norm, norm_type))
        assert (norm > max_norm) == (max_norm < 1)
        job.assert_all_agree(norm.item())
        twins.step()
    twins.assert_same(steps=4)

    # Gradients that cancel have no norm, and a rank that has none gets the same answer.
    layer, _ = job.unit_layer()
    if job.rank < 2:
        (layer([1, 2]) * torch.tensor([[100 - 200 * job.rank], [6]])).sum().backward()
    assert rb.clip_grad_norm_(layer, 1) == 3


@scenario
def an_overflow_in_one_ranks_table_skips_the_step_and_lowers_the_scale_on_all(job):
    for unscale_first in (False, True):
        layer, other = rb.Embedding(job.table()), rb.Embedding(job.table())
        optimizer = rb.Optimizer([layer, other])
        scaler = torch.amp.GradScaler("cpu", init_scale=1024, growth_interval=2)
        scales = []
        for step, overflowing in enumerate([None, 1, None, None, 0]):
            factor = torch.inf if job.rank == overflowing else 1
            loss = (layer([1]) * factor + other([1])).sum()
            if job.rank < 3 or step == 0:  # The last rank then has no gradient at all.
                scaler.scale(loss).backward()
            if unscale_first:
                scaler.unscale_(optimizer)
                rb.clip_grad_norm_([layer, other], 100)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            scales.append(scaler.get_scale())
        assert scales == [1024, 512, 512, 1024, 512]
        for table in (layer.table, other.table):
            assert (column(table, [1]), table.describe().step) == ([-2.5], 3)


@scenario
def a_scaled_and_clipped_ddp_model_matches_pytorch_through_an_overflow(job):
    twins = Twins(job)
    ours, theirs = (torch.amp.GradScaler("cpu", init_scale=64, growth_interval=2) for _ in range(2))
    sides = [(ours, twins.our_optimizers), (theirs, twins.their_optimizers)]
    for step in range(5):
        batches = torch.randint(ROWS, (job.size, 6))
        twins.backward(batches, lambda y: ours.scale(wavy(y)), lambda y: theirs.scale(wavy(y)))
        if step == 2:  # Which the dense gradients do not show.
            twins.theirs.embedding.weight.grad._values()[0] = torch.inf
            if job.rank == 3:
                twins.model.embedding.weight.grad._values()[0] = torch.inf
        else:
            for scaler, optimizers in sides:
                for optimizer in optimizers:
                    scaler.unscale_(optimizer)
            assert_close(rb.clip_grad_norm_(twins.ours, 0.5), clip_reference(twins.theirs, 0.5))
        for scaler, optimizers in sides:
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
        twins.zero_grad()
        assert ours.get_scale() == theirs.get_scale()
    twins.assert_same(steps=4)


@scenario
def asynchronous_ranks_each_push_a_step_of_their_own_without_waiting(job):
    layer = rb.Embedding(job.table())
    optimizer = rb.Optimizer(layer, synchronous=False)
    for _ in range(job.rank):
        (layer([1]) * 4).sum().backward()
        assert rb.clip_grad_norm_(layer, 100) == 4
        optimizer.step()
        optimizer.zero_grad()
    distributed.barrier()
    assert column(layer.table, [1]) == [-4 * (0 + 1 + 2 + 3)]


@scenario
def process_groups_step_apart_and_ddp_lends_its_own(job):
    groups = [distributed.new_group(ranks) for ranks in ([0, 2, 3], [1])]
    own, other = groups[:: -1 if job.rank == 1 else 1]
    tables = job.table(), job.table()
    layer = rb.Embedding(tables[job.rank == 1])
    optimizer = rb.Optimizer(layer, process_group=own)
    for _ in range(2 + (job.rank == 1)):
        (layer([1]) * 3 * job.rank).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    with pytest.raises(rowbank.InvalidArgumentError, match="is not in this process_group"):
        rb.Optimizer(layer, process_group=other)
    if job.rank == 1:
        job.name()
    else:
        twins = Twins(job, group=own)
        twins.train(3)
        twins.assert_same(steps=3)
    distributed.barrier()
    assert [column(table, [1]) for table in tables] == [[-10], [-9]]


@scenario
def a_copy_of_an_optimizer_keeps_its_kind_of_step(job):
    for synchronous, expected in [(None, -1.5), (False, -job.rank)]:
        layer = rb.Embedding(job.table())
        layer, optimizer = copy.deepcopy((layer, rb.Optimizer(layer, synchronous=synchronous)))
        optimizer.load_state_dict(optimizer.state_dict())
        (layer([1]) * job.rank).sum().backward()
        optimizer.step()
        assert column(layer.table, [1]) == [expected]
        distributed.barrier()  # The ranks that step together use the copy of the first.


@scenario
def a_prefetch_of_no_staleness_is_read_again_also_on_a_rank_that_pushed_nothing(job):
    layer, optimizer = job.unit_layer()
    layer.prefetch([1], max_staleness=0)
    if job.rank == 0:
        layer([1]).sum().backward()
    optimizer.step()
    assert layer([1]).item() == -0.25


@scenario
def pipelined_ranks_give_the_bits_of_the_plain_loop(job):
    def train(pipelined):
        layer = rb.Embedding(job.random_table()[0])
        optimizer = rb.Optimizer(layer)
        batches = torch.randint(30, (8, 6), generator=torch.Generator().manual_seed(job.rank))
        if pipelined:
            batches = rb.pipeline(batches, layer, lambda ids: {layer: ids})
        for ids in batches:
            layer(ids).sin().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        return layer.table.to_dense().tolist()

    assert train(True) == train(False)


@scenario
def a_group_that_takes_no_cpu_tensors_gets_them_on_its_device(job):
    """Stands in for NCCL with PyTorch's lazy device, whose tensors NumPy cannot read either."""
    import torch._lazy.ts_backend

    torch._lazy.ts_backend.init()
    real, devices = distributed.all_to_all_single, set()

    def all_to_all_single(received, sent, *others):
        devices.update((received.device.type, sent.device.type))
        result = torch.empty(received.shape, dtype=received.dtype)
        real(result, sent.cpu(), *others)
        received.copy_(result)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributed, "get_backend_config", lambda group: "cuda:nccl")
        patch.setattr(torch.cuda, "current_device", lambda: 3)
        assert _ranks.device_for(distributed.group.WORLD) == torch.device("cuda:3")
        patch.setattr(_ranks, "device_for", lambda group: torch.device("lazy"))
        patch.setattr(distributed, "all_to_all_single", all_to_all_single)
        layer, optimizer = job.unit_layer()
        (layer([job.rank, 9]) * 4).sum().backward()
        assert_close(rb.clip_grad_norm_(layer, 100).item(), np.sqrt(4 + 16).item())
        optimizer.step()
    assert devices == {"lazy"}
    assert column(layer.table, [0, 1, 2, 3, 9]) == [-1, -1, -1, -1, -4]
