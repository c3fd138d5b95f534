"""The layers that `to_local` makes of open tables and of sparse variables. They need no server."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from rowbank._arrays import ArrayLike, as_ids
from rowbank._bank import Table
from rowbank._keys import is_text, key_id
from rowbank.torch._initial_values import initial_values, mixed_seed
from rowbank.torch._matrix import SparseMatrix

_FAN_OUT = 32


class LocalEmbedding(nn.Module):
    """The stored rows of an open table: `weight` has one for each of the rising `ids`.

    Any other id reads as its initial value, as it does on the servers, and gets no gradient. A
    layer of string keys takes those, or a tensor of their `rowbank.key_id`.
    """

    weight: nn.Parameter
    ids: Tensor
    padding_idx: int | None

    def _take_spec(self, table: Table, ids: Tensor) -> None:
        self.register_buffer("ids", ids)
        self.embedding_dim = table.dim
        self._padding_place = (
            None if self.padding_idx is None else int(torch.searchsorted(ids, self.padding_idx))
        )
        self._init, self._seed = table.init, mixed_seed(table.seed)
        self._stored_as: torch.dtype = getattr(torch, str(table.dtype))

    def forward(self, input: ArrayLike) -> Tensor:
        return self._rows(self._as_ids(input))

    def _as_ids(self, input: ArrayLike) -> Tensor:
        if not isinstance(input, Tensor):
            input = key_id(input) if is_text(input) else as_ids(input)
        return torch.as_tensor(input, device=self.ids.device).long()

    def _rows(self, ids: Tensor) -> Tensor:
        initial = initial_values(ids, self.embedding_dim, self._init, self._seed)
        rows = initial.to(self._stored_as).to(self.weight.dtype)
        if len(self.ids):
            places = self._places(ids)
            stored = nn.functional.embedding(places, self.weight, self._padding_place)
            rows = stored.where((self.ids[places] == ids)[..., None], rows)
        return rows

    def _places(self, ids: Tensor) -> Tensor:
        """Returns the last place whose id is not greater. ONNX has no searchsorted."""
        count, places = len(self.ids), torch.zeros_like(ids)
        stride = 1
        while stride * _FAN_OUT < count:
            stride *= _FAN_OUT
        while stride:
            ahead = places[..., None] + torch.arange(
                stride, stride * _FAN_OUT, stride, device=ids.device
            )
            passed = (self.ids[ahead.clamp(max=count - 1)] <= ids[..., None]).sum(-1)
            places = (places + passed * stride).clamp(max=count - 1)
            stride //= _FAN_OUT
        return places

    def extra_repr(self) -> str:
        return f"stored={len(self.ids)}, dim={self.embedding_dim}"


class LocalEmbeddingBag(LocalEmbedding):
    """A `LocalEmbedding` that pools as nn.EmbeddingBag does."""

    mode: str
    include_last_offset: bool

    def forward(
        self, input: ArrayLike, offsets: Any = None, per_sample_weights: Any = None
    ) -> Tensor:
        ids = self._as_ids(input)
        rows = self._rows(ids.reshape(-1))
        places = torch.arange(1, ids.numel() + 1, device=ids.device).view(ids.shape)
        padding = None if self.padding_idx is None else 0
        return nn.functional.embedding_bag(
            places if self.padding_idx is None else places * (ids != self.padding_idx),
            torch.cat([rows.new_zeros(1, self.embedding_dim), rows]),
            None if offsets is None else torch.as_tensor(offsets, device=ids.device),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )


class LocalSparseWeight(nn.Module):
    """A sparse variable's entries: `values` has one for each column of `indices`."""

    values: nn.Parameter
    indices: Tensor
    shape: tuple[int, int]

    def matrix(self, rows: ArrayLike | None = None) -> SparseMatrix:
        if rows is None:
            return SparseMatrix._of(self.indices, self.values, self.shape)
        wanted = torch.as_tensor(rows, device=self.indices.device)
        starts, ends = (
            torch.searchsorted(self.indices[0], wanted, right=side) for side in (False, True)
        )
        owners = torch.repeat_interleave(ends - starts)
        places = (
            torch.arange(len(owners), device=owners.device)
            + (ends - (ends - starts).cumsum(0))[owners]
        )
        indices = torch.stack([owners, self.indices[1, places]])
        return SparseMatrix._of(indices, self.values[places], (len(wanted), self.shape[1]))

    def forward(self, dense: Tensor) -> Tensor:
        """Multiplies by a matrix, in operations that can be exported."""
        rows, columns = self.indices
        products = dense[..., columns, :] * self.values[:, None]
        zeros = products.new_zeros(*dense.shape[:-2], self.shape[0], dense.shape[-1])
        return zeros.scatter_add(-2, rows[:, None].expand_as(products), products)


class LocalSparseLinear(nn.Module):
    """A `SparseLinear` over a `LocalSparseWeight`."""

    weight: LocalSparseWeight
    bias: Tensor | None

    def forward(self, input: Tensor) -> Tensor:
        output: Tensor = self.weight(input[..., None])[..., 0]
        return output if self.bias is None else output + self.bias
