"""Lets DistributedDataParallel wrap a model that trains nothing but tables.

Tables hide their markers from it, and it crashes the process if it finds no parameter at all. So
in such a model one table shows it a decoy. That never gets a gradient, and DDP then does nothing.
"""

import torch
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook

from rowbank.torch._weight import split


def install() -> None:
    register_module_module_registration_hook(_place_decoy)


def _place_decoy(parent: nn.Module, name: str, model: nn.Module | None) -> None:
    if model is None or not isinstance(parent, nn.parallel.DistributedDataParallel):
        return
    ignored = getattr(parent, "parameters_to_ignore", ())
    weights, _ = split(model)
    _, dense = split(one for place, one in model.named_parameters() if place not in ignored)
    for weight in weights:
        weight._decoys = []
    if weights and not any(parameter.requires_grad for parameter in dense):
        first = weights[0]
        first._decoys = [nn.Parameter(torch.zeros(1, dtype=first.dtype, device=first.device))]
