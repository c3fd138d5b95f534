"""A layer whose 20 x 20 weight has a fixed pattern, in PyTorch. Its zeros stay zero."""

import tempfile

import numpy as np
import torch
from torch import Tensor, nn

import rowbank
import rowbank.torch as rb

# Each output sees the input at its own position, and two on either side.
MASK = abs(np.arange(20)[:, None] - np.arange(20)) <= 2


def make_weight(bank: rowbank.Bank) -> rowbank.SparseVariable:
    return bank.create_sparse(
        "band", MASK, init=rowbank.Normal(std=0.1), optimizer=rowbank.SGD(lr=1), reset=True
    )


def train(weight: rowbank.SparseVariable, inputs: Tensor, targets: Tensor) -> list[float]:
    layer = rb.SparseLinear(weight)
    optimizer = rb.Optimizer(layer)
    losses = []
    for _ in range(50):
        loss = nn.functional.mse_loss(layer(inputs), targets)
        optimizer.zero_grad()
        torch.autograd.backward(loss)  # A gradient for each entry of the pattern, and no other.
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    torch.manual_seed(0)
    inputs = torch.randn(128, 20)
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        weight = make_weight(bank)
        losses = train(weight, inputs, targets=torch.diff(inputs, append=inputs[:, -1:]))
        print(f"loss: {losses[0]:.3f} at first, {losses[-1]:.3f} at last")
        print("non-zeros outside the pattern:", np.count_nonzero(weight.to_dense()[~MASK]))


if __name__ == "__main__":
    main()
