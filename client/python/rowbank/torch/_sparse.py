"""Layers over a sparse variable."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from rowbank import _positions
from rowbank._arrays import ArrayLike, Floats, Ids, as_floats, as_ids
from rowbank._bank import SparseVariable
from rowbank._errors import Checking, InvalidArgumentError, InvalidTypeError
from rowbank.torch._entries import Entries, EntriesGradient, pattern_of
from rowbank.torch._lookup import reaches_table
from rowbank.torch._matrix import SparseMatrix
from rowbank.torch._tensors import eager, outside_transforms, snapshot
from rowbank.torch._weight import TableWeight


class SparseWeight(TableWeight):
    """A sparse variable as a trainable operand. `rowbank.torch.Optimizer` trains it.

    `weight(dense)` is `weight.matrix() @ dense`. Its `grad` is a sparse COO tensor with a value for
    each entry that has a gradient.
    """

    table: SparseVariable

    _Gradient = EntriesGradient
    _NOT_A_TENSOR = (
        "a SparseWeight is not a tensor, because its values are on the servers. Compute with its "
        "matrix(); set the values with the sparse variable's assign()"
    )

    def __init__(self, variable: SparseVariable) -> None:
        _positions.check_variable(variable)
        super().__init__(variable)

    @eager
    def matrix(self, rows: ArrayLike | None = None) -> SparseMatrix:
        """Reads the present values, in CSR order. Their gradient reaches the variable.

        With `rows` the result has one row for each of those, and only they are read and stepped.
        """
        variable, device = self.table, self.device
        self._gradient.catch_up()  # Frees a cleared gradient before the next one is made.
        with outside_transforms():
            if rows is None:
                ids = positions = None
                indices, shape = pattern_of(variable, device), variable.shape
            else:
                with Checking(variable.name):
                    ids = as_ids(torch.func.debug_unwrap(rows) if torch.is_tensor(rows) else rows)
                positions, owners = _positions.select(variable, ids)
                indices = torch.from_numpy(np.stack([owners, variable.indices[positions]]))
                indices, shape = indices.to(device), (len(ids), variable.shape[1])
            marker = self._gradient.marker
            trainable = self._gradient.trainable
            markers = (marker.original, marker.double) if trainable else (None, None)
            values = _Values.apply(*markers, self, positions, variable.values(ids))
        return SparseMatrix._of(indices, values, shape)

    def forward(self, dense: ArrayLike) -> Tensor:
        return self.matrix().__matmul__(dense)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, shape={self.table.shape}, nnz={self.table.nnz}"


class SparseLinear(nn.Module):
    """`nn.Linear` whose weight is a sparse variable of shape (out_features, in_features).

    Args:
        variable: Sets the pattern, the initial values and the weight's optimizer.
        bias: Whether to add a bias, which starts at zero and is an ordinary dense parameter.
    """

    def __init__(self, variable: SparseVariable, bias: bool = False) -> None:
        super().__init__()
        self.weight = SparseWeight(variable)
        self.out_features, self.in_features = variable.shape
        self.bias = nn.Parameter(torch.zeros(self.out_features)) if bias else None

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and isinstance(value, Tensor):
            raise InvalidTypeError(SparseWeight._NOT_A_TENSOR)
        super().__setattr__(name, value)

    @property
    def table(self) -> SparseVariable:
        return self.weight.table

    @eager
    def forward(self, input: Tensor) -> Tensor:
        """Maps a tensor of shape (..., in_features) to one of shape (..., out_features)."""
        if np.shape(input)[-1:] != (self.in_features,):
            raise InvalidArgumentError(
                f"table {self.table.name!r}: the inputs have shape {tuple(np.shape(input))}, but "
                f"the layer takes {self.in_features} features"
            )
        output = self.weight.matrix().T.__rmatmul__(input)
        return output if self.bias is None else output + self.bias

    def extra_repr(self) -> str:
        return f"bias={self.bias is not None}"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # The checkpoint of an nn.Linear has the weight itself.
        if prefix + "weight" in state_dict:
            with Checking(self.table.name, write=True):
                dense = as_floats(state_dict.pop(prefix + "weight"), "the weight")
                if dense.shape != self.table.shape:
                    raise InvalidArgumentError(
                        f"the weight must have shape {self.table.shape}, not {dense.shape}"
                    )
            self.table.assign(np.arange(len(dense)), dense)
            state_dict[prefix + "weight.table"] = self.weight
        super()._load_from_state_dict(state_dict, prefix, *rest)


class _Values(torch.autograd.Function):
    """Puts a variable's values into autograd's graph. As in a lookup, the markers are inputs."""

    @staticmethod
    def forward(
        ctx: Any,
        original: Tensor | None,
        double: Tensor | None,
        weight: SparseWeight,
        positions: Ids | None,
        found: Floats,
    ) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.gradient, ctx.positions, ctx.table_key = weight._gradient, positions, weight.table._key
        return torch.from_numpy(found).to(weight.device, weight.dtype)

    @staticmethod
    @eager
    @once_differentiable
    def backward(ctx: Any, of_values: Tensor | None) -> tuple[Tensor | None, ...]:
        if of_values is None:
            return (None,) * 5
        gradient: EntriesGradient = ctx.gradient
        accumulates, of_markers = reaches_table(ctx, gradient)
        if accumulates:
            make = Entries if ctx.positions is None else Entries.summed
            part: Any = make(gradient.table, ctx.positions, snapshot(of_values))
            gradient.add(part)
        return of_markers, of_markers, None, None, None
