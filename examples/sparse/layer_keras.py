"""A layer whose 20 x 20 weight has a fixed pattern, in Keras. Its zeros stay zero."""

import tempfile

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

import rowbank
import rowbank.keras as rb

# Each output sees the input at its own position, and two on either side.
MASK = abs(np.arange(20)[:, None] - np.arange(20)) <= 2


def make_weight(bank: rowbank.Bank) -> rowbank.SparseVariable:
    return bank.create_sparse(
        "band", MASK, init=rowbank.Normal(std=0.1), optimizer=rowbank.SGD(lr=1), reset=True
    )


def train(weight: rowbank.SparseVariable, inputs: ArrayLike, targets: ArrayLike) -> list[float]:
    model = keras.Sequential([keras.Input((20,)), rb.SparseLinear(weight)])
    # Keras's optimizer only pushes the gradient. The weight's own optimizer applies it.
    model.compile("sgd", loss="mse")
    batches = tf.data.Dataset.from_tensors((inputs, targets)).repeat()
    history = model.fit(batches, epochs=50, steps_per_epoch=1, shuffle=False, verbose=0)
    return list(history.history["loss"])


def main() -> None:
    inputs = np.random.default_rng(0).normal(size=(128, 20))
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        weight = make_weight(bank)
        losses = train(weight, inputs, targets=np.diff(inputs, append=inputs[:, -1:]))
        print(f"loss: {losses[0]:.3f} at first, {losses[-1]:.3f} at last")
        print("non-zeros outside the pattern:", np.count_nonzero(weight.to_dense()[~MASK]))


if __name__ == "__main__":
    main()
