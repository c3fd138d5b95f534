"""rb.pipeline over loaders whose position others look at: Accelerate's and torchdata's."""

import copy
import itertools

import accelerate
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import rowbank.torch as rb
from torch_tests.helpers import assert_identical, numbers_of, wavy

BATCHES = 7
IDS = torch.arange(2 * BATCHES)


@pytest.fixture
def make_accelerator():
    def make(**options):
        accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        accelerate.state.GradientState._reset_state()
        settings = accelerate.DataLoaderConfiguration(**options)
        return accelerate.Accelerator(
            cpu=True, gradient_accumulation_steps=4, dataloader_config=settings
        )

    yield make
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


@pytest.fixture
def torchdata():
    return pytest.importorskip("torchdata.stateful_dataloader")


def pipeline_of(loader, announced):
    """Notes the first id of each batch that is read early."""
    return rb.pipeline(loader, nn.Module(), lambda ids: announced.append(int(ids[0])) or {})


@pytest.mark.parametrize("wrap", [lambda loader: loader, lambda loader: (b for b in loader)])
@pytest.mark.parametrize("dispatch", [False, True])
def test_accelerate_accumulates_as_in_the_plain_loop(
    bank, new_name, make_accelerator, dispatch, wrap
):
    announced = []

    def train(pipeline):
        accelerator = make_accelerator(dispatch_batches=dispatch)
        torch.manual_seed(0)
        model = rb.convert(nn.Sequential(nn.Embedding(20, 4)), bank, prefix=new_name())
        optimizer = torch.optim.Adam(model.parameters())
        wrapped, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(IDS, 2))
        seen = []
        for _ in range(2):
            for ids in pipeline(wrap(loader)):
                with accelerator.accumulate(wrapped):
                    accelerator.backward(wavy(wrapped(ids % 5)))
                    optimizer.step()
                    optimizer.zero_grad()
                seen.append((accelerator.sync_gradients, accelerator.gradient_state.remainder))
        return seen, numbers_of(model)

    seen, numbers = train(lambda loader: pipeline_of(loader, announced))
    plain_seen, plain_numbers = train(iter)
    assert seen == plain_seen
    assert_identical(numbers, plain_numbers)
    assert announced == [4, 6, 8, 10, 12] * 2


@pytest.mark.parametrize("prepared", [False, True])
def test_a_stateful_loader_resumes_after_the_loops_batch(torchdata, make_accelerator, prepared):
    def make():
        if prepared:
            return make_accelerator(use_stateful_dataloader=True).prepare(DataLoader(IDS, 2))
        return torchdata.StatefulDataLoader(IDS, 2)

    def rests(pipeline):
        loader, found = make(), []
        for state in [copy.deepcopy(loader.state_dict()) for _ in pipeline(loader)]:
            resumed = make()
            resumed.load_state_dict(state)
            found.append([int(ids[0]) for ids in resumed])
        return found

    announced = []
    pipelined = rests(lambda loader: pipeline_of(loader, announced))
    assert pipelined == rests(iter)
    assert pipelined[2] == [6, 8, 10, 12]
    assert announced == [4, 6, 8, 10, 12]


def test_the_position_holds_after_a_break_and_until_the_next_pass(torchdata):
    def rest(loader):
        resumed = torchdata.StatefulDataLoader(IDS, 2, num_workers=1)
        resumed.load_state_dict(loader.state_dict())
        return [int(ids[0]) for ids in resumed]

    loader = torchdata.StatefulDataLoader(IDS, 2, num_workers=1, persistent_workers=True)
    assert len(list(itertools.islice(pipeline_of(loader, []), 4))) == 4
    assert rest(loader) == [8, 10, 12]
    next(iter(loader))
    assert rest(loader) == [2, 4, 6, 8, 10, 12]


def test_a_generator_that_merely_refers_to_the_model_is_read_ahead():
    def batches(model, optimizer):
        yield from DataLoader(IDS, 2)

    model, announced = nn.Sequential(nn.Linear(1, 1)), []
    loader = batches(model, torch.optim.SGD(model.parameters()))
    assert len([*iter(pipeline_of(loader, announced))]) == BATCHES
    assert announced == [4, 6, 8, 10, 12]
