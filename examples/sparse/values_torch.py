"""The gradient of a sparse matrix's values, and a network that produces them, in PyTorch."""

import torch
from torch import Tensor, nn

import rowbank.torch as rb

DIAGONAL = [[0, 1, 2], [0, 1, 2]]  # The rows, then the columns.


def gradient_of_values() -> Tensor:
    values = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    total = rb.spmm(DIAGONAL, values, (3, 3), torch.eye(3)).sum()
    return torch.autograd.grad(total, values)[0]


def make_network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 3))


def train(network: nn.Module, inputs: Tensor, vector: Tensor, targets: Tensor) -> list[float]:
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05)
    losses = []
    for _ in range(100):
        # Each input gives three values, and so a matrix of its own.
        outputs = rb.spmm(DIAGONAL, network(inputs), (3, 3), vector)
        loss = nn.functional.mse_loss(outputs, targets)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    print("gradient of the values:", gradient_of_values().tolist())
    network, inputs = make_network(), torch.randn(32, 4)
    losses = train(network, inputs, torch.tensor([1.0, -2.0, 3.0]), targets=inputs[:, :3])
    print(f"loss: {losses[0]:.3f} at first, {losses[-1]:.3f} at last")


if __name__ == "__main__":
    main()
