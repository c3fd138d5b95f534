"""Translates a Keras optimizer into the rule of a converted table."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import keras
import numpy as np

from rowbank._arrays import Floats
from rowbank._errors import InvalidArgumentError
from rowbank._spec import SGD, Adagrad, Adam, Ftrl, Optimizer

_KINDS = (
    keras.optimizers.SGD,
    keras.optimizers.Adagrad,
    keras.optimizers.Adam,
    keras.optimizers.Ftrl,
)
# The parts of a row's state, by the names of Keras's slots.
_PARTS = {
    SGD: {"momentum": "momentum_buffer"},
    Adagrad: {"accumulator": "sum"},
    Adam: {"momentum": "exp_avg", "velocity": "exp_avg_sq"},
    Ftrl: {"accumulator": "accumulator", "linear": "linear"},
}


def rule_of(optimizer: keras.Optimizer) -> Optimizer | None:
    """Returns the rule at a rate of 1 and without decay, or None if the servers lack it."""
    # A subclass that has its own update_step() has its own rule.
    update = type(optimizer).update_step
    kind = next((one for one in _KINDS if one.update_step is update), None)
    if kind is keras.optimizers.SGD:
        return SGD(1.0, optimizer.momentum, bool(optimizer.nesterov and optimizer.momentum))
    if kind is keras.optimizers.Adagrad:
        # Keras adds epsilon under the root, which is the same as starting that much higher.
        start = optimizer.initial_accumulator_value + optimizer.epsilon
        return Adagrad(1.0, initial_accumulator_value=start, eps=0.0)
    if kind is keras.optimizers.Adam and not optimizer.amsgrad:
        return Adam(1.0, (optimizer.beta_1, optimizer.beta_2), optimizer.epsilon)
    if kind is keras.optimizers.Ftrl:
        return Ftrl(
            1.0,
            optimizer.learning_rate_power,
            optimizer.initial_accumulator_value,
            optimizer.l1_regularization_strength,
            optimizer.l2_regularization_strength,
            optimizer.l2_shrinkage_regularization_strength,
            optimizer.beta,
        )
    return None


def refusal(optimizer: keras.Optimizer, table: str) -> Exception:
    what = type(optimizer).__name__ + (" with amsgrad" if getattr(optimizer, "amsgrad", 0) else "")
    return InvalidArgumentError(
        f"table {table!r} cannot be stepped by {what}, so nothing was stepped. The servers have "
        "the rules of SGD, Adagrad, Adam, AdamW and Ftrl. Use one of those, or give the table a "
        "rule of its own, as in convert(model, bank, optimizer=rowbank.Adagrad())"
    )


def weight_decay_of(optimizer: keras.Optimizer, stand_in: keras.Variable) -> Any:
    """Returns the share of the rate by which Keras would shrink this weight at each step."""
    if not optimizer._use_weight_decay(stand_in):
        return 0.0
    is_adamw = isinstance(optimizer, keras.optimizers.Muon) and optimizer._should_use_adamw(
        stand_in
    )
    decay = optimizer.weight_decay
    decay = getattr(optimizer, "adam_weight_decay", decay) if is_adamw else decay
    return 0.0 if decay is None else decay


def has_rate_in_state(rule: Optimizer) -> bool:
    """Keras's momentum adds up the gradients times their rates, so those are what is pushed."""
    return isinstance(rule, SGD) and rule.momentum != 0


@functools.lru_cache(maxsize=64)
def with_decay(rule: Optimizer, decay: float) -> Optimizer:
    return dataclasses.replace(rule, weight_decay=decay, decoupled_weight_decay=True)  # type: ignore[call-arg]


def parts_of(rule: Optimizer) -> dict[str, str]:
    return {} if isinstance(rule, SGD) and not rule.momentum else _PARTS[type(rule)]


def initial_part(rule: Optimizer, part: str) -> float:
    return 0.0 if part == "linear" else getattr(rule, "initial_accumulator_value", 0.0)


def as_slot(rule: Optimizer, part: Floats) -> Floats:
    return -part if isinstance(rule, SGD) else part


def from_slot(rule: Optimizer, slot: Floats, epsilon: float) -> Floats:
    if isinstance(rule, Adagrad):
        # Keras's own accumulator lacks the epsilon, and a program may have set it below its start.
        start = np.float32(rule.initial_accumulator_value)
        is_below = slot < np.float32(rule.initial_accumulator_value - epsilon)
        return np.maximum(slot, np.where(is_below, np.float32(epsilon), start))
    return as_slot(rule, slot)
