"""What a step consists of."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]

ZIPF_EXPONENT = 1.05

# Adagrad's settings, for every contender. From an accumulator of zero the first update would be the
# sign of a sum, which rounding can flip, and no two contenders could be compared.
LR = 0.01
ACCUMULATOR = 0.1
EPS = 1e-10


@dataclass(frozen=True)
class Shape:
    """The defaults are the reference step.

    A batch has a line for each table: its ids and then, with bags, the offset of each bag.
    """

    rows: int = 4_000_000  # In each table.
    dim: int = 64
    tables: int = 1
    samples: int = 4096 * 26  # For each table: its ids, or its bags.
    longest_bag: int = 0  # If not zero, bags of 1 to this many ids are summed.
    uniform: bool = False

    def bag_sizes(self) -> Ids:
        """Each batch has these in another order."""
        return np.resize(np.arange(1, self.longest_bag + 1), self.samples)

    @property
    def ids(self) -> int:
        """For each table."""
        return int(self.bag_sizes().sum()) if self.longest_bag else self.samples

    @property
    def line(self) -> int:
        return self.ids + (self.samples if self.longest_bag else 0)
