"""Clones, deep copies and pickles have rows of their own."""

import copy
import pickle

import keras
import numpy as np
import pytest

import rowbank
from keras_tests.helpers import (
    DIM,
    EVERY_ID,
    ROWS,
    START,
    assert_close,
    assert_twins,
    by_tape,
    compiled,
    head,
    ids_input,
    numbers_of,
    rows_of,
    simple_model,
    stock_model,
)
from rowbank.keras import Embedding

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def cloned(model):
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    return clone


@pytest.mark.parametrize("make_copy", [cloned, copy.deepcopy])
def test_a_copy_and_its_original_train_apart(make_model, train, make_copy):
    def run(model):
        other = make_copy(train(compiled(model)))
        seen = [numbers_of(other), numbers_of(train(other)), numbers_of(model)]
        return [*seen, numbers_of(train(model, 2)), numbers_of(other)]

    model = make_model()
    name = model.layers[0].table.name
    assert_close(run(model), run(stock_model()))
    assert model.layers[0].table.name == name


@pytest.mark.parametrize(
    "make_copy", [cloned, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_teacher_stays_as_it_was(make_model, any_size, make_copy):
    model = by_tape(compiled(make_model()))
    teacher = make_copy(model)
    by_tape(model)
    assert_twins(teacher, by_tape(compiled(stock_model())))


def test_a_clone_starts_from_new_initial_rows_that_follow_the_seed(make_table, convert):
    def clones(model):
        rows = []
        for seed in (1, 2, 1):
            keras.utils.set_random_seed(seed)
            rows.append(rows_of(keras.models.clone_model(model)))
        return rows

    np.testing.assert_array_equal(clones(convert(stock_model())), clones(stock_model()))
    table = make_table(DIM, init=rowbank.Uniform(5, 6))
    first, second, third = clones(simple_model(Embedding.from_pretrained(START, table)))
    assert first.min() >= 5
    assert (first != second).all()
    np.testing.assert_array_equal(first, third)


def test_a_clone_makes_its_table_when_it_is_first_used(bank, make_table):
    model = compiled(simple_model(Embedding(make_table(DIM))))
    before = set(bank.tables())
    clone = keras.models.clone_model(model)
    assert set(bank.tables()) <= before
    clone.predict(EVERY_ID, verbose=0)
    assert clone.layers[0].table.describe().temporary


def tied(table):
    ids = ids_input()
    rows = Embedding(table, name="one")(ids[:, 0]) * Embedding(table, name="other")(ids[:, 1])
    return keras.Model(ids, head()(rows))


@pytest.mark.parametrize("rows", [None, ROWS])
def test_layers_that_share_a_table_share_one_in_each_copy(make_table, any_size, rows):
    table = make_table(DIM, rows=rows, init=rowbank.Normal(std=1), optimizer=rowbank.Adagrad(0.1))
    model = tied(table)
    model.set_weights(model.get_weights())
    models = [model, cloned(model), cloned(model), copy.deepcopy(model)]
    for one in models:
        by_tape(compiled(one))
        assert one.get_layer("one").table == one.get_layer("other").table
        np.testing.assert_array_equal(one(EVERY_ID), model(EVERY_ID))
    assert len({one.get_layer("one").table for one in models}) == 4


def test_a_model_without_tables_is_copied_as_before(make_table):
    Embedding(make_table())
    model = stock_model()
    assert_twins(copy.deepcopy(model), model)


def test_the_clones_of_two_models_over_one_table_are_apart(make_table):
    table = make_table(DIM, rows=ROWS)
    first, second = (keras.models.clone_model(simple_model(Embedding(table))) for _ in range(2))
    before = numbers_of(second)
    by_tape(compiled(first))
    np.testing.assert_array_equal(numbers_of(second), before)


@pytest.mark.parametrize("make_copy", [keras.models.clone_model, copy.deepcopy])
@pytest.mark.parametrize("nested", [False, True])
def test_a_constructor_that_opens_a_table_gives_a_copy_its_own(
    bank, make_table, train, make_copy, nested
):
    name = make_table(DIM, rows=ROWS, init=rowbank.Normal(std=1), optimizer=rowbank.SGD(0.05)).name

    class Opening(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.one, self.other = (Embedding(bank.table(name)) for _ in range(2))

        def call(self, ids):
            return keras.ops.sum(self.one(ids[:, 0]) * self.other(ids[:, 1]), -1, keepdims=True)

    model = keras.Sequential([ids_input(), Opening()]) if nested else Opening()
    start = model(EVERY_ID)
    with keras.saving.custom_object_scope({"Opening": Opening}):
        other = make_copy(model)
    trained = train(compiled(model))(EVERY_ID)
    assert np.abs(trained - start).max() > 0.01
    np.testing.assert_array_equal(other(EVERY_ID), start)
    np.testing.assert_array_equal(train(compiled(other))(EVERY_ID), trained)
    assert bank.table(name).describe().step == 6


def test_a_clone_function_may_put_a_named_table_in(make_table):
    table = make_table(DIM)

    def swap(layer):
        if isinstance(layer, keras.layers.Embedding):
            return Embedding(table)
        return type(layer).from_config(layer.get_config())

    assert keras.models.clone_model(stock_model(), clone_function=swap).layers[0].table == table
