"""A lookup's gradient as IndexedSlices and as a dense matrix, and then a whole memory network.

The network is that of Sukhbaatar and others (2015), with three hops and adjacent tables tied. This
is its Keras form.
"""

import itertools
import tempfile

import babi
import keras
import tensorflow as tf
from memory_tables import BATCH_SIZE, DIM, EPOCHS, make_tables

import rowbank
import rowbank.keras as rb


def lookup_gradient(table: rowbank.Table, ids: tf.Tensor) -> tf.IndexedSlices:
    """One slice for each id, however often it repeats."""
    layer = rb.Embedding(table)
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(tf.square(layer(ids)))
    (slices,) = tape.gradient(loss, layer.trainable_variables)
    keras.optimizers.SGD().apply([slices], layer.trainable_variables)  # It pushes them as they are.
    return slices


class MemoryNetwork(keras.Model):  # type: ignore[misc]
    def __init__(self, tables: list[rowbank.Table]) -> None:
        super().__init__()
        self.sums = [rb.EmbeddingBag(table, "sum") for table in tables]  # Of a sentence's words.

    def call(self, inputs: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        """The logits of the answer."""
        stories, questions = inputs
        is_filled = tf.reduce_any(stories != 0, -1)
        state = self.sums[0](questions)
        # Each hop matches the state against one table's sentences, and reads the next table's.
        for keys, values in itertools.pairwise([layer(stories) for layer in self.sums]):
            scores = tf.where(is_filled, tf.linalg.matvec(keys, state), tf.float32.min)
            state += tf.linalg.matvec(values, tf.nn.softmax(scores), transpose_a=True)
        # The last table is also used whole. Its two gradients make one update.
        return tf.matmul(state, self.sums[-1].full(), transpose_b=True)


def train(model: keras.Model, optimizer: keras.Optimizer, data: babi.Questions) -> list[float]:
    """Returns each epoch's loss."""
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss=loss, metrics=["accuracy"])
    inputs = data.stories, data.questions
    history = model.fit(inputs, data.answers, BATCH_SIZE, EPOCHS, shuffle=False, verbose=0)
    return list(history.history["loss"])


def accuracy(model: keras.Model, data: babi.Questions) -> float:
    return float(model.evaluate((data.stories, data.questions), data.answers, verbose=0)[1])


def main() -> None:
    training, test, words = babi.from_command_line(__doc__)
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        ids = tf.random.uniform((BATCH_SIZE, babi.MEMORIES, babi.WORDS), 0, 22, tf.int64)
        slices = lookup_gradient(bank.create_table("words", DIM, rows=22), ids)
        dense = tf.convert_to_tensor(slices)  # Sums the slices by id.
        print(f"{len(slices.indices)} slices, which sum to a gradient of shape {dense.shape}")

        model = MemoryNetwork(make_tables(bank, words))
        # Keras's optimizer only pushes the gradients. The tables' own SGD has the momentum.
        train(model, keras.optimizers.SGD(), training)
        steps = int(model.optimizer.iterations)
        print(f"test accuracy {accuracy(model, test):.1%} after {steps} steps")


if __name__ == "__main__":
    main()
