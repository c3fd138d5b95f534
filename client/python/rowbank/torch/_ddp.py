"""Makes DistributedDataParallel treat tables as it treats dense parameters.

DDP itself leaves them alone. When it wraps a model, the ranks take up the tables of the first, and
at the end of each backward pass that it synchronizes, the tables' gradients are averaged too.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from rowbank.torch import _internals
from rowbank.torch._gradient import Gradient
from rowbank.torch._ranks import Ranks, group_for
from rowbank.torch._synchronous import average, share_tables
from rowbank.torch._tensors import eager
from rowbank.torch._weight import TableWeight, split, weights_of

_averagers: weakref.WeakKeyDictionary[nn.Module, _Averager] = weakref.WeakKeyDictionary()


def install() -> None:
    register_module_module_registration_hook(_on_wrap)
    if torch.distributed.is_available():
        _internals.before_broadcasts(_share_instead)


def _share_instead(group: Any, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Has the ranks take up the first one's tables, and returns the other tensors."""
    placements = [one._placement for one in tensors if isinstance(one, TableWeight)]
    if placements and (ranks := Ranks.of(group)) is not None:
        own_group = None if group is torch.distributed.group.WORLD else group
        share_tables(ranks, own_group, placements, "broadcast the model")
    return [one for one in tensors if not isinstance(one, TableWeight)]


def _on_wrap(ddp: nn.Module, name: str, model: nn.Module | None) -> None:
    if model is None or name != "module" or not isinstance(ddp, DistributedDataParallel):
        return
    weights, _ = split(model)
    if not weights:
        return
    holders = [
        (path, one) for path, one in model.named_modules(remove_duplicate=False) if weights_of(one)
    ]
    paths = [f"{path}.{name}" for path, holder in holders for name in weights_of(holder)]
    ignored = _internals.hide_from_ddp(ddp, [*paths, *(path.removeprefix(".") for path in paths)])
    dense = [
        one for path, one in model.named_parameters() if path not in ignored and one.requires_grad
    ]
    gradients = [weight._gradient for weight in weights]
    group = group_for(ddp, None)
    if (ranks := Ranks.of(group)) is not None:
        share_tables(ranks, group, [weight._placement for weight in weights], "wrap the model")

    averager = _averagers[ddp] = _Averager(ddp, group, gradients)
    ddp.register_forward_pre_hook(_before_forward)
    # A rank that has used no table must take part all the same.
    for parameter in dense:
        hook = parameter.register_post_accumulate_grad_hook(averager)  # type: ignore[no-untyped-call]
        weakref.finalize(ddp, hook.remove).atexit = False
    for _, holder in holders:
        vars(holder).pop("named_parameters", None)  # That of an earlier wrapper's decoy.
    if not dense:
        averager.decoy = _Decoy(holders[0][1], weights[0].new_zeros(1))


@eager
def _before_forward(ddp: nn.Module, inputs: Any) -> None:
    if (averager := _averagers.get(ddp)) is not None:
        averager.arm()


class _Averager:
    """Is called during a backward pass, and averages the gradients at its end."""

    def __init__(self, ddp: DistributedDataParallel, group: Any, gradients: list[Gradient]) -> None:
        self.decoy: _Decoy | None = None
        self._ddp = weakref.ref(ddp)
        self._group = group
        self._gradients = [weakref.ref(gradient) for gradient in gradients]
        self._armed_at: int | None = None  # The tables' steps at the last forward pass.
        self._queued_in = -1
        for gradient in gradients:
            gradient.after_add = self

    def arm(self) -> None:
        if self.decoy is not None:
            self.decoy.withdraw()
        self._armed_at = self._steps()

    @eager
    def __call__(self, parameter: object = None) -> None:
        if self._queued_in != (backward := _internals.backward_id()) and backward != -1:
            self._queued_in = backward
            _internals.at_end_of_backward(self._average)

    def _own(self) -> list[Gradient]:
        gradients = (reference() for reference in self._gradients)
        return [one for one in gradients if one is not None and one.after_add is self]

    def _steps(self) -> int:
        return sum(gradient.steps for gradient in self._own())

    def _average(self) -> None:
        # A rowbank.torch.Optimizer averages in its step, where no rank needs the whole gradient.
        gradients = [gradient for gradient in self._own() if not gradient.is_owned]
        ddp, ranks = self._ddp(), Ranks.of(self._group)
        if (
            gradients
            and ranks
            and ddp is not None
            and ddp.require_backward_grad_sync
            and self._armed_at == self._steps()
        ):
            with torch.no_grad():
                average(ranks, gradients)


class _Decoy:
    """Shows DDP a parameter in a model that trains only tables, since it crashes if it finds none.

    That parameter never gets a gradient, so DDP then does nothing.
    """

    def __init__(self, module: nn.Module, zero: torch.Tensor) -> None:
        self._module = module
        self._parameter = nn.Parameter(zero)
        vars(module)["named_parameters"] = self._named_parameters

    def _named_parameters(self, prefix: str = "", recurse: bool = True, **options: Any) -> Any:
        yield from type(self._module).named_parameters(self._module, prefix, recurse, **options)
        if not recurse:  # As DDP asks.
            yield "decoy", self._parameter

    def withdraw(self) -> None:
        vars(self._module).pop("named_parameters", None)
