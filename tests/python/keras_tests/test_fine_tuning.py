"""The rate and the weight decay that a model is compiled with, against keras.layers.Embedding."""

import keras
import numpy as np
import pytest
from keras.optimizers import SGD, AdamW

import rowbank
from keras_tests.helpers import (
    IDS,
    START,
    assert_close,
    assert_twins,
    column,
    compiled,
    fit_ids,
    rows_of,
    step,
    stock_model,
    unit_model,
)
from rowbank.keras import Embedding

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_a_new_compile_sets_the_tables_rate(make_model, train):
    def moves(model):
        found = []
        for rate in 0.1, 1e-5, 0.2:
            before = rows_of(model)
            found.append((rows_of(train(compiled(model, SGD(rate)), x=IDS)) - before) / rate)
        return found

    # At the smallest rate, a move is a few hundred units in the last place.
    assert_close(moves(make_model(rowbank.SGD(0.1))), moves(stock_model()), 0.02)


def test_a_table_with_another_rate_slows_down_in_proportion_and_never_speeds_up(make_table):
    model = unit_model(Embedding(make_table()))
    for row, rate in enumerate([1e-3, 1e-5, 1e-2, 1e-3]):
        model.compile(SGD(rate), model.loss)
        fit_ids(model, [[row]])
    assert column(model.layers[0].table, np.arange(4)) == pytest.approx([-1, -0.01, -1, -0.1])


@pytest.mark.parametrize("way", ["file", "save"])
def test_fine_tuning_a_loaded_model_follows_the_new_rate(make_table, tmp_path, way):
    model = unit_model(Embedding(make_table()), SGD(0.1))
    model.compile(SGD(0.1), "mae")
    model.train_on_batch(np.array([[1]]), np.ones(1))
    model.save(tmp_path / "model.keras")
    rowbank.keras.save(tmp_path / "save", model)
    if way == "file":
        layer = keras.saving.load_model(tmp_path / "model.keras", compile=False).layers[0]
    else:
        layer = Embedding(make_table())
        rowbank.keras.load(
            tmp_path / "save", keras.Sequential([keras.Input((1,), dtype="int64"), layer])
        )
    step(layer, SGD(1e-5), [2])
    assert column(layer.table, [1, 2]) == pytest.approx([1, -1e-4])


@pytest.mark.parametrize("excluded", [False, True])
def test_adamw_decays_the_rows_as_keras_does(make_model, train, excluded):
    def run(model):
        optimizer = AdamW(0.05, weight_decay=0.5)
        optimizer.exclude_from_weight_decay(model.layers[0].weights if excluded else [])
        return train(compiled(model, optimizer))

    assert_twins(run(make_model()), run(stock_model()))


def test_only_touched_rows_decay_and_by_keras_factor_whatever_the_tables_rate(make_table):
    layer = Embedding.from_pretrained(START[:2, :1], make_table(), trainable=True)
    step(layer, AdamW(0.01, weight_decay=10.0), [0], gradient=0.0)
    assert_close(column(layer.table, [0, 1]), START[:2, 0] * [0.9, 1])


def test_a_table_with_a_decay_of_its_own_does_not_decay_twice(make_table):
    table = make_table(optimizer=rowbank.SGD(1.0, weight_decay=0.5))
    layer = Embedding.from_pretrained(np.ones((1, 1)), table, trainable=True)
    step(layer, AdamW(0.01, weight_decay=10.0), [0], gradient=0.0)
    assert column(table, [0]) == [0.5]
