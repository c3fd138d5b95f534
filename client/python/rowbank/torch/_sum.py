"""The value of a table's gradient, which changes its form as it is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rowbank._bank import SparseVariable, Table
from rowbank._errors import InvalidArgumentError
from rowbank._keys import Keys, pack_keys, unpack_keys
from rowbank._placement import Placement
from rowbank.torch._entries import Entries, joined_entries
from rowbank.torch._parts import Dense, Sparse, joined, shape_of
from rowbank.torch._tensors import outside_inference_mode

# So that a gradient which nothing clears grows only with the rows that it touches.
_MAX_PARTS = 64


class Sum:
    """The sum of some parts. It is not thread-safe.

    Attributes:
        parts: They go by id. For a table of string keys, `keys` has the key of every id.
        averaged: Whether it is the mean over a job's ranks already, and so the same on all.
    """

    def __init__(
        self, placement: Placement, parts: Sequence[Any] = (), keys: Sequence[Keys] = ()
    ) -> None:
        self.placement = placement
        self.epoch = placement.epoch
        self.parts = list(parts)
        self.keys = list(keys)
        self.averaged = False

    @classmethod
    def of(cls, placement: Placement, tensor: Tensor, keys: Sequence[Keys]) -> Sum:
        """Takes a dense or sparse tensor, later changes to which count if it is float32."""
        table, tensor = placement.table, tensor.detach() if tensor.requires_grad else tensor
        is_variable = isinstance(table, SparseVariable)
        if tensor.shape != shape_of(table) or (
            tensor.is_sparse and tensor.sparse_dim() != 1 and not is_variable
        ):
            raise InvalidArgumentError(
                f"table {table.name!r}: a gradient must have shape {tuple(shape_of(table))} and be "
                f"dense or have dense rows; this one has shape {tuple(tensor.shape)}"
            )
        if isinstance(table, SparseVariable):
            return cls(placement, [Entries.within_pattern(table, tensor)])
        if tensor.is_sparse:
            return cls(placement, [Sparse(tensor.to("cpu", torch.float32))], keys)
        return cls(placement, [Dense(tensor, np.empty(0, np.int64))], keys)

    @property
    def table(self) -> Table:
        return self.placement.table

    def add(self, part: Any, keys: Sequence[Keys] = ()) -> None:
        parts = self.parts
        self.keys.extend(keys)
        self.averaged = False
        if parts and isinstance(self.table, SparseVariable):
            parts[:] = [joined_entries(self.table, [*parts, part])]
            return
        if parts:
            # A pooled part holds all that its lookup saved. Several are pushed as rows anyway.
            parts[-1] = parts[-1].rows()
        parts.append(part)
        if len(parts) > _MAX_PARTS:
            self.as_sparse()
            self.keys = [unpack_keys(pack_keys(self.keys))] if self.keys else []

    def take_from(self, other: Sum) -> None:
        averaged = self.averaged and other.averaged
        for part in other.parts:
            self.add(part)
        self.keys.extend(other.keys)
        self.averaged, other.parts = averaged, []

    def as_sparse(self) -> Tensor:
        """Returns a coalesced float32 tensor on the CPU, changes to which count."""
        table, parts = self.table, self.parts
        only = parts[0] if len(parts) == 1 else None
        with outside_inference_mode():
            if isinstance(table, SparseVariable):
                entries = only if isinstance(only, Entries) else joined_entries(table, parts)
                self.parts = [entries]
                return entries.lend()
            if not (isinstance(only, Sparse) and only.tensor.is_coalesced()):
                only = Sparse.of(joined(parts, table.dim), table)
                self.parts = [only]
        return only.tensor

    def as_slices(self) -> Tensor:
        """Does as `as_sparse`, but leaves repeated ids apart, as nn.Embedding's gradient does."""
        if isinstance(self.table, SparseVariable):
            return self.as_sparse()
        if len(self.parts) != 1 or not isinstance(self.parts[0], Sparse):
            with outside_inference_mode():
                rows = joined(self.parts, self.table.dim)
                self.parts = [Sparse.of(rows, self.table, coalesced=False)]
        tensor: Tensor = self.parts[0].tensor
        return tensor

    def for_reading(self) -> Sum:
        """Returns an equal sum, which can change its form without spoiling `as_slices`."""
        only = self.parts[0] if len(self.parts) == 1 else None
        if not isinstance(only, Sparse) or only.tensor.is_coalesced():
            return self
        return Sum(self.placement, self.parts, self.keys)

    def as_dense(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Returns the whole matrix, changes to which count."""
        if len(self.parts) != 1 or not isinstance(self.parts[0], Dense):
            sparse = self.as_sparse()
            with outside_inference_mode():
                present = np.unique(sparse._indices()[0].numpy())
                self.parts = [Dense(sparse.to_dense().to(device, dtype), present)]
        tensor: Tensor = self.parts[0].tensor
        return tensor

    def values(self) -> Tensor:
        """Returns every number that may not be zero, once. Changes to them count."""
        is_dense = len(self.parts) == 1 and isinstance(self.parts[0], Dense)
        return self.parts[0].tensor if is_dense else self.as_sparse()._values()

    def copy(self) -> Sum:
        """Returns an equal sum, whose `values` lie in the same order."""
        copy = Sum(self.placement, keys=self.keys)
        values, (part,) = self.values().clone(), self.parts
        if isinstance(part, Dense):
            copy.parts = [Dense(values, part.present)]
        elif isinstance(part, Entries):
            copy.parts = [Entries(part.variable, part.present().positions, values)]
        else:
            copy.parts = [Sparse(part.tensor.clone())]
        copy.averaged = self.averaged
        return copy
