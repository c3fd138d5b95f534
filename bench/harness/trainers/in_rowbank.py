"""Rowbank, through rowbank.torch. The driver has made and filled the tables."""

import time
from collections.abc import Iterator

from torch import Tensor

import rowbank
import rowbank.torch as rb
from harness.arrays import Arrays
from harness.shape import Ids, Shape
from harness.trainers.layers import Inputs, LayerTrainer


class Rowbank(LayerTrainer):
    """With `model_seconds` it sleeps between the passes, as if a model ran on an accelerator.

    With `prefetch` the servers meanwhile warm their caches for the next batch.
    """

    def __init__(
        self,
        shape: Shape,
        arrays: Arrays,
        address: str,
        tables: list[str],
        wire_dtype: str = "float32",
        model_seconds: float = 0,
        prefetch: bool = False,
    ) -> None:
        super().__init__(shape, arrays)
        bank = rowbank.connect(address, wire_dtype=wire_dtype)
        self._model_seconds = model_seconds
        self._prefetched = bank.table(tables[0]) if prefetch else None
        self._coming: Iterator[Ids] = iter(())
        self._names = tables
        self._layer: rb.EmbeddingCollection | rb.Embedding
        if shape.longest_bag:
            self._layer = rb.EmbeddingCollection([bank.table(name) for name in tables], mode="sum")
        else:
            (name,) = tables
            self._layer = rb.Embedding(bank.table(name))
        self.optimizer = rb.Optimizer(self._layer)

    def prepare(self, batches: Ids) -> list[Inputs]:
        self._coming = iter(batches[1:, 0])
        return super().prepare(batches)

    def model(self) -> None:
        if self._prefetched is not None and (ids := next(self._coming, None)) is not None:
            self._prefetched.prefetch(ids)
        if self._model_seconds:
            time.sleep(self._model_seconds)

    def forward(self, inputs: Inputs) -> list[Tensor]:
        if isinstance(self._layer, rb.Embedding):
            return [self._layer(*inputs[0])]
        return list(self._layer(dict(zip(self._names, inputs, strict=True))).values())
