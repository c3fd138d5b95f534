"""The ids of every step, the same in every run."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from harness.shape import ZIPF_EXPONENT, Ids, Shape

_IDS_AT_ONCE = 1 << 16


def zipf_ranks(random: np.random.Generator, ranks: int, count: int) -> Ids:
    """Draws from [0, ranks), by the rejection-inversion of Hörmann and Derflinger.

    Rank k - 1 owns a stretch of length k^-s, which ends at the integral of x^-s up to k + 1/2.
    """
    s = ZIPF_EXPONENT
    low, high = 1.5 ** (1 - s) / (1 - s) - 1, (ranks + 0.5) ** (1 - s) / (1 - s)
    u = random.uniform(low, high, count)
    x = (u * (1 - s)) ** (1 / (1 - s))
    k = np.rint(x).clip(1, ranks)
    # The gaps between the stretches lie at their low ends.
    (doubtful,) = np.nonzero(k - x > 0.45)
    near = k[doubtful]
    missed = doubtful[u[doubtful] < (near + 0.5) ** (1 - s) / (1 - s) - near**-s]
    drawn: Ids = k.astype(np.int64) - 1
    if len(missed):
        drawn[missed] = zipf_ranks(random, ranks, len(missed))
    return drawn


class Batches:
    """An endless series of fresh batches."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._ids = shape.ids
        self._seeds = np.random.SeedSequence(1)
        self._by_rank = np.random.default_rng(2).permutation(shape.rows).astype(np.int32)

    def sample(self) -> Ids:
        """Some rows to check, in order: from much used ones to ones that no step names.

        Their number follows the step's size, so that replaying them costs less than the step.
        """
        rows = self._shape.rows
        count = min(rows, max(self._ids // 2, 1024), 65_536)
        hottest = min(rows - 1, max(8, (1 << 20) // self._ids))
        hot = np.geomspace(hottest, rows - 1, 20).astype(np.int64)
        others = np.random.default_rng(3).integers(hottest, rows, count)
        return np.unique(self._by_rank[np.concatenate([hot, others])]).astype(np.int64)

    def draw(self, out: Ids) -> None:
        """Fills an array of (steps, tables, line) with the next batches."""
        lines = out.reshape(-1, out.shape[-1])
        pieces = np.array_split(lines, -(-len(lines) // max(1, _IDS_AT_ONCE // self._ids)))
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(self._fill, pieces, self._seeds.spawn(len(pieces))))

    def _fill(self, lines: Ids, seed: np.random.SeedSequence) -> None:
        shape, random = self._shape, np.random.default_rng(seed)
        ids = lines[:, : self._ids]
        if shape.uniform:
            ids[:] = random.integers(shape.rows, size=ids.shape)
        else:
            ids[:] = self._by_rank[zipf_ranks(random, shape.rows, ids.size)].reshape(ids.shape)
        if shape.longest_bag:
            for line in lines:
                sizes = random.permutation(shape.bag_sizes())
                line[self._ids :] = np.cumsum(sizes) - sizes
