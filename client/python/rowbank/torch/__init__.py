"""PyTorch layers whose rows live in Rowbank.

    import rowbank.torch as rb

    model = rb.convert(model, bank)    # every nn.Embedding and nn.EmbeddingBag
    optimizer = torch.optim.AdamW(model.parameters())

    loss.backward()                    # sends nothing
    optimizer.step()                   # one push for all tables
    optimizer.zero_grad()

docs/guides/pytorch.md is the manual, and docs/guides/distributed.md that for torchrun.
"""

from rowbank._errors import LiveRowsWarning
from rowbank.torch import _hooks
from rowbank.torch._clip import clip_grad_norm_
from rowbank.torch._collection import EmbeddingCollection, LocalCollection
from rowbank.torch._convert import convert
from rowbank.torch._layers import Embedding, EmbeddingBag
from rowbank.torch._local_layers import (
    LocalEmbedding,
    LocalEmbeddingBag,
    LocalSparseLinear,
    LocalSparseWeight,
)
from rowbank.torch._matrix import SparseMatrix, spmm
from rowbank.torch._optimizer import Optimizer
from rowbank.torch._pipeline import pipeline
from rowbank.torch._saving import load, save
from rowbank.torch._sparse import SparseLinear, SparseWeight
from rowbank.torch._to_local import to_local
from rowbank.torch._warnings import GradientWarning
from rowbank.torch._weight import TableWeight

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "GradientWarning",
    "LiveRowsWarning",
    "LocalCollection",
    "LocalEmbedding",
    "LocalEmbeddingBag",
    "LocalSparseLinear",
    "LocalSparseWeight",
    "Optimizer",
    "SparseLinear",
    "SparseMatrix",
    "SparseWeight",
    "TableWeight",
    "clip_grad_norm_",
    "convert",
    "load",
    "pipeline",
    "save",
    "spmm",
    "to_local",
]

TableWeight._on_creation.append(_hooks.install)

# Tracebacks and pickles show the public names, which outlast the private modules.
for _name in __all__:
    if globals()[_name].__module__.startswith(__name__):
        globals()[_name].__module__ = __name__
del _name
