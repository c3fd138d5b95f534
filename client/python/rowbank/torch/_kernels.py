"""A sparse matrix's product with a dense one, for autograd and torch.func.

There are two operations, and the derivatives of each are made of the two:

    product(rows, columns, values, dense)[r] = the sum of values[e] * dense[columns[e]], for the
                                               entries e with rows[e] == r
    dots(rows, columns, left, right)[e]      = left[rows[e]] . right[columns[e]]

Neither keeps a row for each entry. Float32 on the CPU goes to the C++ client, and all else through
PyTorch's own operations, some entries at a time. The indices must have been checked.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from rowbank._arrays import empty
from rowbank._extension import native
from rowbank.torch._internals import has_storage

# How many floats are gathered at a time, without the C++ client.
_CHUNK = 1 << 22


def product(rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor, height: int) -> Tensor:
    """`values` is (..., entries) and `dense` (..., n, width), whose leading axes broadcast."""
    if values.ndim == 1 and dense.ndim == 2:
        return _Product.run(rows, columns, values, dense, height)
    if values.ndim == 1:
        side_by_side = dense.movedim(-2, 0)
        result = product(rows, columns, values, side_by_side.flatten(1), height)
        return result.view(height, *side_by_side.shape[1:]).movedim(0, -2)
    # A batch of sparse matrices is one, with those along its diagonal.
    batch = torch.broadcast_shapes(values.shape[:-1], dense.shape[:-2])  # type: ignore[no-untyped-call]
    count = math.prod(batch)
    columns, dense = _stacked(columns, dense, batch)
    values = values.expand(*batch, -1).flatten()
    result = product(_shifted(rows, height, count), columns, values, dense, count * height)
    return result.view(*batch, height, dense.shape[1])


class _Bilinear(torch.autograd.Function):
    """A function of rows, columns and two tensors, that is linear in each of those."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(*inputs[:4])

    @classmethod
    def run(cls, *inputs: Any) -> Tensor:
        # PyTorch would take the second derivative of a custom forward-mode rule for zero. In that
        # mode it differentiates the chunked operations itself.
        result: Tensor = (cls.forward if _in_forward_mode() else cls.apply)(*inputs)
        return result


class _Product(_Bilinear):
    @staticmethod
    def forward(
        rows: Tensor, columns: Tensor, values: Tensor, dense: Tensor, height: int
    ) -> Tensor:
        if _suit_native(values, dense):
            out = empty(height, dense.shape[1])
            native.multiply(_bare(rows), _bare(columns), _bare(values), _bare(dense), out)
            return torch.from_numpy(out)
        result = None
        for chunk in _chunks(rows, dense):
            terms = dense.index_select(0, columns[chunk]) * values[chunk].unsqueeze(1)
            if result is None:
                result = terms.new_zeros(height, dense.shape[1])
            result.index_add_(0, rows[chunk], terms)
        assert result is not None
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, columns, values, dense = ctx.saved_tensors
        of_values = of_dense = None
        if ctx.needs_input_grad[2]:
            of_values = _Dots.run(rows, columns, gradient, dense)
        if ctx.needs_input_grad[3]:
            of_dense = product(columns, rows, values, gradient, len(dense))
        return None, None, of_values, of_dense, None

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Tensor, int]:
        rows, columns, values, dense, height = _batch_first(axes, inputs)
        return product(rows, columns, values, dense, height), 0


class _Dots(_Bilinear):
    @staticmethod
    def forward(rows: Tensor, columns: Tensor, left: Tensor, right: Tensor) -> Tensor:
        if _suit_native(left, right):
            out = empty(len(rows))
            native.value_gradients(_bare(rows), _bare(columns), _bare(right), _bare(left), out)
            return torch.from_numpy(out)
        parts = [
            (left.index_select(0, rows[chunk]) * right.index_select(0, columns[chunk])).sum(1)
            for chunk in _chunks(rows, left)
        ]
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, columns, left, right = ctx.saved_tensors
        of_left = of_right = None
        if ctx.needs_input_grad[2]:
            of_left = product(rows, columns, gradient, right, len(left))
        if ctx.needs_input_grad[3]:
            of_right = product(columns, rows, gradient, left, len(right))
        return None, None, of_left, of_right

    @staticmethod
    def vmap(info: Any, axes: tuple[int | None, ...], *inputs: Tensor) -> tuple[Tensor, int]:
        rows, columns, left, right = _batch_first(axes, inputs)
        batch, entries = (info.batch_size,), len(rows)
        (rows, left), (columns, right) = (
            _stacked(rows, left, batch),
            _stacked(columns, right, batch),
        )
        return _Dots.run(rows, columns, left, right).view(*batch, entries), 0


def _batch_first(axes: tuple[int | None, ...], inputs: tuple[Any, ...]) -> list[Any]:
    pairs = zip(axes, inputs, strict=True)
    return [one if axis is None else one.movedim(axis, 0) for axis, one in pairs]


def _stacked(indices: Tensor, matrices: Tensor, batch: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """One matrix for a batch of them, and where `indices` lead in it for each member in turn."""
    if matrices.ndim == 2:
        return indices.repeat(math.prod(batch)), matrices
    shifted = _shifted(indices, matrices.shape[-2], math.prod(batch))
    return shifted, matrices.expand(*batch, -1, -1).flatten(0, -2)


def _shifted(indices: Tensor, stride: int, count: int) -> Tensor:
    return (torch.arange(count, device=indices.device)[:, None] * stride + indices).flatten()


def _chunks(indices: Tensor, matrix: Tensor) -> list[slice]:
    size = max(_CHUNK // max(matrix.shape[1], 1), 1)
    return [slice(start, start + size) for start in range(0, max(len(indices), 1), size)]


def _in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def _suit_native(*tensors: Tensor) -> bool:
    # jacobian(vectorize=True) passes batched tensors, which have no storage.
    return not _in_forward_mode() and all(
        tensor.is_cpu
        and tensor.dtype == torch.float32
        and type(tensor) in (Tensor, torch.nn.Parameter)
        and has_storage(tensor)
        for tensor in tensors
    )


def _bare(tensor: Tensor) -> Tensor:
    return tensor.detach().resolve_neg().contiguous()
