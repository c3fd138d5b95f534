"""Keras 3 layers over Rowbank tables, for the TensorFlow backend.

    model = keras.Sequential([rowbank.keras.Embedding(table), keras.layers.Dense(1)])
    model.compile(optimizer="adam", loss="mse")
    model.fit(ids, labels)

Importing this module extends Keras: its optimizers push a table's gradient when they apply the
others, and its models refuse to round ids. Models without tables behave as before.
See docs/tensorflow.md.
"""

import keras as _keras

if _keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"rowbank.keras needs Keras's TensorFlow backend, not {_keras.backend.backend()!r}: set "
        "KERAS_BACKEND=tensorflow before importing Keras. For PyTorch there is rowbank.torch"
    )

from rowbank.keras import _ids, _optimizers
from rowbank.keras._checkpoint import load, save
from rowbank.keras._layers import Embedding, EmbeddingBag
from rowbank.keras._matrix import SparseMatrix, spmm
from rowbank.keras._sparse import SparseLinear, SparseWeight

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "SparseLinear",
    "SparseMatrix",
    "SparseWeight",
    "load",
    "save",
    "spmm",
]

_ids.install()
_optimizers.install()

# Saved models show the public names, which outlast the private modules.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
