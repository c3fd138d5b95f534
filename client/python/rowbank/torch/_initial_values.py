"""Computes a table's initial values by docs/hashes.md, in operations that can be exported."""

import numpy as np
import torch
from torch import Tensor

from rowbank._spec import Constant, Initializer, Normal, TruncatedNormal, Uniform

_LOW_32 = 0xFFFFFFFF
# The coefficients of the inverse error function, from the lowest power.
_INVERSE = (
    *(2.1233244, 1.3951879, 0.25381535, -0.16035949, -0.008852786),
    *(0.04833825, -0.0077137672, -0.011417985, 0.0058157374, -0.0008375633),
)
_TRUNCATED_MASS = 0.954497


def mixed_seed(seed: int) -> int:
    """Returns what `initial_values` takes for a table's seed."""
    return int(_mix64(torch.tensor(_signed(seed), device="cpu")))


def initial_values(ids: Tensor, dim: int, init: Initializer, seed: int) -> Tensor:
    """Returns float32 rows, which are the servers' but for the last digit of a logarithm."""
    if not isinstance(init, Uniform | Normal | TruncatedNormal):
        value = init.value if isinstance(init, Constant) else 0
        return torch.full((*ids.shape, dim), value, dtype=torch.float32, device=ids.device)
    key = _mix64(ids + seed)[..., None]
    x = (key + torch.arange(dim, device=ids.device) * 0x9E3779B9) & _LOW_32
    x = ((x ^ (x >> 16)) * 0x85EBCA6B + (key >> 32)) & _LOW_32
    x = ((x ^ (x >> 13)) * 0xC2B2AE35) & _LOW_32
    bits = ((((x ^ (x >> 16)) * 0x85EBCA6B) & _LOW_32) >> 8).float()
    if isinstance(init, Uniform):
        low, high = np.float32(init.low), np.nextafter(np.float32(init.high), np.float32(-np.inf))
        low = np.nextafter(low, np.float32(np.inf)) if float(low) < init.low else low
        return (float(low) + bits * 2.0**-24 * float(high - low)).clamp(max=float(high))
    v = (bits - 8388607.5) * (
        (_TRUNCATED_MASS if isinstance(init, TruncatedNormal) else 1) * 2.0**-23
    )
    t = torch.sqrt(1.5 - torch.log((1 - v) * (1 + v))) - 2
    polynomial = t * _INVERSE[-1] + _INVERSE[-2]
    for coefficient in reversed(_INVERSE[:-2]):
        polynomial = polynomial * t + coefficient
    return init.mean + init.std * (v * polynomial)


def _mix64(x: Tensor) -> Tensor:
    x = x + _signed(0x9E3779B97F4A7C15)
    x = _folded(x, 30) * _signed(0xBF58476D1CE4E5B9)
    x = _folded(x, 27) * _signed(0x94D049BB133111EB)
    return _folded(x, 31)


def _folded(x: Tensor, shift: int) -> Tensor:
    """Returns x ^ (x >> shift) of unsigned numbers, which PyTorch holds as signed ones."""
    return x ^ ((x >> shift) & ((1 << (64 - shift)) - 1))


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number
