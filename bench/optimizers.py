"""A step through one of PyTorch's optimizers, against the same step through rb.Optimizer.

Each of the two has its own table on one server. They take the same batches in turn, so that the
server's write-back and the machine's changes of speed fall on both alike.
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
RULES = {
    "Adagrad": (torch.optim.Adagrad, rowbank.Adagrad),
    "Adam": (torch.optim.Adam, rowbank.Adam),
}
SHAPES = {
    "Reference step": Shape(),
    "26 tables of 4,096 ids": Shape(rows=Shape().rows // 26, tables=26, samples=4096),
    "26 ids": Shape(samples=26),
}


def measure(bank: rowbank.Bank, shape: Shape, rule: str, seconds: float) -> list[list[float]]:
    """Returns the times of the steps through PyTorch's optimizer, and those through Rowbank's."""
    theirs, ours = RULES[rule]

    def model(prefix: str, own_rule: rowbank.Optimizer | None) -> nn.ModuleList:
        layers = (nn.Embedding(shape.rows, shape.dim, device="meta") for _ in range(shape.tables))
        return rb.convert(nn.ModuleList(layers), bank, prefix=prefix, optimizer=own_rule)

    models = model("pytorch.", None), model("rowbank.", ours(lr=0.01))
    optimizers = theirs(models[0].parameters(), lr=0.01), rb.Optimizer(models[1])
    batches, batch = Batches(shape), np.empty((1, shape.tables, shape.line), np.int64)
    gradient = torch.randn(shape.samples, shape.dim)
    times: list[list[float]] = [[], []]
    end = time.monotonic() + seconds
    while time.monotonic() < end or len(times[0]) < 2 * WARM_UP:
        batches.draw(batch)
        for side in (0, 1) if len(times[0]) % 2 else (1, 0):
            start = time.perf_counter()
            rows = [
                layer(torch.from_numpy(ids))
                for layer, ids in zip(models[side], batch[0], strict=True)
            ]
            torch.autograd.backward(rows, [gradient] * shape.tables)
            optimizers[side].step()
            optimizers[side].zero_grad()
            times[side].append(time.perf_counter() - start)
    return [own[WARM_UP:] for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="for each line of the result")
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
