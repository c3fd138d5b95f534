"""Layers over a sparse variable."""

from __future__ import annotations

from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor, nn

from rowbank import _positions
from rowbank._arrays import ArrayLike, Floats, Ids, as_ids
from rowbank._bank import SparseVariable
from rowbank._errors import Checking, InvalidArgumentError, InvalidTypeError
from rowbank.torch import _internals, _state_dict, _tracing
from rowbank.torch._entries import Entries, pattern_of
from rowbank.torch._grad_tensor import Access
from rowbank.torch._layers import TableModule
from rowbank.torch._lookup import Delivery, deliver, reaches_table
from rowbank.torch._matrix import SparseMatrix
from rowbank.torch._pickles import OldWeight
from rowbank.torch._tensors import eager, snapshot
from rowbank.torch._weight import TableWeight

_OF_PARAMETER = ("data", "device", "dtype", "grad", "requires_grad", "shape")


class SparseWeight(TableModule):
    """A sparse variable as a trainable operand. Its one parameter is `values`.

    `weight(dense)` is `weight.matrix() @ dense`. Its `grad` is a sparse COO tensor with a value for
    each entry that has a gradient.
    """

    def __init__(self, variable: SparseVariable) -> None:
        _positions.check_variable(variable)
        super().__init__()
        self.values = TableWeight(variable)

    @property
    def table(self) -> SparseVariable:
        return cast(SparseVariable, self.values.table)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.values, name) if name in _OF_PARAMETER else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OF_PARAMETER:
            setattr(self.values, name, value)
        else:
            super().__setattr__(name, value)

    def __matmul__(self, other: object) -> NoReturn:
        raise InvalidTypeError(
            f"table {self.table.name!r}: a SparseWeight is not a tensor. Compute with its matrix()"
        )

    __rmatmul__ = __matmul__

    def __setstate__(self, state: dict[str, Any]) -> None:
        if is_old := "table" in state:  # As 0.1.0 pickled it.
            old = OldWeight(TableWeight)
            old.__setstate__(state)
            state = {name: value for name, value in state.items() if name != "table"}
            parameters, _ = _internals.attributes_of(state)
            parameters["values"] = parameters.pop("marker")
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if is_old:
            _state_dict.install(self)
            _tracing.guard(self, self.table.name)

    @property
    def _leaf(self) -> TableWeight:
        """A pickled rowbank.torch.Optimizer of 0.1.0 asks for this."""
        return self.values._for_optimizer(Access.OWNER)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name in ("marker", "table"):  # As 0.1.0 named them.
            if prefix + name in state_dict:
                state_dict[f"{prefix}values.{name}"] = state_dict.pop(prefix + name)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    @eager
    def matrix(self, rows: ArrayLike | None = None) -> SparseMatrix:
        """Reads the present values, in CSR order. Their gradient reaches the variable.

        With `rows` the result has one row for each of those, and only they are read and stepped.
        """
        _tracing.refuse_export(self)
        variable, device = self.table, self.device
        if _tracing.is_jit_tracing():
            raise _tracing.traced_error(variable.name)
        with _internals.outside_transforms():
            if rows is None:
                ids = positions = None
                indices, shape = pattern_of(variable, device), variable.shape
            else:
                with Checking(variable.name):
                    ids = as_ids(torch.func.debug_unwrap(rows) if torch.is_tensor(rows) else rows)
                positions, owners = _positions.select(variable, ids)
                indices = torch.from_numpy(np.stack([owners, variable.indices[positions]]))
                indices, shape = indices.to(device), (len(ids), variable.shape[1])
            found = variable.values(ids)
            if self.values.requires_grad:
                values = _Values.apply(self.values, positions, found)
            else:
                values = torch.from_numpy(found).to(device, self.dtype)
        return SparseMatrix._of(indices, values, shape)

    def forward(self, dense: ArrayLike) -> Tensor:
        return self.matrix().__matmul__(dense)

    def extra_repr(self) -> str:
        return f"{self.table.name!r}, shape={self.table.shape}, nnz={self.table.nnz}"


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
        _tracing.guard(self, variable.name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and isinstance(value, Tensor):
            raise InvalidTypeError(
                f"table {self.table.name!r}: a SparseLinear's weight is not a tensor. Compute with "
                "its matrix(), and set its values with the sparse variable's assign()"
            )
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
            state_dict[prefix + "weight.values"] = state_dict.pop(prefix + "weight")
        super()._load_from_state_dict(state_dict, prefix, *rest)


class _Values(torch.autograd.Function):
    """Puts a variable's values into autograd's graph. As in a lookup, the weight is an input."""

    @staticmethod
    def forward(ctx: Any, weight: TableWeight, positions: Ids | None, found: Floats) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.gradient, ctx.positions, ctx.epoch = (
            weight._gradient,
            positions,
            weight._placement.epoch,
        )
        return torch.from_numpy(found).to(weight.device, weight.dtype)

    @staticmethod
    @eager
    def backward(ctx: Any, of_values: Tensor | None) -> tuple[None, ...]:
        if of_values is not None and reaches_table(ctx):
            make = Entries if ctx.positions is None else Entries.summed
            part = make(ctx.gradient.table, ctx.positions, snapshot(of_values))
            deliver(ctx.gradient, Delivery(part, (), of_values))
        return None, None, None
