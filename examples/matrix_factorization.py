"""Predicts ratings by matrix factorization, with the users and the items in Rowbank.

The file has a user, an item and a rating in each line, as MovieLens's ratings.csv, ratings.dat and
u.data do. With a header, its columns may come in any order. A random tenth is held out.
"""

from pathlib import Path

import ratings
import torch
from common import InProcessEmbedding, open_bank, parse_options, read_or_exit, train
from torch import Tensor, nn

import rowbank
import rowbank.torch as rb

FACTORS = 32
LEARNING_RATE = 0.1
ACCUMULATOR = 1.0
PENALTY = 0.1
BATCH_SIZE = 1024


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


def read_ratings(path: Path) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, ratings.read(path)))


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
