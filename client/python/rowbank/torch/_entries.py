"""A sparse variable's gradient: a value for each of its entries that a backward pass reached."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from rowbank import _positions
from rowbank._arrays import Ids
from rowbank._bank import SparseVariable
from rowbank.torch._parts import Part, Sparse
from rowbank.torch._tensors import read

# By a variable's key, since a handle that is reopened may have another pattern.
_patterns: weakref.WeakKeyDictionary[SparseVariable, dict[Any, Tensor]] = (
    weakref.WeakKeyDictionary()
)
_CPU = torch.device("cpu")


def pattern_of(variable: SparseVariable, device: torch.device = _CPU) -> Tensor:
    """The (2, nnz) indices in CSR order, shared by all who ask."""
    known, key = _patterns.setdefault(variable, {}), variable._key
    with torch.inference_mode(False):  # Training may follow.
        if (key, _CPU) not in known:
            known.clear()
            known[key, _CPU] = torch.from_numpy(np.stack([variable.row_indices, variable.indices]))
        if (key, device) not in known:
            known[key, device] = known[key, _CPU].to(device)
    return known[key, device]


class Entries:
    """Values at rising positions of the pattern or, without positions, at all of them."""

    def __init__(self, variable: SparseVariable, positions: Ids | None, values: Tensor) -> None:
        self.variable = variable
        self.positions = positions
        self.values = values
        self._lent: tuple[Tensor, Tensor] | None = None  # A tensor, and the indices that it had.

    @classmethod
    def summed(cls, variable: SparseVariable, positions: Ids, values: Tensor) -> Entries:
        """Sums values whose positions are in any order and may repeat."""
        rising, sums = _positions.summed(positions, read(values))
        return cls(variable, rising, values if rising is positions else torch.from_numpy(sums))

    @classmethod
    def within_pattern(cls, variable: SparseVariable, tensor: Tensor) -> Entries:
        """Takes what a dense or sparse tensor of the variable's shape has within the pattern."""
        tensor = tensor.detach().to("cpu", torch.float32)
        rows, columns = pattern_of(variable)
        if tensor.layout == torch.strided:
            return cls(variable, None, tensor[rows, columns])
        tensor = tensor if tensor.is_sparse else tensor.to_sparse(layout=torch.sparse_coo)
        if tensor.sparse_dim() == 1:
            return _of_part(variable, Sparse(tensor))
        width = variable.shape[1]
        places, wanted = rows * width + columns, tensor._indices()[0] * width + tensor._indices()[1]
        positions = torch.searchsorted(places, wanted)
        found = torch.cat([places, places.new_tensor([-1])])[positions] == wanted
        return cls.summed(variable, positions[found].numpy(), tensor._values()[found])

    def lend(self) -> Tensor:
        """Returns the entries as a sparse tensor, which the caller may change."""
        if self._lent is None:
            indices = pattern_of(self.variable)
            if self.positions is not None:
                indices = indices[:, torch.from_numpy(self.positions)]
            tensor = torch.sparse_coo_tensor(
                indices, self.values, self.variable.shape, check_invariants=False, is_coalesced=True
            )
            self._lent = tensor, indices
        return self._lent[0]

    def present(self) -> Entries:
        """Returns the entries with any changes that were made to the tensor from `lend`."""
        if self._lent is None:
            return self
        tensor, indices = self._lent
        if tensor._indices().is_set_to(indices):
            return Entries(self.variable, self.positions, tensor._values().contiguous())
        return Entries.within_pattern(self.variable, tensor)

    def for_push(self) -> Any:
        return _positions.for_push(self.variable, self.positions, read(self.values))


def joined_entries(variable: SparseVariable, parts: Sequence[Part | Entries]) -> Entries:
    """The sum of the parts, among which may be dense rows from an Embedding of the variable."""
    each = [_of_part(variable, part) for part in parts]
    if len(each) == 1:
        return each[0]
    if any(one.positions is None for one in each):
        total = torch.zeros(variable.nnz, dtype=torch.float32, device="cpu")
        for one in each:
            total[slice(None) if one.positions is None else one.positions] += one.values
        return Entries(variable, None, total)
    positions = np.concatenate([np.empty(0, np.int64), *(cast(Ids, one.positions) for one in each)])
    nothing = torch.empty(0, dtype=torch.float32, device="cpu")
    return Entries.summed(variable, positions, torch.cat([nothing, *(one.values for one in each)]))


def _of_part(variable: SparseVariable, part: Part | Entries) -> Entries:
    if isinstance(part, Entries):
        return part.present()
    rows = part.rows()
    positions, values = _positions.of_rows(variable, rows.ids, read(rows.values))
    return Entries.summed(variable, positions, torch.from_numpy(values))
