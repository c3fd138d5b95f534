"""Cuts a table's gradient into a share for each rank, and merges the shares that a rank receives.

A row belongs to one rank, which adds what all ranks have for it in rank order. So the sums do not
depend on timing, and each row is pushed once.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray

from rowbank import _positions
from rowbank._arrays import Floats, Ids, empty
from rowbank._bank import SparseVariable, Table
from rowbank._entries import PatternValues
from rowbank._errors import Checking, InvalidArgumentError, OutOfRangeError
from rowbank._extension import native
from rowbank._keys import Keys, as_keys, named, pack_keys, unpack_keys
from rowbank.torch._entries import Entries, joined_entries
from rowbank.torch._parts import Part, Rows, joined
from rowbank.torch._ranks import Bytes, Message
from rowbank.torch._tensors import read

# Multiplying by an odd number permutes the ids, and this one spreads any run of them evenly. Each
# rank owns a range of the products, so one sort both finds duplicates and groups by owner.
_SPREAD = np.uint64(0x9E3779B97F4A7C15)
_UNSPREAD = np.uint64(pow(int(_SPREAD), -1, 2**64))
# The least magnitude that each type rounds to infinity.
_TOO_LARGE = {"float32": np.inf, "float16": 65520.0, "bfloat16": float.fromhex("0x1.ffp127")}

ARRAYS_PER_SHARE = 3  # Places, values and keys.
_NO_KEYS = np.empty(0, np.uint8)


class Share(NamedTuple):
    """The mean gradient of one rank's rows."""

    gradient: Any  # As Bank.push takes it.
    values: Floats  # Each of its numbers once.


def cut(
    table: Table, parts: Sequence[Part], keys: Sequence[Keys], ranks: int, divisor: int
) -> list[Message]:
    """Returns each rank's rows, summed and divided by `divisor`. Any `keys` go with their ids."""
    if isinstance(table, SparseVariable):
        return [(*share, _NO_KEYS) for share in _cut_entries(table, parts, ranks, divisor)]
    rows = joined(parts, table.dim).without(table.padding_id)
    places, sums = _summed(rows.ids.view(np.uint64) * _SPREAD, read(rows.values))
    sums /= divisor
    firsts = np.array([(rank << 64) // ranks for rank in range(ranks)], np.uint64)
    bounds = [*places.searchsorted(firsts).tolist(), len(places)]
    texts = cast(Keys, named(_ids_at(places), keys)).texts() if keys else []
    return [(places[a:b], sums[a:b], _packed(texts[a:b])) for a, b in itertools.pairwise(bounds)]


def merge(table: Table, messages: Sequence[Sequence[Bytes]], rank: int) -> Share:
    """Adds up what each rank's `cut` had for this one."""
    if isinstance(table, SparseVariable):
        return _merge_entries(table, messages, rank)
    ids, sums, keys = _merge_rows(table, messages)
    return Share((named(ids, keys), sums), sums)


def merge_whole(table: Table, messages: Sequence[Sequence[Bytes]]) -> tuple[Any, list[Keys]]:
    """Adds up what each rank has cut for a single rank, to a part of a gradient with its keys."""
    if not isinstance(table, SparseVariable):
        ids, sums, keys = _merge_rows(table, messages)
        return Rows(ids, torch.from_numpy(sums)), keys
    each = [
        (one[0].view(np.int64), torch.from_numpy(one[1].view(np.float32).copy()))
        for one in messages
    ]
    parts = [Entries(table, at if len(at) == len(values) else None, values) for at, values in each]
    return joined_entries(table, parts), []


def _merge_rows(
    table: Table, messages: Sequence[Sequence[Bytes]]
) -> tuple[Ids, Floats, list[Keys]]:
    places, sums = _summed(
        np.concatenate([message[0] for message in messages]).view(np.uint64),
        *(message[1].view(np.float32).reshape(-1, table.dim) for message in messages),
    )
    keys = [unpack_keys(message[2].tobytes()) for message in messages if len(message[2])]
    return _ids_at(places), sums, keys


def check(table: Table, share: Share) -> None:
    """Refuses what the push would, while it is still possible that no rank pushes."""
    if not share.values.size:
        return
    is_dense = not isinstance(table, SparseVariable)
    dtype = table.bank.wire_dtype if is_dense else "float32"
    with Checking(table.name, write=True):
        largest = float(np.maximum(share.values.max(), -share.values.min()))
        if not np.isfinite(largest):
            raise InvalidArgumentError("the gradient of some rank is not finite")
        if largest >= _TOO_LARGE[dtype]:
            raise InvalidArgumentError(f"a gradient of {largest:g} does not fit wire_dtype {dtype}")
        if is_dense and table.rows is not None:
            ids = share.gradient[0]
            if len(outside := ids[(ids < 0) | (ids >= table.rows)]):
                raise OutOfRangeError(f"id {outside[0]} is out of range [0, {table.rows})")


def norm_of(share: Share, norm_type: float) -> float | None:
    """Returns None for an empty share, whose norm must not count as a zero."""
    if not share.values.size:
        return None
    return float(torch.linalg.vector_norm(torch.from_numpy(share.values), norm_type))


def _ids_at(places: NDArray[np.uint64]) -> Ids:
    return (places * _UNSPREAD).view(np.int64)


def _packed(texts: list[str]) -> Bytes:
    return np.frombuffer(pack_keys([as_keys(texts)]), np.uint8) if texts else _NO_KEYS


def _summed(places: NDArray[np.uint64], *runs: Floats) -> tuple[NDArray[np.uint64], Floats]:
    """The distinct places, rising, and the sum of each one's rows, in the order given."""
    distinct, targets = np.unique(places, return_inverse=True)
    sums = empty(len(distinct), runs[0].shape[1])
    sums.fill(0)
    start = 0
    for rows in runs:
        if len(rows):
            native.add_rows(targets[start : start + len(rows)], rows, sums)
        start += len(rows)
    return distinct, sums


def _bounds(variable: SparseVariable, ranks: int) -> list[int]:
    """Cuts the pattern into nearly equal runs of whole rows, since a push steps whole rows."""
    rows = variable.row_indices
    if not len(rows):
        return [0] * (ranks + 1)
    return [*rows.searchsorted(rows[np.arange(ranks) * len(rows) // ranks]).tolist(), len(rows)]


def _cut_entries(
    variable: SparseVariable, parts: Sequence[Part], ranks: int, divisor: int
) -> list[Message]:
    entries = joined_entries(variable, parts)
    values, bounds = read(entries.values) / np.float32(divisor), _bounds(variable, ranks)
    if entries.positions is None:  # Values without positions stand for a rank's whole run.
        return [(np.empty(0, np.int64), values[a:b]) for a, b in itertools.pairwise(bounds)]
    bounds = entries.positions.searchsorted(bounds).tolist()
    return [(entries.positions[a:b], values[a:b]) for a, b in itertools.pairwise(bounds)]


def _merge_entries(
    variable: SparseVariable, messages: Sequence[Sequence[Bytes]], rank: int
) -> Share:
    each: list[tuple[Ids, Floats]] = [
        (message[0].view(np.int64), message[1].view(np.float32)) for message in messages
    ]
    with np.errstate(all="ignore"):  # An overflow is for check() or a GradScaler to report.
        if all(len(positions) == len(values) for positions, values in each):
            positions, sums = _positions.summed(*map(np.concatenate, zip(*each, strict=True)))
            return Share(_positions.for_push(variable, positions, sums), sums)
        start, end = _bounds(variable, len(messages))[rank : rank + 2]
        sums = np.zeros(end - start, np.float32)
        for positions, values in each:
            sums[positions - start if len(positions) == len(values) else slice(None)] += values
    rows = variable.row_indices[start:end]
    return Share(PatternValues(sums, rows[np.diff(rows, prepend=-1) != 0]), sums)
