"""Trains a dense layer, prunes it to its largest 10% of weights, and fine-tunes those."""

import tempfile
from collections.abc import Callable

import torch
from torch import Tensor, nn

import rowbank
import rowbank.torch as rb

RATE = 0.1
STEPS = 60


def make_data() -> tuple[Tensor, Tensor]:
    """The targets depend on few inputs each. Those are alike, so one can stand in for another."""
    torch.manual_seed(0)
    inputs = torch.randn(256, 64) + torch.randn(256, 1)
    truth = torch.randn(32, 64) * (torch.rand(32, 64) < 0.08)
    return inputs, inputs @ truth.T


def train(
    predict: Callable[[Tensor], Tensor], optimizer: torch.optim.Optimizer, x: Tensor, y: Tensor
) -> list[float]:
    losses = []
    for _ in range(STEPS):
        loss = nn.functional.mse_loss(predict(x), y)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return losses


def make_table(bank: rowbank.Bank) -> rowbank.Table:
    return bank.create_table("layer", 64, rows=32, optimizer=rowbank.Adagrad(RATE), reset=True)


def prune_and_tune(table: rowbank.Table, x: Tensor, y: Tensor) -> tuple[list[float], list[float]]:
    """The losses before pruning, and after."""
    dense = rb.Embedding(table)
    before = train(lambda x: x @ dense.full().T, rb.Optimizer(dense), x, y)

    # The sparse variable takes the table's name, and its survivors keep their Adagrad state.
    sparse = rb.SparseLinear(table.prune(keep=0.1))
    return before, train(sparse, rb.Optimizer(sparse), x, y)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        before, after = prune_and_tune(make_table(bank), *make_data())
        print(f"loss: {before[-1]:.3f} dense, {after[0]:.3f} pruned, {after[-1]:.3f} fine-tuned")
        print(f"{bank.tables()['layer'].nnz} of {32 * 64} weights are left")


if __name__ == "__main__":
    main()
