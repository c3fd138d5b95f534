"""What a scenario works with. Each rank also trains PyTorch's own layers on the whole batch."""

import contextlib
import copy
import itertools

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import DIM, OPTIMIZERS, ROWS, Model, assert_close, reference_for, wavy

SCENARIOS = {}


def scenario(function):
    """Marks what all ranks run together. Its name is that of a test."""
    SCENARIOS[function.__name__] = function
    return function


class Job:
    def __init__(self, bank, folder, clicks):
        self.bank, self.folder, self.clicks = bank, folder, clicks
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._numbers = itertools.count()

    def name(self):
        return f"table_{next(self._numbers)}"

    def table(self, dim=1, **options):
        """By default of zeros, from which a push subtracts its gradient."""
        options = {"optimizer": rowbank.SGD(lr=1), "init": rowbank.Zeros(), **options}
        return self.bank.create_table(self.name(), dim, **options)

    def random_table(self, optimizer="adam", **options):
        """A table, and what makes PyTorch's optimizer with the same settings."""
        ours, theirs, settings = OPTIMIZERS[optimizer]
        init = rowbank.Normal(std=1)
        table = self.table(DIM, rows=ROWS, init=init, seed=7, optimizer=ours(**settings), **options)
        return table, lambda parameters: theirs(parameters, **settings)

    def unit_layer(self, **options):
        layer = rb.Embedding(self.table(**options))
        return layer, rb.Optimizer(layer)

    def gather(self, value):
        values = [None] * self.size
        distributed.all_gather_object(values, value)
        return values

    def assert_all_agree(self, value):
        assert self.gather(value) == [value] * self.size

    @contextlib.contextmanager
    def pushes(self, instead=None):
        """Lists this rank's pushes. `instead(push)` may stand in for each."""
        real, made = rowbank.Bank.push, []

        def spy(bank, gradients, **options):
            made.append((gradients, options))
            return (instead or (lambda push: push()))(lambda: real(bank, gradients, **options))

        rowbank.Bank.push = spy
        try:
            yield made
        finally:
            rowbank.Bank.push = real


class Twins:
    """A model on Rowbank that takes this rank's batches, and one on nn.Embedding that takes all."""

    def __init__(self, job, optimizer="adam", group=None, ddp=None, **options):
        self.table, make_sparse = job.random_table(optimizer, **options)
        self.rank, self.size = distributed.get_rank(group), distributed.get_world_size(group)
        torch.manual_seed(0)
        self.model = Model(rb.Embedding(self.table))
        self.theirs = Model(reference_for(self.table))
        self.theirs.head = copy.deepcopy(self.model.head)
        self.ours = DistributedDataParallel(self.model, process_group=group, **(ddp or {}))
        self.our_optimizers = torch.optim.SGD(self.ours.parameters(), 0.05), rb.Optimizer(self.ours)
        self.their_optimizers = (
            torch.optim.SGD(self.theirs.head.parameters(), 0.05),
            make_sparse(self.theirs.embedding.parameters()),
        )

    def backward(self, batches, our_loss=wavy, their_loss=wavy):
        our_loss(self.ours(batches[self.rank])).backward()
        for ids in batches:
            (their_loss(self.theirs(ids)) / self.size).backward()

    def step(self):
        for optimizer in (*self.our_optimizers, *self.their_optimizers):
            optimizer.step()
        self.zero_grad()

    def zero_grad(self):
        self.ours.zero_grad()
        self.theirs.zero_grad()

    def train(self, steps):
        for _ in range(steps):
            self.backward(torch.randint(ROWS, (self.size, 6)))
            self.step()

    def assert_same(self, steps):
        assert_same_rows(self.table, self.theirs.embedding.weight, steps)
        assert_close(self.model.head.weight, self.theirs.head.weight)


def assert_same_rows(table, weight: nn.Parameter, steps):
    assert_close(torch.from_numpy(table.to_dense()), weight.detach())
    assert table.describe().step == steps
