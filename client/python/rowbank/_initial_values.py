"""What the frameworks share in computing a table's initial values by docs/internals/hashes.md."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from rowbank._spec import Constant, Initializer, Normal, TruncatedNormal, Uniform

Random: TypeAlias = Uniform | Normal | TruncatedNormal
_Floats: TypeAlias = Any  # A float32 tensor of any framework.

# The coefficients of the inverse error function, from the lowest power.
_INVERSE = (
    *(2.1233244, 1.3951879, 0.25381535, -0.16035949, -0.008852786),
    *(0.04833825, -0.0077137672, -0.011417985, 0.0058157374, -0.0008375633),
)
_TRUNCATED_MASS = 0.954497


def constant_value(init: Initializer) -> float:
    """Returns the value of an initializer that is not `Random`."""
    return init.value if isinstance(init, Constant) else 0.0


def from_bits(
    bits: _Floats,
    init: Random,
    *,
    log: Callable[[_Floats], _Floats],
    sqrt: Callable[[_Floats], _Floats],
    minimum: Callable[[_Floats, float], _Floats],
    barrier: Callable[[_Floats], _Floats] = lambda x: x,
) -> _Floats:
    """Returns the values for numbers of 24 random bits, given as float32.

    `barrier` is an identity that keeps a graph optimizer from reassociating across it.
    """
    if isinstance(init, Uniform):
        low, high = np.float32(init.low), np.nextafter(np.float32(init.high), np.float32(-np.inf))
        low = np.nextafter(low, np.float32(np.inf)) if float(low) < init.low else low
        return minimum(float(low) + barrier(bits * 2.0**-24) * float(high - low), float(high))
    mass = _TRUNCATED_MASS if isinstance(init, TruncatedNormal) else 1
    v = (bits - 8388607.5) * (mass * 2.0**-23)
    t = sqrt(1.5 - barrier(log((1 - v) * (1 + v)))) - 2
    return init.mean + init.std * barrier(v * polynomial(t, _INVERSE))


def polynomial(x: _Floats, coefficients: Sequence[float]) -> _Floats:
    """Horner's rule, for two or more coefficients from the lowest power."""
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = x * result + coefficient
    return result
