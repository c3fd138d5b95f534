"""A model that has been dropped takes its temporary tables along, also after it was traced."""

import gc

import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf

import rowbank
import rowbank.keras
from keras_tests.helpers import DIM, EVERY_ID, ROWS, START, by_fit, compiled, simple_model


def assert_goes(name, other):
    """The next temporary table that the Bank makes drops those that nothing refers to."""
    bank = other.bank
    assert bank.table(name).describe().temporary
    gc.collect()
    keras.models.clone_model(simple_model(rowbank.keras.Embedding(other)))(EVERY_ID)
    with pytest.raises(rowbank.NotFoundError):
        bank.table(name)


def test_the_table_of_a_fitted_clone_goes_with_it(make_model, make_table, tmp_path):
    optimizer = keras.optimizers.Adam(global_clipnorm=1.0, gradient_accumulation_steps=2)
    clone = by_fit(compiled(keras.models.clone_model(make_model()), optimizer))
    clone.predict(EVERY_ID, verbose=0)
    tf.train.Checkpoint(model=clone).write(tmp_path / "checkpoint")
    name = clone.layers[0].table.name
    del clone, optimizer
    assert_goes(name, make_table())


def test_so_does_a_sparse_variable(bank, new_name, make_table):
    variable = bank.create_sparse(new_name(), scipy.sparse.eye(3, dtype=np.float32))
    model = keras.Sequential([keras.Input((3,)), rowbank.keras.SparseLinear(variable)])
    clone = compiled(keras.models.clone_model(model))
    by_fit(clone, x=EVERY_ID.astype(np.float32))
    name = clone.layers[0].table.name
    del clone
    assert_goes(name, make_table())


def test_an_iterator_works_without_the_layer_that_it_was_mapped_with(make_table):
    table = make_table(DIM)
    table.assign(np.arange(ROWS), START)
    layer = rowbank.keras.Embedding(table)
    batches = iter(tf.data.Dataset.range(ROWS).batch(2).map(layer.prefetch).map(layer))
    del layer
    gc.collect()
    np.testing.assert_array_equal(np.concatenate(list(batches)), START)
