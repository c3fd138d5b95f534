"""Lets any of PyTorch's optimizers step the tables among its parameters.

A hook pushes the tables' gradients before the optimizer's own work, so a step that is refused has
changed nothing. It then hides them until the step has ended, and the optimizer passes them over.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from rowbank._errors import FailedPreconditionError, InvalidArgumentError
from rowbank.torch import _rules, _step
from rowbank.torch._grad_tensor import Access
from rowbank.torch._gradient import Gradient
from rowbank.torch._optimizer_state import base_lr_in
from rowbank.torch._ranks import Ranks
from rowbank.torch._step import Member
from rowbank.torch._stepper import Stepper
from rowbank.torch._tensors import eager
from rowbank.torch._updates import Settings, Update
from rowbank.torch._weight import TableWeight

_Group = dict[str, Any]


@dataclass
class _Record:
    """What is kept for one optimizer. It must not refer to that."""

    hook: RemovableHandle | None = None
    steppers: dict[Any, Stepper] = field(default_factory=dict)
    hidden: list[Gradient] = field(default_factory=list)


_records: weakref.WeakKeyDictionary[torch.optim.Optimizer, _Record] = weakref.WeakKeyDictionary()


def install() -> None:
    register_optimizer_step_pre_hook(_before_any_step)


@eager
def _before_any_step(optimizer: torch.optim.Optimizer, *call: object) -> None:
    if next(_weights_in(optimizer), None) is None:
        return
    # The optimizer's own hooks run after the global ones, and may still change the gradients.
    record = _records.setdefault(optimizer, _Record())
    if record.hook is None:
        optimizer.register_step_post_hook(_after_step)
    else:
        record.hook.remove()
    record.hook = optimizer.register_step_pre_hook(_before_step)


@eager
def _before_step(
    optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    by_position = len(args) > 1
    closure = args[1] if by_position else kwargs.get("closure")
    if isinstance(optimizer, torch.optim.LBFGS):
        _refuse_several_evaluations(optimizer)
    if not callable(closure):
        _step_tables(optimizer)
        return None
    calls = 0

    def closure_and_tables() -> Any:
        nonlocal calls
        if (calls := calls + 1) > 1:
            _refuse_several_evaluations(optimizer)
        loss = closure()
        _step_tables(optimizer)
        return loss

    if by_position:
        return (args[0], closure_and_tables, *args[2:]), kwargs
    return args, kwargs | {"closure": closure_and_tables}


@eager
def _after_step(optimizer: torch.optim.Optimizer, *call: object) -> None:
    record = _records[optimizer]
    while record.hidden:
        record.hidden.pop().hidden_by = None


def _weights_in(optimizer: torch.optim.Optimizer) -> Iterator[tuple[_Group, int, TableWeight]]:
    for group in optimizer.param_groups:
        for place, one in enumerate(group["params"]):
            if isinstance(one, TableWeight) and one._access is not Access.OWNER:
                yield group, place, one


def _refuse_several_evaluations(optimizer: torch.optim.Optimizer) -> None:
    name = next(_weights_in(optimizer))[2].table.name
    raise InvalidArgumentError(
        f"table {name!r} cannot be stepped by {type(optimizer).__name__}, which evaluates the "
        "model more than once in a step. Leave the table out of that optimizer's parameters"
    )


@eager
def _step_tables(optimizer: torch.optim.Optimizer) -> None:
    record = _records[optimizer]
    by_stepper: dict[Stepper, list[tuple[_Group, TableWeight]]] = {}
    gradients = []
    for group, place, weight in list(_weights_in(optimizer)):
        gradient = weight._gradient
        if gradient.hidden_by is not None and gradient.hidden_by != id(optimizer):
            continue  # An optimizer that wraps this one has stepped it.
        _refuse_shared_data(optimizer, weight)
        gradients.append(gradient)
        if gradient.is_owned:
            if weight._access is Access.MODEL:
                # From now on, this optimizer's zero_grad() can be told from the model's.
                optimizer.state.pop(weight, None)
                group["params"][place] = weight._for_optimizer(Access.OTHER)
        elif gradient.hidden_by is None and (weight._wants_grad or gradient.sum is not None):
            gradient.stepper = _stepper_for(record, weight)
            by_stepper.setdefault(gradient.stepper, []).append((group, weight))

    steps = [(stepper, _members(optimizer, own)) for stepper, own in by_stepper.items()]
    done: list[Update] = []
    try:
        if _unscale(optimizer, [member.weight for _, members in steps for member in members]):
            for stepper, members in steps:
                _step.step(optimizer, stepper, members.copy, [one.weight for one in members], done)
        record.hidden.extend(gradients)
        for gradient in gradients:
            gradient.hidden_by = id(optimizer)
    except BaseException:
        for update in done:
            update.discard()
        raise


def _refuse_shared_data(optimizer: torch.optim.Optimizer, weight: TableWeight) -> None:
    storage, address = weight._gradient.data_source
    if storage() is None:
        return
    others = (one for group in optimizer.param_groups for one in group["params"])
    if any(type(one) is torch.nn.Parameter and one.data_ptr() == address for one in others):
        raise FailedPreconditionError(
            f"table {weight.table.name!r} was assigned the data of another parameter, whose "
            "memory it cannot share, so nothing was stepped. Tie the two with `other.weight = "
            "layer.weight`, or assign a clone"
        )


def _stepper_for(record: _Record, weight: TableWeight) -> Stepper:
    placement = weight._placement
    if (
        placement.follows_optimizer
        and weight._gradient.after_add is None
        and not placement.alone
        and Ranks.of(None)
    ):
        raise FailedPreconditionError(
            f"table {placement.name!r} is shared by all ranks, but its model is not wrapped in "
            "DistributedDataParallel, so nothing was stepped. Wrap it, or step the table with "
            "rowbank.torch.Optimizer"
        )
    key = "alone" if placement.alone else placement.group
    if key not in record.steppers:
        record.steppers[key] = (
            Stepper(False, None) if placement.alone else Stepper(None, placement.group)
        )
    return record.steppers[key]


def _unscale(optimizer: torch.optim.Optimizer, weights: list[TableWeight]) -> bool:
    """Does what a GradScaler leaves to a fused optimizer. Returns whether to step at all."""
    found_inf, scale = (getattr(optimizer, name, None) for name in ("found_inf", "grad_scale"))
    if found_inf is not None and found_inf:
        return False
    for weight in weights if scale is not None else ():
        if (total := weight._gradient.sum) is not None:
            total.values().div_(scale.item())  # type: ignore[union-attr]
    return True


def _members(
    optimizer: torch.optim.Optimizer, weights: list[tuple[_Group, TableWeight]]
) -> list[Member]:
    of_groups: dict[int, Settings] = {}
    members = []
    for group, weight in weights:
        table = weight.table
        if weight._placement.follows_optimizer:
            if id(group) not in of_groups:
                of_groups[id(group)] = _rules.settings_of(optimizer, group, table.name)
            members.append(Member(weight, of_groups[id(group)]))
        elif group.get("lr") is None:  # Some optimizers work out their rates themselves.
            members.append(Member(weight, Settings(None)))
        else:
            rate = _rules.checked_rate(group["lr"])
            base = (
                base_lr_in(optimizer.state.get(weight))
                or _rules.first_rate(optimizer, group)
                or rate
            )
            lr = 0.0 if rate == 0 else None if rate == base else table.optimizer.lr * rate / base
            members.append(Member(weight, Settings(lr, maximize=bool(group.get("maximize"))), base))
    return members
