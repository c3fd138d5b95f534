"""Predicts clicks from Criteo's logs, with a Rowbank table for each of the 26 categories.

A line of the file has a label, 13 counts and 26 hexadecimal categories; all but the label may be
empty. The last fifth of the lines is held out. Under torchrun the ranks split each batch.
"""

from pathlib import Path

import clicks
import torch
from clicks import COUNTS, FEATURES
from common import InProcessEmbedding, join_ranks, open_bank, parse_options, read_or_exit, train
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.parallel import DistributedDataParallel

import rowbank
import rowbank.torch as rb

DIM = 16
LEARNING_RATE = 0.05
ACCUMULATOR = 1e-3
DENSE_LEARNING_RATE = 2e-3
BATCH_SIZE = 128


class ClickModel(nn.Module):
    """A perceptron over the counts and the categories' rows. A category's value is its id."""

    def __init__(self, embeddings: nn.Module) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embeddings = embeddings
        self.top = nn.Sequential(
            nn.Linear(COUNTS + len(FEATURES) * DIM, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, counts: Tensor, categories: Tensor) -> Tensor:
        rows = self.embeddings(dict(zip(FEATURES, categories.T, strict=True)))  # One round trip.
        logits: Tensor = self.top(torch.cat([counts.clamp(min=0).log1p(), *rows.values()], 1))
        return logits.squeeze(1)

    def loss(self, counts: Tensor, categories: Tensor, label: Tensor) -> Tensor:
        return log_loss(self.forward(counts, categories), label)

    def score(self, counts: Tensor, categories: Tensor, label: Tensor) -> str:
        with torch.no_grad():
            batches = zip(torch.split(counts, 16_384), torch.split(categories, 16_384), strict=True)
            return score(torch.cat([self.forward(*batch) for batch in batches]), label)


class InProcessCollection(nn.ModuleDict):
    def forward(self, features: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: self[name](ids) for name, ids in features.items()}


def auc(logits: Tensor, label: Tensor) -> float:
    clicked, others = logits[label == 1], logits[label == 0].sort().values
    below = torch.searchsorted(others, clicked) + torch.searchsorted(others, clicked, right=True)
    return below.double().mean().item() / (2 * len(others))


def score(logits: Tensor, label: Tensor) -> str:
    return f"log loss {log_loss(logits, label):.4f}, AUC {auc(logits, label):.4f}"


def read_clicks(path: Path) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, clicks.read(path)))


def fit(
    model: ClickModel,
    sparse: torch.optim.Optimizer,
    training: list[Tensor],
    epochs: int,
    rank: int = 0,
    ranks: int = 1,
) -> None:
    network = DistributedDataParallel(model) if ranks > 1 else model

    def loss(counts: Tensor, categories: Tensor, label: Tensor) -> Tensor:
        return log_loss(network(counts, categories), label)

    dense = torch.optim.Adam(model.top.parameters(), DENSE_LEARNING_RATE)
    train(loss, [dense, sparse], training, epochs, BATCH_SIZE, rank, ranks)


def distance(twin: InProcessEmbedding, table: rowbank.Table) -> float:
    rows = torch.from_numpy(table.lookup(twin.vocabulary))
    return (rows - twin.rows.weight).abs().max().item()


def main() -> None:
    options = parse_options(__doc__, epochs=2)
    _, categories, label = data = read_or_exit(read_clicks, options.file)
    split = len(label) * 4 // 5
    training, held_out = [column[:split] for column in data], [column[split:] for column in data]

    with join_ranks() as (rank, ranks), open_bank(options.server) as bank:
        adagrad = rowbank.Adagrad(lr=LEARNING_RATE, initial_accumulator_value=ACCUMULATOR)
        tables = {
            name: bank.create_table(f"example_{name}", DIM, optimizer=adagrad, reset=True)
            for name in FEATURES
        }
        if rank == 0:
            print(f"{len(label)} impressions, {int(label.sum())} clicked; held-out scores:")
            click_rate = training[2].mean().logit(eps=1e-6).repeat(len(label) - split)
            print(f"click rate  {score(click_rate, held_out[2])}")
        twins = {}
        if rank == 0 and options.compare:
            for name, ids in zip(FEATURES, categories.T, strict=True):
                twins[name] = InProcessEmbedding(tables[name], ids)
            twin = ClickModel(InProcessCollection(twins))
            optimizer = torch.optim.Adagrad(
                twin.embeddings.parameters(), LEARNING_RATE, initial_accumulator_value=ACCUMULATOR
            )
            fit(twin, optimizer, training, options.epochs)
            print(f"in process  {twin.score(*held_out)}")

        model = ClickModel(rb.EmbeddingCollection(tables))
        fit(model, rb.Optimizer(model), training, options.epochs, rank, ranks)
        if rank == 0:
            print(f"rowbank     {model.score(*held_out)}")
        if twins:
            largest = max(distance(twins[name], tables[name]) for name in FEATURES)
            print(f"their rows differ by at most {largest:.1e}")


if __name__ == "__main__":
    main()
