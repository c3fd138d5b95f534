"""Translates the settings of PyTorch's optimizers into those of a table."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rowbank._arrays import as_float
from rowbank._errors import InvalidArgumentError
from rowbank._spec import SGD, Adagrad, Adam
from rowbank._spec import Optimizer as Rule
from rowbank.torch._updates import Settings

_KINDS = (torch.optim.SGD, torch.optim.Adagrad, torch.optim.Adam, torch.optim.SparseAdam)
_UNSUPPORTED_OPTIONS = ("amsgrad", "dampening", "differentiable")


def checked_rate(rate: Any) -> float:
    number = as_float(rate.reshape(()) if isinstance(rate, Tensor) else rate, "lr")
    if not 0 <= number < math.inf:
        raise InvalidArgumentError(f"lr must be finite and not negative, but is {rate}")
    return number


def settings_of(optimizer: torch.optim.Optimizer, group: dict[str, Any], table: str) -> Settings:
    """Returns the rule by which a group steps its parameters, for a table without its own."""
    kind = _kind_of(type(optimizer).step)
    option = next((name for name in _UNSUPPORTED_OPTIONS if group.get(name)), None)
    if kind is None or option is not None:
        what = type(optimizer).__name__ + ("" if kind is None else f" with {option}")
        raise InvalidArgumentError(
            f"table {table!r} cannot be stepped by {what}, so nothing was stepped. The servers "
            "have the rules of SGD, Adagrad, Adam, AdamW and SparseAdam. Use one of those, or give "
            "the table a rule of its own, as in convert(model, bank, optimizer=rowbank.Adagrad())"
        )
    lr, decay = checked_rate(group["lr"]), float(group.get("weight_decay", 0))
    if kind is torch.optim.SGD:
        momentum = float(group["momentum"])
        rule = _made(SGD, lr, momentum, bool(group["nesterov"] and momentum), weight_decay=decay)
    elif kind is torch.optim.Adagrad:
        initial = optimizer.defaults["initial_accumulator_value"]  # PyTorch ignores a group's own.
        rule = _made(Adagrad, lr, float(group["lr_decay"]), decay, initial, float(group["eps"]))
    else:
        betas, eps = tuple(map(float, group["betas"])), float(group["eps"])
        decoupled = bool(group.get("decoupled_weight_decay"))
        rule = _made(Adam, lr, betas, eps, decay, decoupled_weight_decay=decoupled)
    return Settings(lr, rule, kind is torch.optim.Adam, bool(group.get("maximize")))


@functools.lru_cache(maxsize=16)
def _kind_of(step: Callable[..., Any]) -> type | None:
    """A subclass that has its own step() has its own rule."""
    return next((one for one in _KINDS if inspect.unwrap(one.step) is inspect.unwrap(step)), None)


@functools.lru_cache(maxsize=64)
def _made(kind: Callable[..., Rule], *settings: Any, **options: Any) -> Rule:
    """Spares each step the checks of a rule's settings."""
    return kind(*settings, **options)


def first_rate(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> float:
    """Returns the group's rate at which a table with its own rule learns at its own rate."""
    if "initial_lr" in group:
        return checked_rate(group["initial_lr"])
    rate = checked_rate(group["lr"])
    # A warm-up by hand may have lowered all rates before the first step.
    if all(other["lr"] == group["lr"] for other in optimizer.param_groups):
        return max(rate, checked_rate(optimizer.defaults.get("lr", rate)))
    return rate
