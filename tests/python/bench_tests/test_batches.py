import numpy as np
import pytest

from harness.batches import Batches, zipf_ranks
from harness.shape import Shape


def zipf(ranks):
    weights = np.arange(1, ranks + 1) ** -1.05
    return weights / weights.sum()


def draw(batches, shape, steps):
    out = np.empty((steps, shape.tables, shape.line), np.int64)
    batches.draw(out)
    return out


@pytest.mark.parametrize("ranks", [1, 2, 50])
def test_ranks_follow_zipfs_law(ranks):
    draws = 4_000_000
    counts = np.bincount(zipf_ranks(np.random.default_rng(0), ranks, draws))
    expected = draws * zipf(ranks)
    assert (np.abs(counts - expected) < 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize("uniform", [False, True])
def test_the_reference_step_has_as_many_distinct_ids_as_its_law_gives(uniform):
    shape = Shape(uniform=uniform)
    chances = np.full(shape.rows, 1 / shape.rows) if uniform else zipf(shape.rows)
    expected = (1 - (1 - chances) ** shape.ids).sum()
    for batch in draw(Batches(shape), shape, 3):
        assert len(np.unique(batch)) == pytest.approx(expected, rel=0.02)
        assert batch.min() >= 0
        assert batch.max() < shape.rows


def test_every_batch_is_fresh_and_every_run_the_same():
    shape = Shape(rows=1000, samples=30_000)
    runs = [
        np.concatenate([draw(batches, shape, 5), draw(batches, shape, 5)])
        for batches in (Batches(shape), Batches(shape))
    ]
    assert np.array_equal(*runs)
    assert len(np.unique(runs[0], axis=0)) == 10


def test_bags_have_every_size_in_a_new_order():
    shape = Shape(rows=100, tables=2, samples=80, longest_bag=40)
    offsets = draw(Batches(shape), shape, 2).reshape(4, -1)[:, shape.ids :]
    sizes = np.diff(offsets, append=shape.ids)
    assert (np.sort(sizes) == np.repeat(np.arange(1, 41), 2)).all()
    assert len(np.unique(sizes, axis=0)) == 4
