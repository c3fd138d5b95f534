"""How a Keras optimizer's rate sets that of a table with its own rule: in proportion."""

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
    schedule_free = getattr(keras.optimizers, "ScheduleFreeAdamW", ())  # Keras 3.12 lacks it.
    if isinstance(optimizer, schedule_free) and optimizer.warmup_steps > 0:
        step = tf.cast(optimizer.iterations + 1, tf.float32)
        rate *= tf.minimum(step / optimizer.warmup_steps, 1.0)
    return rate


def base_rate(variable: TableVariable, first: float) -> float:
    """The Keras rate at which a table learns at its own, for an optimizer that began at `first`.

    A later optimizer with a lower rate, as for fine-tuning, slows the table down in proportion.
    """
    if variable.base_lr is not None:
        return variable.base_lr
    own, earlier = variable.rows.info.optimizer.lr, variable.rows.base_rate
    if not earlier or _same(first, own):
        return first
    return earlier if _same(earlier, own) else max(earlier, first)


def table_rate(variable: TableVariable, rate: float, base: float) -> float:
    """The rate of a table with its own rule, when the Keras optimizer's is `rate`."""
    own = variable.rows.info.optimizer.lr
    if rate == 0:
        return 0.0
    if _same(rate, base):
        return own
    if variable.base_lr is None and rate > base and not (_same(base, own) and base > 0):
        # After a warm-up from 1e-7 to 1e-3, proportion would mean 10,000 times the table's rate.
        raise FailedPreconditionError(
            f"table {variable.rows.info.name!r}: the Keras optimizer's rate rises from {base:g} to "
            f"{rate:g}, so it is not clear when the table should learn at its own lr={own:g}. "
            "Give its layer base_lr=, the Keras rate at which it should, such as a warm-up's peak"
        )
    return own * rate / base


def _same(a: float, b: float) -> bool:
    # Keras keeps rates as float32, and a schedule's arithmetic rounds them further.
    return math.isclose(a, b, rel_tol=4 * float(np.finfo(np.float32).eps))
