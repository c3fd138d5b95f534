"""PyTorch layers whose rows live in Rowbank.

    import rowbank.torch as rb

    self.user = rb.Embedding(users)    # in place of nn.Embedding
    sparse_opt = rb.Optimizer(model)

    loss.backward()                    # sends nothing
    sparse_opt.step()                  # one push for all tables
    sparse_opt.zero_grad()

docs/pytorch.md is the manual, and docs/distributed.md that for torchrun.
"""

from rowbank.torch import _ddp
from rowbank.torch._clip import clip_grad_norm_
from rowbank.torch._collection import EmbeddingCollection
from rowbank.torch._layers import Embedding, EmbeddingBag
from rowbank.torch._matrix import SparseMatrix, spmm
from rowbank.torch._optimizer import Optimizer
from rowbank.torch._saving import load, save
from rowbank.torch._sparse import SparseLinear, SparseWeight
from rowbank.torch._warnings import GradientWarning, LiveRowsWarning
from rowbank.torch._weight import TableWeight

__all__ = [
    "Embedding",
    "EmbeddingBag",
    "EmbeddingCollection",
    "GradientWarning",
    "LiveRowsWarning",
    "Optimizer",
    "SparseLinear",
    "SparseMatrix",
    "SparseWeight",
    "TableWeight",
    "clip_grad_norm_",
    "load",
    "save",
    "spmm",
]

_ddp.install()

# Tracebacks and pickles show the public names, which outlast the private modules.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
