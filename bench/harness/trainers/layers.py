"""The training loop that Rowbank and the tables in the trainer's process have in common."""

import functools
import os
import time
from abc import abstractmethod
from collections.abc import Iterable

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from harness.arrays import Arrays
from harness.shape import Ids, Shape
from harness.trainers import Settings, Trainer

# For each table, the arguments of its layer.
Inputs = list[tuple[Tensor, ...]]


def thread_counts() -> Settings:
    cores = len(os.sched_getaffinity(0))
    counts = sorted({1, cores, *(n for n in (4, 16) if n < cores)})
    return {f"threads={n}": functools.partial(torch.set_num_threads, n) for n in counts}


def fill(weight: Tensor, arrays: Arrays) -> Tensor:
    for ids, block in arrays.initial_blocks(len(weight)):
        weight[ids[0] : ids[-1] + 1] = torch.from_numpy(block)
    return weight


class LayerTrainer(Trainer):
    optimizer: torch.optim.Optimizer | None = None

    def __init__(self, shape: Shape, arrays: Arrays, model_seconds: float = 0) -> None:
        self.shape = shape
        self.model_seconds = model_seconds
        self._gradients = [torch.tensor(gradient) for gradient in arrays.gradient]

    @abstractmethod
    def forward(self, inputs: Inputs) -> list[Tensor]: ...

    def model(self) -> None:
        """What lies between the passes. It takes no CPU, since its gradient is made once."""
        if self.model_seconds:
            time.sleep(self.model_seconds)

    def prepare(self, batches: Ids) -> Iterable[Inputs]:
        cuts = [self.shape.ids] if self.shape.longest_bag else []
        return [[line.tensor_split(cuts) for line in batch] for batch in torch.from_numpy(batches)]

    def step(self, batch: Inputs) -> float:
        results = self.forward(batch)
        looked_up = time.perf_counter()
        self.model()
        torch.autograd.backward(results, self._gradients)
        if self.optimizer is not None:
            self.optimizer.step()
            self.optimizer.zero_grad()
        return looked_up

    def read(self, ids: Ids) -> ArrayLike:
        bags = (torch.arange(len(ids)),) if self.shape.longest_bag else ()
        with torch.no_grad():
            results = self.forward([(torch.from_numpy(ids), *bags)] * self.shape.tables)
        return torch.stack(results).numpy()
