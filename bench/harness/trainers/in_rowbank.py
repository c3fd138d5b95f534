"""Rowbank, through rowbank.torch. The driver has made and filled the tables."""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor

import rowbank
import rowbank.torch as rb
from harness.arrays import Arrays
from harness.shape import Ids, Shape
from harness.trainers.layers import Inputs, LayerTrainer


class Rowbank(LayerTrainer):
    """With `pipelined` its batches come through rb.pipeline.

    With `prefetch` the servers only warm their caches for the next batch.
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
        pipelined: bool = False,
    ) -> None:
        super().__init__(shape, arrays, model_seconds)
        self._bank = bank = rowbank.connect(address, wire_dtype=wire_dtype)
        self._pipelined = pipelined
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

    def prepare(self, batches: Ids) -> Iterable[Inputs]:
        self._coming = iter(batches[1:, 0])
        loader = super().prepare(batches)
        if not self._pipelined:
            return loader
        return rb.pipeline(loader, self._layer, lambda inputs: {self._layer: self._given(inputs)})

    def settle(self) -> None:
        self._bank.flush()

    def model(self) -> None:
        if self._prefetched is not None and (ids := next(self._coming, None)) is not None:
            self._prefetched.prefetch(ids)
        super().model()

    def forward(self, inputs: Inputs) -> list[Tensor]:
        found = self._layer(self._given(inputs))
        return [found] if isinstance(found, Tensor) else list(found.values())

    def _given(self, inputs: Inputs) -> Any:
        if isinstance(self._layer, rb.Embedding):
            return inputs[0][0]
        return dict(zip(self._names, inputs, strict=True))
