"""Rowbank's layers beside PyTorch's own, from the same rows."""

import copy
import io

import torch
from torch import nn

import rowbank
import rowbank.torch as rb

ROWS = 30
DIM = 4


def rows_of(layer):
    if hasattr(layer, "table"):
        return torch.from_numpy(layer.table.to_dense())
    return layer.weight.detach()


def column(table, ids):
    """The first value of each row."""
    return table.lookup(ids)[:, 0].tolist()


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)


def total(output):
    """A loss whose gradient is all ones. With a bare sum, PyTorch's sparse SGD can lose a step."""
    return (output * 1.0).sum()


def wavy(output):
    """A loss whose gradient differs in every element, and depends on the rows."""
    phase = torch.arange(output.numel(), device=output.device).view(output.shape)
    return torch.sin(output.float() + phase).sum()


class Model(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding
        self.head = nn.Linear(embedding.embedding_dim, 2)

    def forward(self, ids):
        return self.head(self.embedding(ids)).tanh()


class Plain(Model):
    """A model as people write it without Rowbank."""

    def __init__(self, **options):
        super().__init__(nn.Embedding(ROWS, DIM, **options))


def batch(number):
    """Has every id, so that lazy and dense optimizers agree, and some of them twice."""
    return torch.cat([torch.arange(ROWS).roll(number), torch.arange(number % 7)])


def fit(model, optimizer, steps, batches=batch):
    for number in steps:
        optimizer.zero_grad()
        wavy(model(batches(number))).backward()
        optimizer.step()


def numbers_of(model):
    """Copies all parameters. It reads a table's from the servers, and not through its weight."""
    return {
        name: torch.from_numpy(one.table.to_dense())
        if isinstance(one, rb.TableWeight)
        else one.detach().float().clone()
        for name, one in model.named_parameters()
    }


def assert_identical(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def through_file(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


class Side:
    """A model with its two optimizers: `sparse` for the embedding and `dense` for the rest."""

    def __init__(self, model, sparse, dense):
        self.model = model
        self.embedding = model.embedding
        self.sparse = sparse
        self.dense = dense

    def backward(self, ids):
        wavy(self.model(torch.as_tensor(ids))).backward()

    def step(self):
        self.dense.step()
        self.sparse.step()

    def zero_grad(self, **options):
        self.dense.zero_grad(**options)
        self.sparse.zero_grad(**options)

    def train(self, ids):
        self.backward(ids)
        self.step()
        self.zero_grad()


class Twins:
    """One model on Rowbank and on nn.Embedding. Iterating gives each Side."""

    def __init__(self, table, make_sparse):
        ours = Model(rb.Embedding(table))
        theirs = Model(reference_for(table))
        theirs.head = copy.deepcopy(ours.head)
        self.table = table
        self.initial = rows_of(ours.embedding)
        self.ours = Side(ours, rb.Optimizer(ours), torch.optim.Adam(ours.parameters(), 0.01))
        self.theirs = Side(
            theirs,
            make_sparse(theirs.embedding.parameters()),
            torch.optim.Adam(theirs.head.parameters(), 0.01),
        )

    def __iter__(self):
        return iter((self.ours, self.theirs))

    def assert_same(self, *, moved=True):
        rows = rows_of(self.ours.embedding)
        assert_close(rows, rows_of(self.theirs.embedding).float())
        assert_close(self.ours.model.head.weight, self.theirs.model.head.weight)
        assert torch.equal(rows, self.initial) != moved


def reference_for(table, kind=nn.Embedding, **options):
    options.setdefault("sparse", True)
    rows = torch.from_numpy(table.to_dense())
    return kind.from_pretrained(rows, freeze=False, padding_idx=table.padding_id, **options)


# By name: the table's optimizer, PyTorch's, and the settings of both.
OPTIMIZERS = {
    "sgd": (rowbank.SGD, torch.optim.SGD, {"lr": 0.05}),
    "adagrad": (rowbank.Adagrad, torch.optim.Adagrad, {"lr": 0.1}),
    "adagrad_decay": (
        rowbank.Adagrad,
        torch.optim.Adagrad,
        {"lr": 0.1, "lr_decay": 0.05, "initial_accumulator_value": 0.1, "eps": 1e-3},
    ),
    "adam": (rowbank.Adam, torch.optim.SparseAdam, {"lr": 0.01}),
    "adam_betas": (
        rowbank.Adam,
        torch.optim.SparseAdam,
        {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-3},
    ),
}
