"""Tables that are frozen, thawed or given another rate while a model trains."""

import keras
import pytest
import tensorflow as tf

import rowbank
import rowbank.keras
from keras_tests.helpers import column, eager_and_graph, fit_ids, unit_model
from rowbank import _freezes


@pytest.fixture
def alter(server):
    """Alters a table from elsewhere, so that the model's handle does not know."""
    with rowbank.connect(server) as admin:
        yield lambda table, **settings: admin.table(table.name).alter(**settings)


@eager_and_graph
def test_a_frozen_table_is_neither_pushed_nor_clipped_until_it_thaws(
    wrap, make_table, alter, monkeypatch
):
    monkeypatch.setattr(_freezes, "_ASK_EVERY_SECONDS", 0)
    tables = cold, _ = make_table(), make_table()
    layers = [rowbank.keras.Embedding(table) for table in tables]
    optimizer = keras.optimizers.SGD(1.0, global_clipnorm=1.0)

    @wrap
    def train():
        with tf.GradientTape() as tape:
            ids = tf.constant([1], tf.int64)
            loss = 3 * layers[0](ids) + 4 * layers[1](ids)
        variables = [layer.trainable_weights[0] for layer in layers]
        optimizer.apply(tape.gradient(loss, variables), variables)

    def moves():
        before = [column(table, [1])[0] for table in tables]
        train()
        return pytest.approx([b - column(t, [1])[0] for b, t in zip(before, tables, strict=True)])

    assert moves() == [0.6, 0.8]
    alter(cold, frozen=True)
    assert moves() == [0, 0.8]  # It learns of the freeze by this push.
    assert moves() == [0, 1]
    alter(cold, frozen=False)
    assert moves() == [0, 1]
    assert moves() == [0.6, 0.8]


def test_fit_follows_an_altered_rate_and_leaves_a_frozen_table_alone(make_table, alter):
    table = make_table()
    model = unit_model(rowbank.keras.Embedding(table))
    fit_ids(model, [[1]])
    alter(table, lr=0.25)
    fit_ids(model, [[1]])
    alter(table, frozen=True)
    fit_ids(model, [[1], [1]])
    assert (column(table, [1]), table.describe().step) == ([-1.25], 2)
