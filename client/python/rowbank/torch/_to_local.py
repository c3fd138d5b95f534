"""Copies a model, with plain parameters in the place of its tables."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rowbank import _saved_rows
from rowbank._bank import SparseVariable, Table
from rowbank._errors import InvalidTypeError
from rowbank.torch import _internals, _state_dict, _tracing
from rowbank.torch._collection import EmbeddingCollection, LocalCollection
from rowbank.torch._entries import pattern_of
from rowbank.torch._layers import Embedding, EmbeddingBag, Layer
from rowbank.torch._local_layers import (
    LocalEmbedding,
    LocalEmbeddingBag,
    LocalSparseLinear,
    LocalSparseWeight,
)
from rowbank.torch._sparse import SparseLinear, SparseWeight
from rowbank.torch._weight import TableWeight, weights_of

_M = TypeVar("_M", bound=nn.Module)
_TWINS: dict[type, type] = {
    Embedding: nn.Embedding,
    EmbeddingBag: nn.EmbeddingBag,
    EmbeddingCollection: LocalCollection,
    SparseLinear: LocalSparseLinear,
    SparseWeight: LocalSparseWeight,
}
_OPEN_TWINS: dict[type, type] = {Embedding: LocalEmbedding, EmbeddingBag: LocalEmbeddingBag}


def to_local(model: _M) -> _M:
    """Returns a copy of the model that needs no server, and so can be traced and exported.

    A layer over a bounded table becomes an nn.Embedding or nn.EmbeddingBag. One over an open table
    keeps the stored rows, and gives any other id its initial value, as the servers do. A wrapper of
    DistributedDataParallel or torch.compile is left out.
    """
    inner = unwrapped(model)
    memo: dict[int, Any] = {}
    fetched: dict[tuple[Table, bool], tuple[nn.Parameter, Tensor | None]] = {}
    originals: dict[int, tuple[Table, Tensor | None]] = {}
    for module in inner.modules():
        for weight in weights_of(module).values():
            table, as_entries = weight.table, isinstance(module, SparseWeight)
            if table.rows is None and type(module) not in _OPEN_TWINS:
                raise InvalidTypeError(
                    f"table {table.name!r} is open, and to_local() can copy such a table only in "
                    "an Embedding or an EmbeddingBag of Rowbank's own, not in a "
                    f"{type(module).__name__}"
                )
            if (table, as_entries) not in fetched:
                fetched[table, as_entries] = _fetch(weight, as_entries)
            memo[id(weight)], ids = fetched[table, as_entries]
            originals[id(memo[id(weight)])] = table, ids

    local = copy.deepcopy(inner, memo)
    for module in local.modules():
        own = [
            originals[id(one)] for one in module.parameters(recurse=False) if id(one) in originals
        ]
        _state_dict.uninstall(module)
        _tracing.unguard(module)
        _make_local(module, *own[0]) if own else _make_local(module, None, None)
    return local  # type: ignore[return-value]


def unwrapped(model: nn.Module) -> nn.Module:
    """Strips DistributedDataParallel and torch.compile."""
    if not isinstance(model, nn.Module):
        raise InvalidTypeError(f"expected a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return unwrapped(model.module)
    inner = _internals.compiled_module(model)
    return model if inner is None else unwrapped(inner)


def _fetch(weight: TableWeight, as_entries: bool) -> tuple[nn.Parameter, Tensor | None]:
    """Returns a parameter with the table's numbers and, unless it has all rows, their places."""
    table, placement, places = weight.table, weight._placement, None
    table.bank.flush()
    if as_entries:
        assert isinstance(table, SparseVariable)
        values, places = table._values_at_one_moment(), pattern_of(table).clone()
    else:
        values, ids = _saved_rows.local_rows(placement)
        places = None if ids is None else torch.from_numpy(ids)
    parameter = nn.Parameter(
        torch.from_numpy(values).to(weight.device, weight.dtype), weight.requires_grad
    )
    return parameter, None if places is None else places.to(weight.device)


def _make_local(module: Any, table: Table | None, places: Tensor | None) -> None:
    kind = type(module)
    if table is not None and isinstance(module, Layer):
        vars(module).update(num_embeddings=table.rows, embedding_dim=table.dim)
        # PyTorch has no sparse gradient for the maximum.
        vars(module)["sparse"] &= getattr(module, "mode", None) != "max"
    if table is not None and table.rows is None:
        module.__class__ = _OPEN_TWINS[kind]
        module._take_spec(table, places)
        return
    module.__class__ = _TWINS.get(kind, kind)
    if isinstance(table, SparseVariable) and places is not None:
        module.register_buffer("indices", places)
        module.shape = table.shape
