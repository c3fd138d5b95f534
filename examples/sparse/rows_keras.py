"""Updates only some rows of an embedding, with tf.IndexedSlices and scatters, in TensorFlow."""

import tempfile

import keras
import numpy as np
import tensorflow as tf

import rowbank
import rowbank.keras as rb

ROWS, DIM = 100, 4
FIRST_NEW = 90  # The rows before this one are pretrained.


def make_table(bank: rowbank.Bank) -> rowbank.Table:
    optimizer = rowbank.SGD(lr=0.1, momentum=0.9)
    return bank.create_table("words", DIM, rows=ROWS, optimizer=optimizer, reset=True)


def of_new_rows(slices: tf.IndexedSlices) -> tf.IndexedSlices:
    """Drops the other slices. Were they only zeroed, momentum could still move their rows."""
    is_new = slices.indices >= FIRST_NEW
    return tf.IndexedSlices(slices.values[is_new], slices.indices[is_new], slices.dense_shape)


def train_new_rows(table: rowbank.Table, batches: tf.data.Dataset) -> None:
    """Fits the mean of each example's rows to its target."""
    layer = rb.Embedding(table)
    optimizer = keras.optimizers.SGD()  # It only pushes. The table's own optimizer moves the rows.

    @tf.function  # type: ignore[untyped-decorator]
    def step(ids: tf.Tensor, targets: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(tf.reduce_mean(layer(ids), 1) - targets))
        (slices,) = tape.gradient(loss, layer.trainable_variables)
        optimizer.apply([of_new_rows(slices)], layer.trainable_variables)

    for ids, targets in batches:
        step(ids, targets)


def scatter(table: rowbank.Table) -> None:
    """Writes rows with no optimizer, as the scatters of a tf.Variable do."""
    table.assign(tf.IndexedSlices(tf.zeros((2, DIM)), tf.constant([3, 5])))  # As scatter_update.
    table.scatter_add(tf.IndexedSlices(tf.ones((3, DIM)), tf.constant([3, 7, 3])))  # Twice to 3.
    table.scatter_sub(tf.IndexedSlices(tf.ones((1, DIM)), tf.constant([5])))


def main() -> None:
    ids = tf.constant([[3, 95, 97], [95, 40, 3]], tf.int64)
    batches = tf.data.Dataset.from_tensors((ids, tf.ones((2, DIM)))).repeat(10)
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        table = make_table(bank)
        start = table.to_dense()
        train_new_rows(table, batches)
        trained = table.to_dense()
        print("training moved rows", np.flatnonzero((trained != start).any(1)).tolist())
        scatter(table)
        print("scatters moved rows", np.flatnonzero((table.to_dense() != trained).any(1)).tolist())


if __name__ == "__main__":
    main()
