"""PyTorch's own sparse layers, in the trainer's process."""

import torch
from torch import Tensor, nn

from harness.arrays import Arrays
from harness.shape import ACCUMULATOR, EPS, LR, Shape
from harness.trainers import Settings
from harness.trainers.layers import Inputs, LayerTrainer, fill, thread_counts


class PyTorch(LayerTrainer):
    def __init__(self, shape: Shape, arrays: Arrays, model_seconds: float) -> None:
        super().__init__(shape, arrays, model_seconds)
        size = (shape.rows, shape.dim)
        self._layers = nn.ModuleList(
            nn.EmbeddingBag(*size, mode="sum", sparse=True, _weight=weight)
            if shape.longest_bag
            else nn.Embedding(*size, sparse=True, _weight=weight)
            for weight in (fill(torch.empty(size), arrays) for _ in range(shape.tables))
        )
        self.optimizer = torch.optim.Adagrad(
            self._layers.parameters(), LR, initial_accumulator_value=ACCUMULATOR, eps=EPS
        )

    def settings(self) -> Settings:
        return thread_counts()

    def forward(self, inputs: Inputs) -> list[Tensor]:
        return [layer(*given) for layer, given in zip(self._layers, inputs, strict=True)]
