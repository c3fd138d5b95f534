"""Turns the arguments of an embedding or of an embedding bag into a lookup."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rowbank._arrays import ArrayLike, Ids, as_floats, as_ids
from rowbank._bags import Bags, Mode
from rowbank._errors import Checking, InvalidArgumentError
from rowbank._keys import Names, as_names
from rowbank.torch._lookup import Input, Request
from rowbank.torch._tracing import refuse_tracing, traced_error


def rows_request(weight: Any, input: ArrayLike, padding: int | None) -> Request:
    """Takes a TableWeight, and its layer's padding_idx."""
    table = weight.table
    _check_traced(weight, input)
    with Checking(table.name):
        if _is_nested(input):
            raise InvalidArgumentError("an Embedding takes no nested tensor; pass its values()")
        given = Input(as_names(table.keys, input))
    return Request(weight, given, _device_of(weight, input), padding=_own_padding(weight, padding))


def bags_request(
    weight: Any,
    input: ArrayLike,
    offsets: ArrayLike | None,
    weights: ArrayLike | None,
    *,
    mode: Mode,
    include_last_offset: bool,
    padding: int | None,
) -> Request:
    table, device = weight.table, _device_of(weight, input)
    _check_traced(weight, input)
    with Checking(table.name):
        ids: Names
        if _is_nested(input):
            if input.layout != torch.jagged or not input.is_contiguous() or offsets is not None:
                raise InvalidArgumentError(
                    "nested input must be contiguous, of layout torch.jagged, and without offsets"
                )
            ids = as_ids(input.values())
            starts: Ids | None = _without_last(as_ids(input.offsets(), "offsets"), len(ids))
            weights = weights.values() if weights is not None and _is_nested(weights) else weights
        else:
            ids = as_names(table.keys, input)
            starts = None if offsets is None else as_ids(offsets, "offsets")
            if include_last_offset and starts is not None and ids.ndim == starts.ndim == 1:
                starts = _without_last(starts, len(ids))
        if weights is not None and mode != "sum":
            raise InvalidArgumentError(f"per_sample_weights need mode 'sum', not {mode!r}")
        padding = _own_padding(weight, padding)
        if padding is not None and isinstance(ids, np.ndarray) and (ids == padding).any():
            ids, starts, weights = _without_padding(ids, starts, weights, padding)
        factors = None if weights is None else as_floats(weights, "per_sample_weights")
        given = Input(ids, mode, starts, factors)
        return Request(weight, given, device, weights if isinstance(weights, Tensor) else None)


def _check_traced(weight: Any, input: ArrayLike) -> None:
    refuse_tracing(weight.table)
    if isinstance(input, torch.fx.Proxy):
        raise traced_error(weight.table.name)


def _device_of(weight: Any, input: ArrayLike) -> torch.device:
    device: torch.device = input.device if isinstance(input, Tensor) else weight.device
    return device


def _own_padding(weight: Any, padding: int | None) -> int | None:
    """Returns the layer's padding id, unless the table sees to that itself."""
    if padding is None or padding == weight.table.padding_id:
        return None
    return padding + weight.table.rows if padding < 0 and weight.table.rows else padding


def _without_padding(
    ids: Ids, starts: Ids | None, weights: ArrayLike | None, padding: int
) -> tuple[Ids, Ids, ArrayLike | None]:
    bags = Bags(ids, starts, weights)
    if len(bags._shape) != 1 or (bags._offsets < 0).any() or (bags._offsets > ids.size).any():
        raise InvalidArgumentError(
            "bags must be the rows of a matrix, or have offsets within their ids"
        )
    kept = ids != padding
    if isinstance(weights, Tensor):
        weights = weights[torch.from_numpy(kept).to(weights.device)]
    elif weights is not None:
        weights = as_floats(weights, "per_sample_weights")[kept]
    kept_before = np.concatenate([[0], np.cumsum(kept.reshape(-1))])
    return ids[kept], kept_before[bags._offsets], weights


def _is_nested(value: ArrayLike) -> bool:
    return isinstance(value, Tensor) and value.is_nested


def _without_last(offsets: Ids, count: int) -> Ids:
    if len(offsets) == 0 or offsets[-1] != count:
        found = f"not {offsets[-1]}" if len(offsets) else "but there are no offsets"
        raise InvalidArgumentError(
            f"with include_last_offset the last offset must be the number of ids, {count}, {found}"
        )
    return offsets[:-1]
