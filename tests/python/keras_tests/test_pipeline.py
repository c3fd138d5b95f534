"""rowbank.pipeline over tf.data."""

import pytest
import tensorflow as tf

import rowbank


@pytest.mark.parametrize(("wrap", "read_early"), [(lambda data: data, [2, 3, 4]), (iter, [])])
def test_a_dataset_is_read_ahead_but_not_an_iterator_that_a_checkpoint_may_hold(wrap, read_early):
    announced = []
    loader = wrap(tf.data.Dataset.range(5))
    batches = rowbank.pipeline(loader, lambda batch: announced.append(int(batch)) or {})
    assert [int(batch) for batch in batches] == list(range(5))
    assert announced == read_early
