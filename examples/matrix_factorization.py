"""Predicts ratings by matrix factorization, with the users and the items in Rowbank.

The file has a user, an item and a rating in each line, as MovieLens's ratings.csv, ratings.dat and
u.data do. With a header, its columns may come in any order. A random tenth is held out.
"""

import array
import re
from pathlib import Path

import torch
from common import InProcessEmbedding, open_bank, parse_options, read_or_exit, train
from delimited import DataError, as_integer, as_number, records
from torch import Tensor, nn

import rowbank
import rowbank.torch as rb

FACTORS = 32
LEARNING_RATE = 0.1
ACCUMULATOR = 1.0
PENALTY = 0.1
BATCH_SIZE = 1024

COLUMN_NAMES = {
    "user": ("userid", "user", "uid", "customerid"),
    "item": ("movieid", "itemid", "productid", "bookid", "movie", "item", "iid"),
    "rating": ("rating", "ratings", "score", "stars"),
}


class Factorization(nn.Module):
    """A row is a bias and then the factors. The file's own ids are the tables' ids."""

    def __init__(self, users: nn.Module, items: nn.Module, mean: float) -> None:
        super().__init__()
        self.users = users
        self.items = items
        self.mean = mean

    def forward(self, user: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        """The predicted ratings, and the squared length of the rows behind them."""
        u, v = self.users(user), self.items(item)
        prediction = self.mean + u[:, 0] + v[:, 0] + (u[:, 1:] * v[:, 1:]).sum(1)
        return prediction, u.square().sum() + v.square().sum()

    def loss(self, user: Tensor, item: Tensor, rating: Tensor) -> Tensor:
        prediction, length = self.forward(user, item)
        return (prediction - rating).square().sum() + PENALTY * length

    def rmse(self, user: Tensor, item: Tensor, rating: Tensor) -> float:
        with torch.no_grad():
            batches = zip(torch.split(user, 65_536), torch.split(item, 65_536), strict=True)
            return rmse(torch.cat([self.forward(*batch)[0] for batch in batches]), rating)


def rmse(prediction: Tensor | float, rating: Tensor) -> float:
    return (rating - prediction).square().mean().sqrt().item()


def read_ratings(path: Path) -> tuple[Tensor, Tensor, Tensor]:
    users, items, ratings = array.array("q"), array.array("q"), array.array("f")
    columns, width = [0, 1, 2], None
    for line, fields in records(path):
        if width is None:
            width = len(fields)
            if not any(field[:1].isdigit() for field in fields[:3]):
                columns = [find_column(fields, what, line) for what in COLUMN_NAMES]
                continue
        if len(fields) <= max(columns) or any(fields[width:]):
            raise DataError(f"line {line} has {len(fields)} fields, not {max(width, 3)}")
        users.append(as_integer(fields[columns[0]], "the user", line))
        items.append(as_integer(fields[columns[1]], "the item", line))
        ratings.append(as_number(fields[columns[2]], "the rating", line))
    if len(ratings) < 10:
        raise DataError(f"found {len(ratings)} lines of user, item and rating; 10 are needed")
    return (
        torch.frombuffer(users, dtype=torch.int64),
        torch.frombuffer(items, dtype=torch.int64),
        torch.frombuffer(ratings, dtype=torch.float32),
    )


def find_column(header: list[str], what: str, line: int) -> int:
    names = [re.sub("[^a-z]", "", name.lower()) for name in header]
    for name in COLUMN_NAMES[what]:
        if name in names:
            return names.index(name)
    raise DataError(
        f"line {line} looks like a header, but has no {what} column: "
        f"name one {' or '.join(COLUMN_NAMES[what][:2])}"
    )


def main() -> None:
    options = parse_options(__doc__, epochs=10)
    user, item, rating = data = read_or_exit(read_ratings, options.file)
    order = torch.randperm(len(rating), generator=torch.Generator().manual_seed(0))
    held_out = [column[order[: len(order) // 10]] for column in data]
    training = [column[order[len(order) // 10 :]] for column in data]
    mean = training[2].mean().item()
    print(f"{len(rating)} ratings by {len(torch.unique(user))} users; held-out RMSE:")
    print(f"mean rating  {rmse(mean, held_out[2]):.4f}")

    with open_bank(options.server) as bank:
        adagrad = rowbank.Adagrad(lr=LEARNING_RATE, initial_accumulator_value=ACCUMULATOR)
        users, items = (
            bank.create_table(
                name, 1 + FACTORS, optimizer=adagrad, init=rowbank.Normal(std=0.05), reset=True
            )
            for name in ("example_users", "example_items")
        )
        if options.compare:
            twin = Factorization(
                InProcessEmbedding(users, user), InProcessEmbedding(items, item), mean
            )
            optimizer = torch.optim.Adagrad(
                twin.parameters(), LEARNING_RATE, initial_accumulator_value=ACCUMULATOR
            )
            train(twin.loss, [optimizer], training, options.epochs, BATCH_SIZE)
            print(f"in process   {twin.rmse(*held_out):.4f}")

        model = Factorization(rb.Embedding(users), rb.Embedding(items), mean)
        train(model.loss, [rb.Optimizer(model)], training, options.epochs, BATCH_SIZE)
        print(f"rowbank      {model.rmse(*held_out):.4f}")


if __name__ == "__main__":
    main()
