"""The gradient of a sparse matrix's values, and a network that produces them, in Keras."""

import keras
import tensorflow as tf

import rowbank.keras as rb

DIAGONAL = [[0, 0], [1, 1], [2, 2]]  # A row and a column for each entry.


def gradient_of_values() -> tf.Tensor:
    values = tf.Variable([1.0, 2.0, 3.0])
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(rb.spmm(DIAGONAL, values, (3, 3), tf.eye(3)))
    return tape.gradient(total, values)


def make_network() -> keras.Model:
    keras.utils.set_random_seed(0)
    layers = [keras.Input((4,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(3)]
    return keras.Sequential(layers)


def train(
    network: keras.Model, inputs: tf.Tensor, vector: tf.Tensor, targets: tf.Tensor
) -> list[float]:
    # Each input gives three values, and so a matrix of its own.
    product = keras.layers.Lambda(lambda values: rb.spmm(DIAGONAL, values, (3, 3), vector))
    model = keras.Sequential([network, product])
    model.compile(keras.optimizers.SGD(0.05), loss="mse")
    batches = tf.data.Dataset.from_tensors((inputs, targets)).repeat()
    history = model.fit(batches, epochs=100, steps_per_epoch=1, shuffle=False, verbose=0)
    return list(history.history["loss"])


def main() -> None:
    print("gradient of the values:", gradient_of_values().numpy().tolist())
    network, inputs = make_network(), tf.random.normal((32, 4))
    losses = train(network, inputs, tf.constant([1.0, -2.0, 3.0]), targets=inputs[:, :3])
    print(f"loss: {losses[0]:.3f} at first, {losses[-1]:.3f} at last")


if __name__ == "__main__":
    main()
