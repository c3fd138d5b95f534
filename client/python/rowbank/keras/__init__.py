"""Keras 3 layers over Rowbank tables, for the TensorFlow backend.

    model = keras.Sequential([rowbank.keras.Embedding(table), keras.layers.Dense(1)])
    model.compile(optimizer="adam", loss="mse")
    model.fit(ids, labels)

`convert(model, bank)` moves a model's embeddings to tables, and `to_local` is the way back.
Importing this module only registers its layers for saving. See docs/guides/keras.md.
"""

import keras as _keras

if _keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"rowbank.keras needs Keras's TensorFlow backend, not {_keras.backend.backend()!r}: set "
        "KERAS_BACKEND=tensorflow before importing Keras. For PyTorch there is rowbank.torch"
    )

from rowbank.keras._checkpoint import load, save
from rowbank.keras._collection import EmbeddingCollection
from rowbank.keras._convert import convert
from rowbank.keras._layers import Embedding, EmbeddingBag
from rowbank.keras._local_layers import (
    LocalEmbedding,
    LocalEmbeddingBag,
    LocalSparseLinear,
    LocalSparseWeight,
)
from rowbank.keras._matrix import SparseMatrix, spmm
from rowbank.keras._sparse import SparseLinear, SparseWeight
from rowbank.keras._to_local import to_local

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "LocalEmbedding",
    "LocalEmbeddingBag",
    "LocalSparseLinear",
    "LocalSparseWeight",
    "SparseLinear",
    "SparseMatrix",
    "SparseWeight",
    "convert",
    "load",
    "save",
    "spmm",
    "to_local",
]

# Saved models show the public names, which outlast the private modules.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
