"""Ids reach the table exactly, or not at all, and errors reach the user."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
from keras_tests.helpers import column, eager_and_graph, fit_ids, needs_keras_3_16, unit_model
from rowbank.keras import Embedding, EmbeddingBag

LARGE = [2**24, 2**24 + 1, 2**53 + 1, -(2**63), 2**63 - 1]


def functional(layer, dtype="int64"):
    ids = keras.Input((None,), dtype=dtype)
    return keras.Model(ids, layer(ids))


def subclassed(layer):
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def call(self, ids):
            return self.layer(ids)

    return Model()


def sequential(layer):
    return keras.Sequential([keras.Input((None,), dtype="int64"), layer])


def without_input(layer):
    return keras.Sequential([layer])


MODELS = [functional, subclassed, sequential, without_input]


def compiled(model, **options):
    model.compile("sgd", loss=lambda _, rows: keras.ops.sum(rows), **options)
    return model


@pytest.mark.parametrize("build", MODELS)
@pytest.mark.parametrize("kind", [Embedding, lambda table: EmbeddingBag(table, "sum")])
def test_neighbouring_large_ids_are_two_rows_through_fit(make_table, build, kind):
    table = make_table()
    fit_ids(compiled(build(kind(table))), [LARGE])
    assert column(table, LARGE) == [-1] * len(LARGE)
    assert len(table) == len(LARGE)


@pytest.mark.usefixtures("mixed_float16")
def test_mixed_precision_changes_the_rows_and_not_the_ids(make_table):
    table = make_table()
    table.assign(LARGE, np.arange(5.0)[:, None])
    rows = keras.Sequential([Embedding(table)])(np.array([LARGE]))
    assert rows.dtype == tf.float16
    assert rows.numpy().ravel().tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint32", "uint64"])
def test_any_integer_type_is_an_id(make_table, dtype):
    table = make_table()
    ids = np.array([[np.iinfo(dtype).max]], dtype)
    fit_ids(unit_model(Embedding(table)), ids)
    assert table.lookup(ids).item() == -1


@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
def test_a_float_input_is_refused_as_the_model_is_made(make_table, kind):
    table = make_table()
    with pytest.raises(rowbank.InvalidTypeError, match=f'{table.name}.*float32.*dtype="int64"'):
        kind(table)(keras.Input((2,)))
    with pytest.raises(rowbank.InvalidTypeError, match="float32"):
        keras.Sequential([keras.Input((2,)), kind(table)])
    with pytest.raises(rowbank.InvalidTypeError, match="float64"):
        kind(table)(np.ones((1, 2)))
    with pytest.raises(rowbank.InvalidTypeError, match="float32"):
        kind(table)(keras.ops.cast(keras.Input((2,)), "int64"))


def test_a_model_without_tables_still_casts_its_data():
    model = functional(keras.layers.Identity())
    assert model(np.array([[1.5]])).numpy().tolist() == [[1]]
    assert model.call(keras.Input((2,))).dtype == "int64"


@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.parametrize("build", MODELS)
def test_float_data_is_refused_though_keras_would_cast_it(make_table, build, eagerly):
    table = make_table()
    with pytest.raises(rowbank.InvalidTypeError, match="float32"):
        fit_ids(compiled(build(Embedding(table)), run_eagerly=eagerly), [[2.0**24, 2.0**24 + 1]])
    assert len(table) == 0


@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.parametrize(
    "layers",
    [
        lambda layer: [keras.Sequential([layer])],
        lambda layer: [keras.layers.Identity(), layer],
        # Keras 3.12 raises an error of its own from this refusal.
        pytest.param(lambda layer: [keras.Input((2,)), functional(layer)], marks=needs_keras_3_16),
    ],
)
def test_a_model_that_would_pass_ids_through_floats_is_refused(make_table, layers, eagerly):
    table = make_table()
    with pytest.raises(rowbank.InvalidTypeError, match="float32"):
        fit_ids(compiled(keras.Sequential(layers(Embedding(table))), run_eagerly=eagerly), [[1, 2]])
    assert len(table) == 0


def test_an_int32_input_takes_the_ids_that_fit_and_refuses_others(make_table):
    table = make_table()
    model = compiled(functional(Embedding(table), "int32"))
    fit_ids(model, [[2**31 - 1]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not fit int32"):
        fit_ids(model, [[2**32 + 5]])
    with pytest.raises(rowbank.InvalidArgumentError, match="does not fit int32"):
        model(np.array([[2**32 + 5]]))
    assert len(table) == 1


def test_ids_that_the_model_computes_from_floats_are_taken(make_table):
    table = make_table()
    values = keras.Input((1,))
    buckets = keras.ops.cast(keras.ops.floor(values * 10), "int64")
    fit_ids(compiled(keras.Model(values, Embedding(table)(buckets))), [[0.55]])
    assert column(table, [5]) == [-1]


def test_an_id_out_of_range_is_an_error_naming_table_and_id(make_table):
    table = make_table(rows=3)
    layer = Embedding(table)
    with pytest.raises(rowbank.OutOfRangeError, match=table.name) as eager:
        layer(tf.constant([999]))
    assert "999" in str(eager.value)
    with pytest.raises(rowbank.OutOfRangeError) as direct:
        table.lookup([999])
    # Keras would take a tf.errors.OutOfRangeError for the end of the data.
    with pytest.raises(tf.errors.OpError) as graph:
        fit_ids(unit_model(layer), [[1], [999], [2]])
    assert str(direct.value) in graph.value.message
    assert column(table, [1, 2]) == [-1, 0]


@eager_and_graph
def test_a_gradient_that_is_not_finite_is_an_error_naming_the_table(make_table, wrap):
    table = make_table()
    layer, optimizer = Embedding(table), keras.optimizers.SGD()
    layer.build()
    gradient = tf.IndexedSlices(tf.constant([[1.0], [np.nan]]), tf.constant([1, 2]))
    with pytest.raises((rowbank.InvalidArgumentError, tf.errors.OpError), match=table.name):
        wrap(lambda: optimizer.apply([gradient], layer.weights))()
    assert len(table) == 0
