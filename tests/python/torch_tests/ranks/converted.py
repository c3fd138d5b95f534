"""Scenarios: a converted model under DDP and one optimizer equals the same model unconverted."""

import copy
import time

import pytest
import torch
from torch import distributed, nn, optim
from torch.nn.parallel import DistributedDataParallel

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import (
    Plain,
    assert_close,
    assert_identical,
    batch,
    fit,
    numbers_of,
    through_file,
    wavy,
)
from torch_tests.ranks.job import scenario


def both(job, action, seed=0):
    """Runs `action(ddp, batches)` on a plain model and on a converted one, and compares them."""

    def batches(number):
        return batch(number)[job.rank :: job.size]

    outcomes = []
    for converted in (False, True):
        torch.manual_seed(seed)
        model = rb.convert(Plain(), job.bank, prefix=job.name()) if converted else Plain()
        result = action(DistributedDataParallel(model), batches)
        outcomes.append((result or 0, numbers_of(model)))
    assert_close(outcomes[1], outcomes[0])
    job.assert_all_agree(model.embedding.table.name)
    return model


@scenario
def ranks_with_different_seeds_start_from_the_first_ones_rows(job):
    def train(ddp, batches):
        fit(ddp, optim.AdamW(ddp.parameters(), 0.01), range(3), batches)

    table = both(job, train, seed=job.rank).embedding.table
    assert (table.describe().step, table.describe().temporary) == (3, False)


@scenario
def pytorchs_clipping_and_scaler_see_the_mean_of_accumulated_gradients(job):
    def train(ddp, batches):
        optimizer, scaler = optim.SGD(ddp.parameters(), 0.1), torch.amp.GradScaler("cpu")
        seen = []
        for step in range(3):
            with ddp.no_sync():
                scaler.scale(wavy(ddp(batches(step)))).backward()
            if step == 1 and job.rank == 2:
                with ddp.no_sync():
                    (ddp.module.embedding(torch.tensor([1])) * torch.inf).sum().backward()
            scaler.scale(wavy(ddp(batches(step + 5)))).backward()
            scaler.unscale_(optimizer)
            seen.append(nn.utils.clip_grad_norm_(ddp.parameters(), 0.5).nan_to_num(0, 0))
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        return seen, scaler.get_scale()

    assert both(job, train).embedding.table.describe().step == 2


@scenario
def a_write_that_all_ranks_make_to_a_weight_counts_once(job):
    def train(ddp, batches):
        optimizer = optim.SGD(ddp.parameters(), 0.1)
        for step in range(2):
            fit(ddp, optimizer, [step], batches)
            time.sleep(0.2 * (job.rank == step))
            with torch.no_grad():
                ddp.module.embedding.weight.mul_(0.5)
                ddp.module.embedding.weight[3] += 1

    both(job, train)


@scenario
def all_ranks_load_what_the_first_has_saved_alone_at_any_size(job):
    def train(ddp, batches):
        optimizer = optim.Adam(ddp.parameters(), 0.01)
        fit(ddp, optimizer, range(2), batches)
        if job.rank == 0:
            torch.save([ddp.state_dict(), optimizer.state_dict()], job.folder / "converted")
        fit(ddp, optimizer, range(2, 4), batches)
        expected = numbers_of(ddp)
        for one, state in zip((ddp, optimizer), torch.load(job.folder / "converted"), strict=True):
            one.load_state_dict(state)
        fit(ddp, optimizer, range(2, 4), batches)
        assert_identical(numbers_of(ddp), expected)

    for limit in (0, None):
        rowbank.set_max_tensor_bytes(limit)
        both(job, train)


@scenario
def each_ranks_copy_of_a_model_is_its_own(job):
    def train(ddp, batches):
        average = copy.deepcopy(ddp.module)
        fit(ddp, optim.SGD(ddp.parameters(), 0.1), range(2), batches)
        with torch.no_grad():
            for own, live in zip(average.parameters(), ddp.parameters(), strict=True):
                own.lerp_(live, 0.1 * job.rank)
        return through_file(average.state_dict())

    both(job, train)


@scenario
def ranks_that_train_a_converted_model_without_ddp_are_refused(job):
    model = rb.convert(Plain(), job.bank, prefix=job.name())
    before = numbers_of(model)
    with pytest.raises(rowbank.FailedPreconditionError, match="DistributedDataParallel"):
        fit(model, optim.SGD(model.parameters(), 0.1), [0])
    distributed.barrier()
    assert_identical(numbers_of(model), before)
