"""Reads a table's rows into tensors, and writes tensors back to it."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rowbank import _limits, _saved_rows
from rowbank._arrays import ArrayLike, Floats, Ids, as_floats
from rowbank._bank import SparseVariable
from rowbank._contents import DenseRows, id_batches, read_rows
from rowbank._errors import Checking
from rowbank._placement import Placement
from rowbank._saved_lookup import SavedLookup
from rowbank.torch._lookup import Input, Request, to_tensor
from rowbank.torch._tensors import outside_inference_mode
from rowbank.torch._tracing import refuse_tracing


class RowsCopy:
    """The rows of the distinct `ids` or, without any, all rows. See `Copy` in _proxy.py."""

    keeps_shape = True

    def __init__(self, placement: Placement, ids: Ids | None, tensor: Tensor) -> None:
        self.tensor = tensor
        self._placement: Placement | None = placement
        placement.aliases[id(self)] = self
        self._ids = ids
        self._shape = placement.table.rows, placement.table.dim
        self._version = placement.version
        self._before: Tensor | None = None

    @classmethod
    def of(cls, weight: Any, ids: Ids | None, doing: str, *, limited: bool = True) -> RowsCopy:
        """Reads the rows of a TableWeight, as a tensor whose gradient reaches the table."""
        placement: Placement = weight._placement
        table = placement.table
        refuse_tracing(table)
        if limited or table.rows is None:
            _limits.check_fetch(table, table.rows if ids is None else len(ids), doing)
        named = np.arange(table.rows or 0, dtype=np.int64) if ids is None else ids
        found = SavedLookup(table, read_rows(table, ids), named, None)
        with outside_inference_mode():
            return cls(
                placement, ids, to_tensor(Request(weight, Input(named), weight.device), found)
            )

    def refresh(self, *, to_change: bool) -> None:
        placement = self._live()
        if placement is not None and placement.version != self._version:
            self._version = placement.version
            self.tensor.data.copy_(torch.from_numpy(_read(placement, self._ids)))
        self._before = self.tensor.detach().clone() if to_change else None

    def write_back(self) -> None:
        if (placement := self._live()) is None:
            return
        after, before, self._before = self.tensor.detach(), self._before, None
        changed = (
            after.new_ones(after.shape, dtype=torch.bool) if before is None else after != before
        )
        places = changed.any(1).nonzero()[:, 0]
        ids = places.cpu().numpy() if self._ids is None else self._ids[places.cpu().numpy()]
        values = after[places].to("cpu", torch.float32)
        if after.element_size() < 4:  # The table has more digits, which stay where nothing changed.
            values = values.where(changed[places].cpu(), torch.from_numpy(_read(placement, ids)))
        write_rows(placement, ids, values.numpy())
        self._version = placement.version

    def _release(self) -> None:
        """Keeps the present values from now on."""
        self.refresh(to_change=False)
        self._placement = None

    def _live(self) -> Placement | None:
        placement = self._placement
        return (
            placement
            if placement and self._shape == (placement.table.rows, placement.table.dim)
            else None
        )


class SavedMatrix(RowsCopy):
    """The rows in a state dict. Libraries load a checkpoint by writing to them."""

    def write_back(self) -> None:
        if (placement := self._live()) is not None:
            _saved_rows.load(placement, {_saved_rows.VALUES: self.tensor.numpy(force=True)})
            self._version = placement.version


def write_rows(placement: Placement, ids: Ids, values: Floats, *, add: bool = False) -> None:
    """Sets the rows of distinct ids, or adds to them."""
    table = placement.table
    with Checking(table.name, write=True):
        _saved_rows.check_finite(values, "the new rows")

    def work() -> None:
        if len(ids):
            placement.spare_earlier_run()
        write = placement.table.scatter_add if add else placement.table.assign
        for batch in id_batches(len(ids), table.dim):
            write(ids[batch], values[batch])

    placement.change("write to", work)
    if table.padding_id in ids and not add:
        placement.set_padding_row(values[ids == table.padding_id][0])


def write_all(placement: Placement, rows: ArrayLike, *, resizes: bool = False) -> None:
    """Sets row i to `rows[i]` for every i. With `resizes`, the table takes their shape."""
    table = placement.table
    with Checking(table.name, write=True):
        values = as_floats(rows, "the new rows")
        _saved_rows.check_finite(values, "the new rows")
    if isinstance(table, SparseVariable):
        write_rows(placement, np.arange(len(values)), values)
        return
    placement.initialize(DenseRows(values, resizes=resizes))
    padding = placement.table.padding_id
    placement.set_padding_row(
        values[padding] if padding is not None and 0 <= padding < len(values) else None
    )


def _read(placement: Placement, ids: Ids | None) -> Floats:
    if ids is None:
        return _saved_rows.dense_rows(placement)
    values = read_rows(placement.table, ids)
    if placement.padding_row is not None:
        values[ids == placement.table.padding_id] = placement.padding_row
    return values
