"""Trains a dense layer, prunes it to its largest 10% of weights, and fine-tunes those, in Keras."""

import tempfile

import keras
import tensorflow as tf

import rowbank
import rowbank.keras as rb

RATE = 0.1
STEPS = 60


def make_data() -> tuple[tf.Tensor, tf.Tensor]:
    """The targets depend on few inputs each. Those are alike, so one can stand in for another."""
    random = tf.random.Generator.from_seed(0)
    inputs = random.normal((256, 64)) + random.normal((256, 1))
    truth = tf.where(random.uniform((64, 32)) < 0.08, random.normal((64, 32)), 0.0)
    return inputs, inputs @ truth


class TableDense(keras.layers.Layer):  # type: ignore[misc]
    """A Dense layer whose kernel is a table, with a row for each output."""

    def __init__(self, table: rowbank.Table) -> None:
        super().__init__()
        self.rows = rb.Embedding(table)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.matmul(inputs, self.rows.full(), transpose_b=True)


def train(layer: keras.layers.Layer, x: tf.Tensor, y: tf.Tensor) -> list[float]:
    model = keras.Sequential([keras.Input((64,)), layer])
    # Keras's optimizer only pushes the gradient. The table's own Adagrad applies it.
    model.compile("sgd", loss="mse")
    batches = tf.data.Dataset.from_tensors((x, y)).repeat()
    history = model.fit(batches, epochs=STEPS, steps_per_epoch=1, shuffle=False, verbose=0)
    return list(history.history["loss"])


def make_table(bank: rowbank.Bank) -> rowbank.Table:
    return bank.create_table("layer", 64, rows=32, optimizer=rowbank.Adagrad(RATE), reset=True)


def prune_and_tune(
    table: rowbank.Table, x: tf.Tensor, y: tf.Tensor
) -> tuple[list[float], list[float]]:
    """The losses before pruning, and after."""
    before = train(TableDense(table), x, y)
    # The sparse variable takes the table's name, and its survivors keep their Adagrad state.
    return before, train(rb.SparseLinear(table.prune(keep=0.1)), x, y)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        before, after = prune_and_tune(make_table(bank), *make_data())
        print(f"loss: {before[-1]:.3f} dense, {after[0]:.3f} pruned, {after[-1]:.3f} fine-tuned")
        print(f"{bank.tables()['layer'].nnz} of {32 * 64} weights are left")


if __name__ == "__main__":
    main()
