"""The parts of a table's gradient: one for each lookup that a backward pass has reached.

A part stays in the form in which autograd delivered it, because the client takes that form as it
is. Parts become rows, and are joined, only if a step has several or someone asks for `.grad`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from rowbank._arrays import INT64_MAX, Ids, empty
from rowbank._bags import Bags
from rowbank._bank import Table
from rowbank._extension import native
from rowbank._saved_lookup import SavedLookup
from rowbank.torch._tensors import read


class Part(Protocol):
    def rows(self) -> "Rows":
        """Returns the gradient as a row for each id."""

    def for_push(self) -> tuple[Any, Any]:
        """Returns the gradient in the form that `Bank.push` takes most cheaply."""


@dataclass(slots=True)
class Rows:
    """A row of gradient for each id. Ids may repeat."""

    ids: Ids
    values: Tensor

    def rows(self) -> "Rows":
        return self

    def for_push(self) -> tuple[Any, Any]:
        return self.ids, read(self.values)

    def without(self, padding_id: int | None) -> "Rows":
        if padding_id is None or (kept := self.ids != padding_id).all():
            return self
        return Rows(self.ids[kept], self.values[torch.from_numpy(kept)])

    def coalesced(self) -> "Rows":
        ids, inverse = np.unique(self.ids, return_inverse=True)
        sums = empty(len(ids), self.values.shape[1])
        sums.fill(0)
        if len(ids):
            native.add_rows(inverse, read(self.values), sums)
        return Rows(ids, torch.from_numpy(sums))


@dataclass(slots=True)
class Pooled:
    """A row of gradient for each bag."""

    bags: Bags
    saved: SavedLookup
    values: Tensor

    def rows(self) -> Rows:
        slices = self.saved.row_gradients(read(self.values))
        return Rows(slices.indices.copy(), torch.from_numpy(slices.values))

    def for_push(self) -> tuple[Any, Any]:
        return self.bags, read(self.values)


@dataclass(slots=True)
class Sparse:
    """A sparse tensor that was handed out as `.grad`, and that its holder may still change."""

    tensor: Tensor

    @classmethod
    def of(cls, rows: Rows, table: Table, *, coalesced: bool = True) -> "Sparse":
        rows = rows.without(table.padding_id)
        rows = rows.coalesced() if coalesced else Rows(rows.ids.copy(), rows.values.clone())
        ids = torch.from_numpy(rows.ids)[None]
        return cls(
            torch.sparse_coo_tensor(
                ids,
                rows.values,
                shape_of(table),
                device="cpu",
                check_invariants=False,
                is_coalesced=coalesced,
            )
        )

    def rows(self) -> Rows:
        return Rows(self.tensor._indices()[0].numpy(), self.tensor._values().contiguous())

    def for_push(self) -> tuple[Any, Any]:
        return self.rows().for_push()


@dataclass(slots=True)
class Dense:
    """A whole gradient that was handed out as a matrix, and that its holder may still change."""

    tensor: Tensor
    present: Ids  # These rows take part in the step even if they are zero.

    def rows(self) -> Rows:
        tensor = self.tensor.detach().to("cpu", torch.float32)
        ids = np.union1d(self.present, np.flatnonzero(tensor.ne(0).any(1)))
        return Rows(ids, tensor[torch.from_numpy(ids)].contiguous())

    def for_push(self) -> tuple[Any, Any]:
        return self.rows().for_push()


def shape_of(table: Table) -> torch.Size:
    """An unbounded table gets the most rows that PyTorch can count."""
    return torch.Size((table.rows or INT64_MAX // table.dim, table.dim))


def joined(parts: Sequence[Part], dim: int) -> Rows:
    each = [part.rows() for part in parts]
    if len(each) == 1:
        return each[0]
    ids = np.concatenate([np.empty(0, np.int64), *(rows.ids for rows in each)])
    values = torch.from_numpy(empty(len(ids), dim))
    if each:
        torch.cat([rows.values for rows in each], out=values)
    return Rows(ids, values)
