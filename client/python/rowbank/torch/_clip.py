"""Gradient clipping over dense parameters and tables together."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from rowbank._sparse import SparseVariable
from rowbank._table import Table
from rowbank.torch._entries import joined_entries
from rowbank.torch._parts import Sparse, joined
from rowbank.torch._tensors import eager
from rowbank.torch._weight import split


@eager
def clip_grad_norm_(
    model: nn.Module | Tensor | Iterable[Any],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """As `torch.nn.utils.clip_grad_norm_`, but it counts and scales the tables' gradients too.

    `model` is a module, or several modules or parameters. Returns the norm before clipping, which
    is what dense embeddings would give: the gradients of duplicate ids are summed first.
    """
    weights, parameters = split(model)
    with torch.no_grad():
        of_tables: dict[Table, list[Tensor]] = {}
        for weight in weights:
            if weight._gradient.parts():
                gradient = weight.grad
                assert gradient is not None
                of_tables.setdefault(weight.table, []).append(gradient)
        dense = [parameter.grad for parameter in parameters if parameter.grad is not None]
        measured = [g.coalesce().values() if g.is_sparse else g for g in dense]
        for table, gradients in of_tables.items():
            if isinstance(table, SparseVariable):
                own = [weight._gradient.parts() for weight in weights if weight.table == table]
                parts = [part for some in own for part in some or ()]
                measured.append(joined_entries(table, parts).values)
            else:
                rows = joined([Sparse(gradient) for gradient in gradients], table.dim)
                measured.append(rows.coalesced().values)
        norm = nn.utils.get_total_norm(
            [g for g in measured if g.numel()], norm_type, error_if_nonfinite, foreach
        )
        nn.utils.clip_grads_with_norm_(parameters, max_norm, norm, foreach)
        factor = (float(max_norm) / (norm + 1e-6)).clamp(max=1).item()
        if factor != 1:
            for gradients in of_tables.values():
                for gradient in gradients:
                    gradient._values().mul_(factor)
    return norm
