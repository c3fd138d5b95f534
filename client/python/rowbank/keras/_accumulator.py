"""The tables' part of `gradient_accumulation_steps`."""

import warnings
from collections.abc import Mapping

import numpy as np

from rowbank._arrays import Floats, Ids
from rowbank._bank import Table
from rowbank._slices import IndexedSlices
from rowbank.keras._entries import width_of


class Accumulator:
    """The gradients of one optimizer since its last update. One thread may use it at a time.

    They are kept by the optimizer's count of batches, so a batch that is run again, after an error
    or after loading older weights, replaces its first run.
    """

    def __init__(self) -> None:
        self._batches: dict[int, dict[Table, IndexedSlices]] = {}

    def add(self, batch: int, steps: int, gradients: Mapping[Table, tuple[Ids, Floats]]) -> None:
        earlier = range(batch - batch % steps, batch)
        lost = sum(number not in self._batches for number in earlier)
        if lost:
            warnings.warn(
                "this optimizer was saved between two updates, and the tables' gradients of "
                f"{lost} batches were not saved with it, so the tables' next update lacks them",
                stacklevel=2,
            )
        self._batches = {number: self._batches.get(number, {}) for number in earlier}
        self._batches[batch] = {
            table: IndexedSlices(values.copy(), ids.copy())
            for table, (ids, values) in gradients.items()
        }

    def mean(self, table: Table, steps: int) -> tuple[Ids, Floats]:
        """The table's gradient over all the batches, with each id once."""
        parts = [batch[table] for batch in self._batches.values() if table in batch]
        if not parts:
            return np.empty(0, np.int64), np.empty((0, width_of(table)), np.float32)
        total = IndexedSlices(
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.indices for part in parts]),
        ).coalesce()
        return total.indices, total.values / np.float32(steps)
