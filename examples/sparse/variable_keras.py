"""A trainable variable from (indices, values, dense_shape), in TensorFlow. Its pattern is fixed."""

import tempfile

import keras
import tensorflow as tf

import rowbank
import rowbank.keras as rb


def make_variable(bank: rowbank.Bank) -> rowbank.SparseVariable:
    indices = tf.constant([[0, 1], [1, 2], [2, 0], [2, 3]])
    values = tf.constant([1.0, 2.0, 3.0, 4.0])
    return bank.create_sparse(
        "weight", (indices, values, (3, 4)), optimizer=rowbank.SGD(lr=0.5), reset=True
    )


def train(variable: rowbank.SparseVariable, inputs: tf.Tensor, targets: tf.Tensor) -> list[float]:
    """Fits `variable @ inputs` to the targets."""
    weight = rb.SparseWeight(variable)
    optimizer = keras.optimizers.SGD()  # It only pushes. The variable's own optimizer applies.

    @tf.function  # type: ignore[untyped-decorator]
    def step() -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(weight.matrix() @ inputs - targets))
        optimizer.apply(tape.gradient(loss, weight.trainable_variables), weight.trainable_variables)
        return loss

    return [float(step()) for _ in range(50)]


def main() -> None:
    inputs = tf.random.stateless_normal((4, 64), seed=(0, 0))
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        variable = make_variable(bank)
        losses = train(variable, inputs, targets=tf.stack([inputs[1], -inputs[2], inputs[0]]))
        print(f"loss: {losses[0]:.3f} at first, {losses[-1]:.3f} at last")
        variable.scatter_add(([[2, 3]], [5.0], (3, 4)))  # Writes take the same three parts.
        print("values:", [round(value, 2) for value in variable.values().tolist()])


if __name__ == "__main__":
    main()
