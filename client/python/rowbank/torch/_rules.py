"""Translates the settings of PyTorch's optimizers into those of a table."""

from __future__ import annotations

import inspect
import math
from typing import Any

import torch
from torch import Tensor

from rowbank._arrays import as_float
from rowbank._errors import InvalidArgumentError
from rowbank._spec import SGD, Adagrad, Adam
from rowbank.torch._updates import Settings

_KINDS = (torch.optim.SGD, torch.optim.Adagrad, torch.optim.Adam, torch.optim.SparseAdam)
_UNSUPPORTED_OPTIONS = ("amsgrad", "dampening", "differentiable")


def checked_rate(rate: Any) -> float:
    number = as_float(rate.reshape(()) if isinstance(rate, Tensor) else rate, "lr")
    if not 0 <= number < math.inf:
        raise InvalidArgumentError(f"lr must be finite and not negative, but is {rate}")
    return number


def settings_of(optimizer: torch.optim.Optimizer, group: dict[str, Any], table: str) -> Settings:
    """Returns the rule by which a group steps its parameters, for a table that has none of its own."""
    # A subclass that has its own step() has its own rule.
    step = inspect.unwrap(type(optimizer).step)
    kind = next((one for one in _KINDS if inspect.unwrap(one.step) is step), None)
    option = next((name for name in _UNSUPPORTED_OPTIONS if group.get(name)), None)
    if kind is None or option is not None:
        what = type(optimizer).__name__ + ("" if kind is None else f" with {option}")
        raise InvalidArgumentError(
            f"table {table!r} cannot be stepped by {what}, so nothing was stepped. The servers have "
            "the rules of SGD, Adagrad, Adam, AdamW and SparseAdam. Use one of those, or give the "
            "table a rule of its own, as in convert(model, bank, optimizer=rowbank.Adagrad())"
        )
    lr, decay, maximize = (
        checked_rate(group["lr"]),
        group.get("weight_decay", 0),
        bool(group.get("maximize")),
    )
    if kind is torch.optim.SGD:
        nesterov = bool(group["nesterov"] and group["momentum"])
        return Settings(
            lr, SGD(lr, group["momentum"], nesterov, weight_decay=decay), maximize=maximize
        )
    if kind is torch.optim.Adagrad:
        initial = optimizer.defaults["initial_accumulator_value"]  # PyTorch ignores a group's own.
        return Settings(
            lr, Adagrad(lr, group["lr_decay"], decay, initial, group["eps"]), maximize=maximize
        )
    decoupled = bool(group.get("decoupled_weight_decay"))
    rule = Adam(lr, tuple(group["betas"]), group["eps"], decay, decoupled_weight_decay=decoupled)
    return Settings(lr, rule, corrects_eps=kind is torch.optim.Adam, maximize=maximize)


def first_rate(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> float:
    """Returns the group's rate at which a table with its own rule learns at its own rate."""
    if "initial_lr" in group:
        return checked_rate(group["initial_lr"])
    rate = checked_rate(group["lr"])
    # A warm-up by hand may have lowered all rates before the first step.
    if all(other["lr"] == group["lr"] for other in optimizer.param_groups):
        return max(rate, checked_rate(optimizer.defaults.get("lr", rate)))
    return rate
