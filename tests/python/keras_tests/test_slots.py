"""An optimizer's variables for a converted table, against those for keras.layers.Embedding."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
from keras_tests.helpers import (
    EVERY_ID,
    assert_close,
    assert_twins,
    by_tape,
    compiled,
    eager_and_graph,
    stock_model,
)

OPTIMIZERS = {
    "adam": lambda: keras.optimizers.Adam(0.05),
    "adagrad": lambda: keras.optimizers.Adagrad(0.1),
    "accumulating": lambda: keras.optimizers.SGD(0.1, 0.9, gradient_accumulation_steps=4),
}


@pytest.fixture(params=OPTIMIZERS)
def pair(request, convert):
    stock = compiled(stock_model(), OPTIMIZERS[request.param]())
    return by_tape(convert(stock)), by_tape(stock)


def slots_of(model):
    return [variable for variable in model.optimizer.variables if variable.ndim]


def test_they_read_as_keras_s_do(pair):
    for ours, stock in zip(*map(slots_of, pair), strict=True):
        assert (ours.path.split("/")[-1], ours.shape) == (stock.path.split("/")[-1], stock.shape)
        for read in tf.identity, lambda one: -one[0] + abs(one.value), tf.function(tf.norm):
            assert_close(read(ours), read(stock))


@eager_and_graph
def test_a_backup_in_tensors_brings_the_state_back(pair, wrap):
    def run(model):
        variables = [*model.weights, *model.optimizer.variables]
        backup = wrap(lambda: [tf.identity(one) for one in variables])()
        by_tape(model)
        wrap(lambda: [one.assign(old) for one, old in zip(variables, backup, strict=True)])()
        return by_tape(model)

    assert_twins(*map(run, pair))


@pytest.mark.parametrize("zeros", [tf.zeros_like, lambda one: np.zeros(one.shape, np.float32)])
def test_zeros_reset_the_state(pair, zeros):
    for model in pair:
        for slot in slots_of(model):
            slot.assign(zeros(slot))
    assert_twins(*map(by_tape, pair))


@pytest.mark.parametrize("form", ["backend_tensor", "numpy_array"])
def test_a_state_tree_carries_the_state_to_another_model(pair, convert, new_name, form):
    ours, stock = pair
    other = convert(stock, prefix=new_name())
    by_tape(other, x=EVERY_ID[:4]).set_state_tree(ours.get_state_tree(form))
    assert_twins(by_tape(other), by_tape(stock))


def test_adam_s_correction_starts_again_with_the_count(convert, train, any_size):
    def run(model):
        train(compiled(model)).optimizer.iterations.assign(0)
        return train(model)

    assert_twins(run(convert(stock_model())), run(stock_model()))


def test_a_state_above_the_limit_cannot_be_computed_with(convert, limit):
    limit(0)
    model = by_tape(compiled(convert(stock_model())))
    slot = slots_of(model)[0]
    with pytest.raises(rowbank.DataLossError, match="computed with"):
        slot.assign(tf.zeros_like(slot))
    assert_twins(by_tape(model), by_tape(compiled(stock_model()), 2))
