"""A step through one of PyTorch's optimizers, against the same step through rb.Optimizer.

Both step the same tables, in a random order, so that the server's write-back, the layout of its
cache and the machine's changes of speed fall on both alike.
"""

import argparse
import statistics
import time

import numpy as np
import torch
from torch import nn

import rowbank
import rowbank.torch as rb
from harness.batches import Batches
from harness.shape import Shape

WARM_UP = 20
RULES = {"Adagrad": torch.optim.Adagrad, "Adam": torch.optim.Adam}
SHAPES = {
    "Reference step": Shape(),
    "26 tables of 4,096 ids": Shape(rows=Shape().rows // 26, tables=26, samples=4096),
    "26 ids": Shape(samples=26),
}


def measure(bank: rowbank.Bank, shape: Shape, rule: str, seconds: float) -> list[list[float]]:
    """Returns the times of the steps through PyTorch's optimizer, and those through Rowbank's."""
    layers = (nn.Embedding(shape.rows, shape.dim, device="meta") for _ in range(shape.tables))
    converted = rb.convert(nn.ModuleList(layers), bank)
    batches, batch = Batches(shape), np.empty((1, shape.tables, shape.line), np.int64)
    gradients = [torch.randn(shape.samples, shape.dim)] * shape.tables

    def step(model: nn.ModuleList, optimizer: torch.optim.Optimizer) -> float:
        batches.draw(batch)
        start = time.perf_counter()
        rows = [layer(torch.from_numpy(ids)) for layer, ids in zip(model, batch[0], strict=True)]
        torch.autograd.backward(rows, gradients)
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - start

    theirs = converted, RULES[rule](converted.parameters(), lr=0.01)
    for _ in range(WARM_UP):
        step(*theirs)
    opened = nn.ModuleList(rb.Embedding(bank.table(str(i))) for i in range(shape.tables))
    sides = theirs, (opened, rb.Optimizer(opened))
    step(*sides[1])

    times: list[list[float]] = [[], []]
    random, end = np.random.default_rng(0), time.monotonic() + seconds
    while time.monotonic() < end or not times[0]:
        for side in random.permutation(2):
            times[side].append(step(*sides[side]))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="for each line of the result")
    seconds = parser.parse_args().seconds
    print("| Median ms a step | `torch.optim` | `rb.Optimizer` | Ratio | Ratio of the means |")
    print("|---|---|---|---|---|")
    for name, shape in SHAPES.items():
        for rule in RULES:
            with rowbank.local(memory="6GiB") as bank:
                times = measure(bank, shape, rule, seconds)
            theirs, ours = (1000 * statistics.median(own) for own in times)
            cells = f"{theirs:.3g} | {ours:.3g} | {theirs / ours:.2f}"
            print(f"| {name}, {rule} | {cells} | {sum(times[0]) / sum(times[1]):.2f} |", flush=True)


if __name__ == "__main__":
    main()
