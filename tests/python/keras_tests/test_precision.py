"""16-bit tables and prefetch under the Keras layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
import rowbank.keras as rk


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=lambda dtype: dtype.name)
def test_a_16_bit_table_holds_what_tensorflow_would_and_trains(server, new_name, dtype):
    weights = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
    ids = np.arange(8)
    with rowbank.connect(server, wire_dtype=dtype) as bank:
        table = bank.create_table(new_name(), 3, dtype=dtype, optimizer=rowbank.SGD(6))
        layer = rk.Embedding.from_pretrained(weights, table, trainable=True)
        np.testing.assert_array_equal(layer(ids), tf.cast(tf.cast(weights, dtype), tf.float32))
        model = keras.Sequential([keras.Input((), dtype="int64"), layer])
        model.compile("sgd", "mse")
        for _ in range(20):
            model.train_on_batch(ids, np.full((8, 3), 3.0))
        np.testing.assert_allclose(table.lookup(ids), 3, atol=2**-6)


def test_a_dataset_prefetches_each_batch(make_table, monkeypatch):
    sent = []
    real = rowbank.Bank.prefetch

    def record(bank, requests):
        sent.append(requests[0][1].ravel().tolist())
        real(bank, requests)

    monkeypatch.setattr(rowbank.Bank, "prefetch", record)
    layer = rk.Embedding(make_table())
    batches = tf.data.Dataset.range(4).batch(2).map(layer.prefetch).prefetch(2)
    assert [batch.numpy().tolist() for batch in batches] == sent == [[0, 1], [2, 3]]

    ragged = tf.ragged.constant([[5, 6], [7]])
    for ids in (ragged, ragged.to_sparse(), np.array([5, 6, 7]), [5, 6, 7]):
        assert rk.EmbeddingBag(layer.table).prefetch(ids) is ids
        assert sent.pop() == [5, 6, 7]
