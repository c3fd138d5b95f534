"""Computes a table's initial values by docs/internals/hashes.md, in exportable operations."""

import torch
from torch import Tensor

from rowbank._initial_values import Random, constant_value, from_bits
from rowbank._spec import Initializer

_LOW_32 = 0xFFFFFFFF


def mixed_seed(seed: int) -> int:
    """Returns what `initial_values` takes for a table's seed."""
    return int(_mix64(torch.tensor(_signed(seed), device="cpu")))


def initial_values(ids: Tensor, dim: int, init: Initializer, seed: int) -> Tensor:
    """Returns float32 rows, which are the servers' but for the last digit of a logarithm."""
    if not isinstance(init, Random):
        value = constant_value(init)
        return torch.full((*ids.shape, dim), value, dtype=torch.float32, device=ids.device)
    key = _mix64(ids + seed)[..., None]
    x = (key + torch.arange(dim, device=ids.device) * 0x9E3779B9) & _LOW_32
    x = ((x ^ (x >> 16)) * 0x85EBCA6B + (key >> 32)) & _LOW_32
    x = ((x ^ (x >> 13)) * 0xC2B2AE35) & _LOW_32
    bits = ((((x ^ (x >> 16)) * 0x85EBCA6B) & _LOW_32) >> 8).float()
    values: Tensor = from_bits(bits, init, log=torch.log, sqrt=torch.sqrt, minimum=torch.clamp_max)
    return values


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
