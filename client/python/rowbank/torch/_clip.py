"""Gradient clipping over dense parameters and tables together."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rowbank._bank import SparseVariable, Table
from rowbank.torch._entries import joined_entries
from rowbank.torch._parts import Part, joined
from rowbank.torch._ranks import Ranks
from rowbank.torch._synchronous import mean_norms
from rowbank.torch._tensors import eager
from rowbank.torch._weight import TableWeight, split


@eager
def clip_grad_norm_(
    model: nn.Module | Tensor | Iterable[Any],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """As `torch.nn.utils.clip_grad_norm_`, but it takes a model, and sparse gradients too.

    `model` is a module, or several modules or parameters. Returns the norm before clipping, which
    is what dense embeddings would give: the gradients of duplicate ids are summed first.

    With synchronous steps every rank must call it, with a gradient or without. It then measures the
    mean of the ranks' gradients of tables, as DistributedDataParallel leaves in dense parameters.
    """
    weights, parameters = split(model)
    with torch.no_grad():
        dense = [parameter.grad for parameter in parameters if parameter.grad is not None]
        measured = [g.coalesce().values() if g.is_sparse else g for g in dense]
        measured += _measured(weights, float(norm_type))
        norm = nn.utils.get_total_norm(
            [g for g in measured if g.numel()], norm_type, error_if_nonfinite, foreach
        )
        nn.utils.clip_grads_with_norm_(parameters, max_norm, norm, foreach)
        factor = (float(max_norm) / (norm + 1e-6)).clamp(max=1).item()
        if factor != 1:
            for weight in weights:
                if (total := weight._gradient.sum) is not None and total.parts:
                    total.values().mul_(factor)
    return norm


def _measured(weights: list[TableWeight], norm_type: float) -> list[Tensor]:
    """Returns, for each table, a tensor whose norm is that of the table's gradient."""
    by_group: dict[Any, dict[Table, list[Part]]] = {}
    for weight in weights:
        total = weight._gradient.sum
        ranks = None if total is not None and total.averaged else weight._gradient.ranks()
        tables = by_group.setdefault(None if ranks is None else ranks.group, {})
        tables.setdefault(weight.table, []).extend(total.parts if total else ())
    measured = []
    for table, parts in by_group.pop(None, {}).items():
        if parts and isinstance(table, SparseVariable):
            measured.append(joined_entries(table, parts).values)
        elif parts:
            measured.append(joined(parts, table.dim).without(table.padding_id).coalesced().values)
    for group, tables in by_group.items():
        for norms in mean_norms(Ranks(group), tables, norm_type):
            measured.append(torch.tensor(norms, dtype=torch.float32, device="cpu"))
    return measured
