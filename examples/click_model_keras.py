"""Predicts clicks from Criteo's logs in Keras, with a Rowbank table for each of the 26 categories.

A line of the file has a label, 13 counts and 26 hexadecimal categories; all but the label may be
empty. The last fifth of the lines is held out.
"""

import argparse
import sys
from pathlib import Path

import clicks
import keras
from delimited import DataError

import rowbank
import rowbank.keras as rb

DIM = 16
RULE = rowbank.Adagrad(lr=0.05, initial_accumulator_value=1e-3)


def make_model(bank: rowbank.Bank) -> keras.Model:
    """A perceptron over the counts and the categories' rows. A category's value is its id."""
    counts = keras.Input((clicks.COUNTS,), name="counts")
    categories = keras.Input((len(clicks.FEATURES),), dtype="int64", name="categories")
    features = [keras.ops.log1p(keras.ops.relu(counts))]
    for column, name in enumerate(clicks.FEATURES):
        table = bank.create_table(f"example_{name}", DIM, optimizer=RULE, reset=True)
        features.append(rb.Embedding(table, name=name)(categories[:, column]))
    hidden = keras.layers.Dense(64, "relu")(keras.layers.concatenate(features))
    model = keras.Model([counts, categories], keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile(keras.optimizers.Adam(2e-3), "binary_crossentropy", metrics=["auc"])
    return model


def train(bank: rowbank.Bank, file: Path, epochs: int) -> keras.Model:
    """Returns the model as it was after its best epoch."""
    counts, categories, labels = clicks.read(file)
    inputs = [counts, categories]
    keras.utils.set_random_seed(0)
    model = make_model(bank)
    best = keras.callbacks.EarlyStopping(patience=1, restore_best_weights=True)
    model.fit(inputs, labels, 128, epochs, verbose=0, callbacks=[best], validation_split=0.2)
    split = len(labels) * 4 // 5
    held_out = [counts[split:], categories[split:]]
    loss, auc = model.evaluate(held_out, labels[split:], 4096, verbose=0)
    print(f"epoch {best.best_epoch + 1} was best: held-out log loss {loss:.4f}, AUC {auc:.4f}")
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--epochs", type=int, default=5, help="at most; default: %(default)s")
    parser.add_argument("--server", help="HOST:PORT of a cluster on which to replace 26 tables")
    parser.add_argument("--export", metavar="DIR", help="write a SavedModel that needs no server")
    options = parser.parse_args()
    try:
        with rowbank.connect(options.server) if options.server else rowbank.local() as bank:
            model = train(bank, options.file, options.epochs)
            if options.export:
                rb.to_local(model).export(options.export, verbose=False)
    except DataError as error:
        sys.exit(f"{options.file}: {error}")
    except rowbank.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
