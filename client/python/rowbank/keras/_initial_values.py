"""Computes a table's initial values by docs/internals/hashes.md, in exportable operations."""

import numpy as np
import tensorflow as tf

from rowbank._initial_values import Random, constant_value, from_bits, polynomial
from rowbank._spec import Initializer
from rowbank.keras._bridge import Tensor

_SQRT_HALF_BITS = 0x3F3504F3


def initial_values(ids: Tensor, dim: int, init: Initializer, seed: int) -> Tensor:
    """Returns the servers' float32 rows, before a 16-bit table rounds them.

    They match bit for bit, except that TensorFlow flushes subnormals and XLA rounds differently.
    """
    ids = tf.convert_to_tensor(ids, tf.int64)
    shape = tf.concat([tf.shape(ids, tf.int64), [dim]], 0)
    if isinstance(init, Random):
        bits = tf.cast(_random_bits(tf.reshape(ids, [-1, 1]), dim, seed), tf.float32)
        rows = from_bits(bits, init, log=_log, sqrt=tf.sqrt, minimum=tf.minimum, barrier=_barrier)
        values = tf.reshape(rows, shape)
    else:
        values = tf.fill(shape, np.float32(constant_value(init)))
    values.set_shape(ids.shape.concatenate([dim]))
    return values


def xorshift(x: Tensor, shift: int) -> Tensor:
    return x ^ tf.bitwise.right_shift(x, shift)


def _random_bits(ids: Tensor, dim: int, seed: int) -> Tensor:
    key = _mix64(_mix64(tf.constant(seed, tf.uint64)) + tf.bitcast(ids, tf.uint64))
    x = tf.cast(key, tf.uint32) + np.arange(dim, dtype=np.uint32) * np.uint32(0x9E3779B9)
    x = xorshift(x, 16) * 0x85EBCA6B + tf.cast(tf.bitwise.right_shift(key, 32), tf.uint32)
    x = xorshift(x, 13) * 0xC2B2AE35
    return tf.bitwise.right_shift(xorshift(x, 16) * 0x85EBCA6B, 8)


def _mix64(x: Tensor) -> Tensor:
    x = xorshift(x + 0x9E3779B97F4A7C15, 30) * 0xBF58476D1CE4E5B9
    x = xorshift(x, 27) * 0x94D049BB133111EB
    return xorshift(x, 31)


def _log(x: Tensor) -> Tensor:
    u = tf.bitcast(x, tf.int32) + (0x3F800000 - _SQRT_HALF_BITS)
    exponent = tf.cast(tf.bitwise.right_shift(u, 23) - 127, tf.float32)
    mantissa = tf.bitcast((u & 0x7FFFFF) + _SQRT_HALF_BITS, tf.float32)
    s = (mantissa - 1) / (mantissa + 1)
    return exponent * 0.6931472 + s * polynomial(s * s, (2, 2 / 3, 2 / 5, 2 / 7))


def _barrier(x: Tensor) -> Tensor:
    # Grappler removes Identity and StopGradient before it reassociates, but not this.
    return tf.ensure_shape(x, x.shape)
