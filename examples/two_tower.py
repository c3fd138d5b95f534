"""Trains a two-tower retrieval model, while a second process evaluates each epoch's checkpoint.

The file has a user, an item and a rating in each line, as MovieLens's ratings.csv, ratings.dat and
u.data do. Any rating counts as interest in the item. A random tenth is held out.
"""

import subprocess
import sys
from pathlib import Path

import torch
import two_tower_recall
from common import open_bank, parse_options, read_or_exit
from torch import Tensor, nn
from torch.nn import functional
from two_tower_recall import ITEMS, RUN, USERS

import rowbank
import rowbank.torch as rb

DIM = 32
BATCH_SIZE = 1024


class TwoTowers(nn.Module):
    """Each tower is a table, and the score of a pair is the dot product of its rows."""

    def __init__(self, users: rowbank.Table, items: rowbank.Table) -> None:
        super().__init__()
        self.users = rb.Embedding(users)
        self.items = rb.Embedding(items)

    def forward(self, user: Tensor, item: Tensor, log_frequency: Tensor) -> Tensor:
        """The loss of a softmax whose negatives are the batch's other items.

        Popular items are negatives more often, which `log_frequency` corrects for.
        """
        scores = self.users(user) @ self.items(item).T - log_frequency
        return functional.cross_entropy(scores, torch.arange(len(user)), reduction="sum")


def main() -> None:
    options = parse_options(__doc__, epochs=5, can_compare=False)
    pairs, _ = read_or_exit(two_tower_recall.split, options.file)
    user, item = torch.from_numpy(pairs).T
    _, place, counts = torch.unique(item, return_inverse=True, return_counts=True)
    log_frequency = counts.log()[place]
    torch.manual_seed(0)

    with open_bank(options.server) as bank:
        bank.drop_tables(f"{RUN}/*", snapshots=True)
        adagrad = rowbank.Adagrad(lr=0.1, initial_accumulator_value=0.1)
        users, items = (
            bank.create_table(name, DIM, optimizer=adagrad, init=rowbank.Normal(std=0.05))
            for name in (USERS, ITEMS)
        )
        model = TwoTowers(users, items)
        optimizer = rb.Optimizer(model)
        program = Path(__file__).with_name("two_tower_recall.py")
        command = [sys.executable, str(program), str(options.file), f"--server={bank.address}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as evaluator:
            for epoch in range(1, options.epochs + 1):
                for batch in torch.split(torch.randperm(len(user)), BATCH_SIZE):
                    model(user[batch], item[batch], log_frequency[batch]).backward()
                    optimizer.step()
                    optimizer.zero_grad()
                checkpoint = bank.snapshot(f"{RUN}/epoch-{epoch}", tables=[USERS, ITEMS])
                print(checkpoint.name, file=evaluator.stdin, flush=True)
    if evaluator.returncode != 0:
        sys.exit("the evaluation failed")


if __name__ == "__main__":
    main()
