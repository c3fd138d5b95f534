"""The arrays that the driver and the contenders of a heat share."""

import math
import mmap
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.shape import Floats, Ids, Shape

_INITIAL_ROWS = 65_521  # A prime, so that the rows repeat in step with nothing else.


class Arrays:
    """Each lies in an anonymous file, whose descriptor the contenders inherit."""

    def __init__(self, layout: dict[str, dict[str, Any]]) -> None:
        self.layout = layout
        # (any, dim): every table starts as these rows, over and over.
        self.initial: Floats = self._map("initial")
        # (tables, samples, dim): of each step's result.
        self.gradient: Floats = self._map("gradient")
        # (steps, tables, line): those of the present round.
        self.batches: Ids = self._map("batches")
        # The ids whose rows are checked, and (tables, ids, dim) for a contender to put them in.
        self.sample_ids: Ids = self._map("sample_ids")
        self.sample_rows: Floats = self._map("sample_rows")

    @classmethod
    def create(cls, shape: Shape, steps: int, sample: Ids) -> "Arrays":
        layout = {}
        for name, dtype, dimensions in [
            ("initial", "float32", (min(shape.rows, _INITIAL_ROWS), shape.dim)),
            ("gradient", "float32", (shape.tables, shape.samples, shape.dim)),
            ("batches", "int64", (steps, shape.tables, shape.line)),
            ("sample_ids", "int64", sample.shape),
            ("sample_rows", "float32", (shape.tables, len(sample), shape.dim)),
        ]:
            descriptor = os.memfd_create(name)
            os.ftruncate(descriptor, math.prod(dimensions) * np.dtype(dtype).itemsize)
            layout[name] = {"descriptor": descriptor, "dtype": dtype, "shape": dimensions}
        arrays = cls(layout)
        random = np.random.default_rng(4)
        arrays.initial[:] = random.normal(scale=0.01, size=arrays.initial.shape)
        random.standard_normal(dtype=np.float32, out=arrays.gradient)
        arrays.sample_ids[:] = sample
        return arrays

    @property
    def descriptors(self) -> list[int]:
        return [array["descriptor"] for array in self.layout.values()]

    def close(self) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)

    def initial_blocks(self, rows: int) -> Iterator[tuple[Ids, Floats]]:
        """The ids and first values of a whole table, piece by piece."""
        for first in range(0, rows, len(self.initial)):
            block = self.initial[: rows - first]
            yield np.arange(first, first + len(block)), block

    def _map(self, name: str) -> NDArray[Any]:
        array = self.layout[name]
        # Populated, so that no timed step takes a page fault for its ids.
        memory = mmap.mmap(array["descriptor"], 0, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        return np.frombuffer(memory, array["dtype"]).reshape(array["shape"])
