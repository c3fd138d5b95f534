"""How a Keras optimizer's rate sets a table's: the two change in proportion."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rowbank._errors import FailedPreconditionError
from rowbank.keras._variable import TableVariable


def first_rates(optimizer: keras.Optimizer, given: Any) -> tuple[float, float]:
    """The rates of the first two steps of an optimizer made with `learning_rate=given`."""
    with tf.init_scope():
        if isinstance(given, keras.optimizers.schedules.LearningRateSchedule):
            dtype = optimizer.iterations.dtype
            return float(given(tf.constant(0, dtype))), float(given(tf.constant(1, dtype)))
        rate = float(given() if callable(given) else given)
        return rate, rate


def table_rate(variable: TableVariable, rate: float, first: float) -> float:
    """The table's rate, when the Keras optimizer's began at `first` and is now `rate`."""
    own = variable.table.optimizer.lr
    base = first if variable.base_lr is None else variable.base_lr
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
