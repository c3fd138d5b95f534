"""A model's lookups travel together."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
from keras_tests.helpers import DIM, ROWS, assert_close, column, fit, fit_ids, head
from rowbank.keras import Embedding, EmbeddingBag, EmbeddingCollection

FEATURES = [f"C{number}" for number in range(26)]
X = np.random.default_rng(0).integers(0, ROWS, (24, 26))


def functional():
    """Its layers are at different depths, and their ids come through other layers."""
    ids = keras.Input((26,), dtype="int64")
    total = 0
    for index in range(26):
        hashed = keras.layers.Hashing(ROWS)(ids[:, index]) if index % 2 else ids[:, index]
        total = keras.ops.tanh(total + keras.layers.Embedding(ROWS, DIM)(hashed))
    return keras.Model(ids, head()(total))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        tables = {name: keras.layers.Embedding(ROWS, DIM) for name in FEATURES}
        self.features, self.head = EmbeddingCollection(tables), head()

    def call(self, ids):
        rows = self.features(dict(zip(FEATURES, tf.unstack(ids, 26, 1), strict=True)))
        return self.head(tf.concat(list(rows.values()), 1))


@pytest.mark.parametrize("eagerly", [False, True])
@pytest.mark.parametrize("make", [functional, Subclassed])
def test_26_layers_make_one_round_trip_each_way(convert, lookups, pushes, make, eagerly):
    stock = make()
    stock.compile(keras.optimizers.SGD(0.1), "mse", run_eagerly=eagerly)
    ours = convert(stock)
    for model in ours, stock:
        fit(model, X[:8], np.ones(8))
    assert lookups == [26, 26] == [len(push) for push in pushes]
    for found, expected in zip(ours.get_weights(), stock.get_weights(), strict=True):
        assert_close(found, expected)


def test_ids_that_come_from_a_lookup_take_a_second_round_trip(make_table, lookups):
    first, second = make_table(), make_table()
    first.assign([1], [[7]])
    second.assign([1, 7], [[10], [200]])
    ids = keras.Input((1,), dtype="int64")
    found = keras.ops.cast(Embedding(first)(ids)[..., 0], "int64")
    model = keras.Model(ids, Embedding(second)(found)[..., 0] + EmbeddingBag(second)(ids))
    assert model(np.array([[1]])).numpy().tolist() == [[210]]
    assert lookups == [2, 1]


def test_a_subclass_that_changes_its_ids_makes_its_own_lookup(make_table, lookups):
    class Wrapped(Embedding):
        def call(self, ids):
            return super().call(ids % 3)

    ids = keras.Input((1,), dtype="int64")
    layers = [Embedding(make_table()), Embedding(make_table()), Wrapped(make_table(rows=3))]
    model = keras.Model(ids, sum(layer(ids) for layer in layers))
    model.compile("sgd", loss=lambda _, rows: keras.ops.sum(rows))
    fit_ids(model, [[4]])
    assert lookups == [2, 1]
    assert column(layers[2].table, [0, 1]) == [0, -1]


def test_a_collection_takes_tables_bags_weights_and_masks_and_is_saved(
    make_table, lookups, tmp_path
):
    users, items = make_table(init=rowbank.Normal()), make_table(2, init=rowbank.Normal())
    features = {"user": users, "item": Embedding(items, mask_zero=True)}
    collection = EmbeddingCollection(features | {"seen": EmbeddingBag(items, "sum")})
    ids, weights = keras.Input((2,), dtype="int64"), keras.Input((2,))
    rows = collection({"seen": (ids, weights), "item": ids, "user": ids})
    pooled = keras.layers.GlobalAveragePooling1D()(rows["item"])
    model = keras.Model([ids, weights], [rows["user"], pooled, rows["seen"]])
    model.save(tmp_path / "model.keras")
    data = [np.array([[2**40, 0]]), np.array([[2.0, 3.0]])]
    expected = users.lookup(data[0]), items.lookup([2**40]), data[1] @ items.lookup(data[0][0])
    for one in model, keras.saving.load_model(tmp_path / "model.keras"):
        lookups.clear()
        for found, wanted in zip(one(data), expected, strict=True):
            assert_close(found, wanted)
        assert lookups == [3]
    assert list(collection({"seen": data[0], "user": data[0]})) == ["user", "seen"]
    assert EmbeddingCollection([users, items], "max")[items.name].mode == "max"
    with pytest.raises(rowbank.InvalidArgumentError, match="no feature 'usr'"):
        collection({"usr": data[0]})
