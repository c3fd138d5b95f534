"""Sparse matrices whose values take part in autograd."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rowbank import _matrix as checks
from rowbank._arrays import ArrayLike, as_ids
from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError, InvalidTypeError
from rowbank._matrix import Matrix
from rowbank.torch._internals import outside_transforms
from rowbank.torch._kernels import product
from rowbank.torch._layers import Layer, TableModule
from rowbank.torch._lookup import Input, Request, look_up
from rowbank.torch._tensors import eager
from rowbank.torch._weight import TableWeight


@eager
def spmm(indices: ArrayLike, values: ArrayLike, shape: ArrayLike, dense: ArrayLike) -> Tensor:
    """`SparseMatrix(indices, values, shape) @ dense`. Gradients reach `values` and `dense`."""
    if isinstance(dense, Tensor):
        values = _as_operand(values, "values", like=_as_operand(dense, "the dense side"))
    return SparseMatrix(indices, values, shape).__matmul__(dense)


class SparseMatrix(Matrix):
    """Values at fixed coordinates, which stay sparse when they are scaled, added or transposed.

    `matrix @ dense` and `dense @ matrix` follow `torch.matmul`. On the right, `dense` may also be
    an `Embedding`, of which only the rows that are needed are looked up.

    Args:
        indices: Integers of shape (2, entries), as for `torch.sparse_coo_tensor`: the rows, then
            the columns. They may come in any order, and entries at one place add up.
        values: Of shape (entries,), or (..., entries) for a batch of matrices with one pattern.
        shape: (rows, columns).
    """

    @eager
    def __init__(self, indices: ArrayLike, values: ArrayLike, shape: ArrayLike) -> None:
        self._values = _as_operand(values, "values")
        with outside_transforms():
            self._sizes = checks.as_shape(shape)
        indices = _as_indices(indices)
        checks.check_indices(indices.shape, axis=0)
        checks.check_values(self._values.shape, indices.shape[1])
        checks.check_inside(indices[0], indices[1], self._sizes)
        self._indices = indices.to(self._values.device, torch.int64).contiguous()

    @classmethod
    def from_torch(cls, tensor: Tensor) -> SparseMatrix:
        """Converts a sparse tensor of any layout, to which the values' gradient then flows."""
        if not isinstance(tensor, Tensor) or tensor.layout == torch.strided:
            raise InvalidTypeError("expected a sparse torch.Tensor")
        tensor = tensor.to_sparse(layout=torch.sparse_coo).coalesce()
        if tensor.ndim != 2 or tensor.dense_dim() != 0:
            raise InvalidArgumentError(
                f"expected a matrix with two sparse axes; this tensor has {tensor.sparse_dim()} "
                f"sparse and {tensor.dense_dim()} dense ones"
            )
        return cls(tensor.indices(), tensor.values(), tensor.shape)

    @property
    def indices(self) -> Tensor:
        """The rows and columns of the entries, in shape (2, entries). Do not change them."""
        indices: Tensor = self._indices.to(self._values.device)
        return indices.flip(0) if self._transposed else indices

    @property
    def values(self) -> Tensor:
        values: Tensor = self._values
        return values

    @property
    def shape(self) -> tuple[int, int]:
        return self._sizes

    def with_values(self, values: ArrayLike) -> SparseMatrix:
        """Other values at the same coordinates, which are not checked again."""
        values = _as_operand(values, "values", like=self._values)
        checks.check_values(values.shape, self._indices.shape[1])
        return self._but(_values=values, _indices=self._indices.to(values.device))

    def to(self, *arguments: Any, **options: Any) -> SparseMatrix:
        """On another device or of another type, as `Tensor.to`."""
        return self.with_values(self._values.to(*arguments, **options))

    def coalesce(self) -> SparseMatrix:
        """The same matrix with each place once, by row and then by column."""
        rows, columns = self._coordinates()
        order = columns.argsort(stable=True)
        order = order[rows[order].argsort(stable=True)]
        indices = self.indices[:, order]
        is_first = torch.ones_like(order, dtype=torch.bool)
        is_first[1:] = (indices[:, 1:] != indices[:, :-1]).any(0)
        indices = indices[:, is_first]
        sums = self._summed(self._values[..., order], is_first.cumsum(0) - 1, indices.shape[1])
        return self._of(indices, sums, self.shape)

    def to_dense(self) -> Tensor:
        rows, columns = self._coordinates()
        height, width = self.shape
        flat = self._summed(self._values, rows * width + columns, height * width)
        return flat.view(*flat.shape[:-1], height, width)

    def to_torch(self) -> Tensor:
        """Converts to a sparse COO tensor."""
        if self._values.ndim != 1:
            raise InvalidArgumentError("to_torch() takes one matrix, not a batch")
        return torch.sparse_coo_tensor(
            self.indices, self._values, self.shape, check_invariants=False
        )

    def __mul__(self, factor: ArrayLike) -> SparseMatrix:
        return self._but(_values=self._values * self._at_entries(factor))

    def __truediv__(self, factor: ArrayLike) -> SparseMatrix:
        return self._but(_values=self._values / self._at_entries(factor))

    @eager
    def __matmul__(self, dense: ArrayLike) -> Tensor:
        rows, columns = self._coordinates()
        if isinstance(dense, TableModule) and not isinstance(dense, Layer):
            raise InvalidTypeError("the dense side must be dense, not a SparseWeight")
        if isinstance(dense, nn.Embedding | nn.EmbeddingBag):
            dense = dense.weight
        if isinstance(dense, TableWeight):
            columns, dense = self._looked_up(dense)
        else:
            dense = _as_operand(dense, "the dense side", like=self._values)
            checks.check_product(self.shape, dense.shape)
        checks.check_batches(self._values.shape[:-1], dense.shape[:-2])
        if dense.device != self._values.device:
            raise InvalidArgumentError(
                f"the sparse matrix is on {self._values.device}, and the dense on {dense.device}"
            )
        dtype = torch.promote_types(self._values.dtype, dense.dtype)
        exact = torch.promote_types(dtype, torch.float32)  # A long sum of halves would stall.
        matrix = dense[:, None] if dense.ndim == 1 else dense
        result = product(rows, columns, self._values.to(exact), matrix.to(exact), self.shape[0])
        return (result.squeeze(-1) if dense.ndim == 1 else result).to(dtype).contiguous()

    @eager
    def __rmatmul__(self, dense: ArrayLike) -> Tensor:
        given = _as_operand(dense, "the dense side", like=self._values)
        checks.check_product(self.shape, given.shape, dense_first=True)
        return self.T @ given if given.ndim == 1 else (self.T @ given.mT).mT.contiguous()

    @classmethod
    def _of(cls, indices: Tensor, values: Tensor, shape: tuple[int, int]) -> SparseMatrix:
        """Makes a matrix from parts that need no checking."""
        return object.__new__(cls)._but(_indices=indices, _values=values, _sizes=shape)

    def _plus(self, other: SparseMatrix) -> SparseMatrix:
        both = self._values, other._values
        batch = torch.broadcast_shapes(*(values.shape[:-1] for values in both))  # type: ignore[no-untyped-call]
        values = torch.cat([values.expand(*batch, -1) for values in both], -1)
        return self._of(torch.cat([self.indices, other.indices], 1), values, self.shape)

    def _coordinates(self) -> tuple[Tensor, Tensor]:
        indices = self._indices.to(self._values.device)  # A parameter may have moved.
        return indices[int(self._transposed)], indices[int(not self._transposed)]

    def _at_entries(self, factor: ArrayLike) -> Tensor:
        """Broadcasts `factor` to the matrix's shape, and returns its value at each entry."""
        tensor = _as_operand(factor, "a factor", like=self._values)
        if tensor.ndim == 0:
            return tensor
        checks.check_factor(self.shape, tensor.shape)
        checks.check_batches(self._values.shape[:-1], tensor.shape[:-2])
        tensor = tensor[None] if tensor.ndim == 1 else tensor
        height, width = tensor.shape[-2:]
        rows, columns = self._coordinates()
        places = rows * (width if height > 1 else 0) + columns * (width > 1)
        return tensor.flatten(-2).index_select(-1, places)

    def _looked_up(self, weight: TableWeight) -> tuple[Tensor, Tensor]:
        """Each entry's place among the rows of the table that are needed, and those rows."""
        checks.check_table(self.shape, weight.table)
        indices = torch.func.debug_unwrap(self._indices)
        with outside_transforms():
            ids, places = torch.unique(indices[0 if self._transposed else 1], return_inverse=True)
            request = Request(weight, Input(as_ids(ids)), self._values.device)
            return places.to(self._values.device), look_up([request])[0]

    @staticmethod
    def _summed(values: Tensor, places: Tensor, size: int) -> Tensor:
        return values.new_zeros(*values.shape[:-1], size).index_add(-1, places, values)


def _as_indices(indices: ArrayLike) -> Tensor:
    if isinstance(indices, tuple | list) and len(indices) == 2:
        rows, columns = map(_as_indices, indices)
        if rows.shape != columns.shape:
            raise InvalidArgumentError(
                f"indices have rows of shape {tuple(rows.shape)}, but columns of shape "
                f"{tuple(columns.shape)}"
            )
        return torch.stack([rows, columns])
    if not isinstance(indices, Tensor):
        return torch.tensor(as_ids(indices, "indices"))
    if indices.numel() and (
        indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool
    ):
        raise InvalidTypeError(f"indices must be integers, not {indices.dtype}")
    return indices.long()


def _as_operand(value: ArrayLike, what: str, like: Tensor | None = None) -> Tensor:
    """A dense tensor of floats. What has no such type of its own takes that of `like`."""
    if isinstance(value, Table):
        raise checks.bare_table(value)
    if isinstance(value, Matrix) or getattr(value, "layout", torch.strided) != torch.strided:
        raise InvalidTypeError(f"{what} must be dense, not sparse")
    if isinstance(value, Tensor):
        tensor = value
    elif isinstance(value, tuple | list) and any(isinstance(item, Tensor) for item in value):
        # torch.tensor() would cut them off from their gradients.
        tensor = torch.stack([_as_operand(item, what, like) for item in value])
    else:
        try:
            tensor = torch.tensor(value, dtype=_python_dtype(value, like))
        except (TypeError, ValueError, RuntimeError) as error:
            raise InvalidTypeError(f"{what} must be a rectangular array: {error}") from None
    if tensor.is_complex():
        raise InvalidTypeError(f"{what} must be real, not {tensor.dtype}")
    if like is not None and tensor is not value:
        return tensor.to(like)
    if tensor.is_floating_point():
        return tensor
    return tensor.to(torch.get_default_dtype() if like is None else like.dtype)


def _python_dtype(value: Any, like: Tensor | None) -> torch.dtype | None:
    """Python's floats would otherwise lose digits on their way to float64."""
    return None if like is None or isinstance(value, np.ndarray) else like.dtype
