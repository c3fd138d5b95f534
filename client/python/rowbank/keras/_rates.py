"""How a Keras optimizer's rate sets a table's: the two change in proportion."""

import contextlib
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rowbank._errors import FailedPreconditionError
from rowbank.keras._bridge import Tensor
from rowbank.keras._variable import TableVariable


def first_rates(optimizer: keras.Optimizer, given: Any) -> tuple[float, float]:
    """The first rate of an optimizer made with `learning_rate=given`, and one that it moves to.

    A schedule is followed only until it moves, since it may mean nothing past its last step.
    """
    with tf.init_scope():
        if not isinstance(given, keras.optimizers.schedules.LearningRateSchedule):
            rate = float(given() if callable(given) else given)
            return rate, rate
        dtype = optimizer.iterations.dtype
        first = float(given(tf.constant(0, dtype)))
        with contextlib.suppress(LookupError, tf.errors.OpError):
            for power in range(24):
                later = float(given(tf.constant(2**power, dtype)))
                if not _same(later, first):
                    return first, later
        return first, first


def present_rate(optimizer: keras.Optimizer) -> Tensor:
    """The rate of the update under way."""
    rate = tf.cast(tf.convert_to_tensor(optimizer.learning_rate), tf.float32)
    # This optimizer's learning_rate does not show its warm-up.
    if isinstance(optimizer, keras.optimizers.ScheduleFreeAdamW) and optimizer.warmup_steps > 0:
        step = tf.cast(optimizer.iterations + 1, tf.float32)
        rate *= tf.minimum(step / optimizer.warmup_steps, 1.0)
    return rate


def table_rate(variable: TableVariable, rate: float, first: float) -> float:
    """The table's rate, when the Keras optimizer's began at `first` and is now `rate`."""
    own = variable.table.optimizer.lr
    base = first if variable.base_lr is None else variable.base_lr
    if rate == 0:
        return 0.0
    if _same(rate, base):
        return own
    if variable.base_lr is None and rate > base and not (_same(base, own) and base > 0):
        # After a warm-up from 1e-7 to 1e-3, proportion would mean 10,000 times the table's rate.
        raise FailedPreconditionError(
            f"table {variable.table.name!r}: the Keras optimizer's rate rises from {base:g} to "
            f"{rate:g}, so it is not clear when the table should learn at its own lr={own:g}. "
            "Give its layer base_lr=, the Keras rate at which it should, such as a warm-up's peak"
        )
    return own * rate / base


def _same(a: float, b: float) -> bool:
    # Keras keeps rates as float32, and a schedule's arithmetic rounds them further.
    return math.isclose(a, b, rel_tol=4 * float(np.finfo(np.float32).eps))
