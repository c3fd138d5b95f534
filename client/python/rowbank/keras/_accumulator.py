"""A table's part of `gradient_accumulation_steps`."""

import warnings

import numpy as np

from rowbank._arrays import Floats, Ids
from rowbank._slices import IndexedSlices


class Accumulator:
    """One table's gradients since its optimizer's last update. One thread may use it at a time.

    They are kept by the optimizer's count of batches, so a batch that is run again after an error
    replaces its first run.
    """

    def __init__(self, steps: int, width: int) -> None:
        self._steps = steps
        self._width = width
        self._batches: dict[int, IndexedSlices | None] = {}
        self._loaded: IndexedSlices | None = None

    def add(self, batch: int, gradient: tuple[Ids, Floats] | None) -> None:
        earlier = self._before(batch)
        if self._loaded is not None:
            self._batches = dict.fromkeys(earlier[1:])
            self._batches |= dict.fromkeys(earlier[:1], self._loaded)
            self._loaded = None
        if lost := sum(number not in self._batches for number in earlier):
            warnings.warn(
                "Rowbank 0.1.0 saved this optimizer between two updates, without the tables' "
                f"gradients of {lost} batches, so the tables' next update lacks them",
                stacklevel=2,
            )
        self._batches = {number: self._batches.get(number) for number in earlier}
        self._batches[batch] = gradient and IndexedSlices(gradient[1].copy(), gradient[0].copy())

    def total(self, batch: int) -> tuple[Ids, Floats]:
        """The sum of the update's batches before this one, with each id once."""
        if self._loaded is not None:
            return self._loaded.indices, self._loaded.values
        return self._sum([self._batches.get(number) for number in self._before(batch)])

    def mean(self) -> tuple[Ids, Floats]:
        """The gradient of the update that the last batch has completed."""
        ids, values = self._sum(list(self._batches.values()))
        return ids, values / np.float32(self._steps)

    def load(self, ids: Ids, values: Floats) -> None:
        """Takes what `total` returned."""
        self._loaded = IndexedSlices(values, ids)

    def _before(self, batch: int) -> range:
        return range(batch - batch % self._steps, batch)

    def _sum(self, batches: list[IndexedSlices | None]) -> tuple[Ids, Floats]:
        """Adds batch by batch, so that a sum which is saved midway goes on to the same bits."""
        ids, values = np.empty(0, np.int64), np.empty((0, self._width), np.float32)
        parts = [batch.coalesce() for batch in batches if batch is not None]
        if parts:
            ids = np.unique(np.concatenate([part.indices for part in parts]))
            values = np.zeros((len(ids), self._width), np.float32)
        for part in parts:
            values[ids.searchsorted(part.indices)] += part.values
        return ids, values
