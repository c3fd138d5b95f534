"""Predicts clicks from Criteo's logs, with a Rowbank table for each of the 26 categories.

A line of the file has a label, 13 counts and 26 hexadecimal categories; all but the label may be
empty. The last fifth of the lines is held out. Under torchrun the ranks split each batch.
"""

import array
import itertools
from pathlib import Path

import torch
from common import InProcessEmbedding, join_ranks, open_bank, parse_options, read_or_exit, train
from delimited import DataError, as_integer, as_number, records
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.parallel import DistributedDataParallel

import rowbank
import rowbank.torch as rb

COUNTS = 13
FEATURES = [f"C{number}" for number in range(1, 27)]
EMPTY = -1  # The id of an empty category.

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


def read_clicks(path: Path) -> tuple[Tensor, Tensor, Tensor]:
    counts, categories, labels = array.array("f"), array.array("q"), array.array("f")
    width = 1 + COUNTS + len(FEATURES)
    lines = records(path)
    header = list(itertools.islice(lines, 1))
    if header and "I1" not in map(str.upper, header[0][1]):
        lines = itertools.chain(header, lines)
    for line, fields in lines:
        if len(fields) < width or any(fields[width:]):
            raise DataError(
                f"line {line} has {len(fields)} fields, not {width}: a label, {COUNTS} counts and "
                f"{len(FEATURES)} categories, with a separator also between empty ones"
            )
        labels.append(as_number(fields[0], "the label", line))
        if labels[-1] not in (0, 1):
            raise DataError(f"line {line}: the label is {fields[0][:40]!r}, not 0 or 1")
        counts.extend(as_integer(text or "0", "a count", line) for text in fields[1 : 1 + COUNTS])
        categories.extend(
            as_integer(text, name, line, base=16) if text else EMPTY
            for name, text in zip(FEATURES, fields[1 + COUNTS : width], strict=True)
        )
    if len(labels) < 10:
        raise DataError(f"found {len(labels)} lines of a click log; 10 are needed")
    return (
        torch.frombuffer(counts, dtype=torch.float32).view(-1, COUNTS),
        torch.frombuffer(categories, dtype=torch.int64).view(-1, len(FEATURES)),
        torch.frombuffer(labels, dtype=torch.float32),
    )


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
