"""The layers that take the place of nn.Embedding and nn.EmbeddingBag."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, TypeVar, get_args

import numpy as np
import torch
from torch import Tensor, nn

from rowbank._arrays import ArrayLike, Ids, as_floats, as_ids
from rowbank._bank import SavedLookup, Table
from rowbank._errors import Checking, InvalidArgumentError, InvalidTypeError
from rowbank._keys import Names, as_names
from rowbank.torch._lookup import Input, Request, look_up, prefetch, to_tensor
from rowbank.torch._tensors import eager
from rowbank.torch._warnings import warn
from rowbank.torch._weight import TableWeight

BagMode: TypeAlias = Literal["sum", "mean", "max"]
_L = TypeVar("_L", bound="Layer")


class Layer(nn.Module):
    """What the layers over one table share."""

    def __init__(self, table: Table) -> None:
        super().__init__()
        self.weight = TableWeight(table)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight" and isinstance(value, Tensor):
            raise InvalidTypeError(TableWeight._NOT_A_TENSOR)
        super().__setattr__(name, value)

    @property
    def table(self) -> Table:
        return self.weight.table

    @property
    def num_embeddings(self) -> int | None:
        """The table's `rows`: None if every int64 is an id."""
        return self.table.rows

    @property
    def embedding_dim(self) -> int:
        return self.table.dim

    @property
    def padding_idx(self) -> int | None:
        """The table's `padding_id`."""
        return self.table.padding_id

    @classmethod
    def from_pretrained(
        cls: type[_L], embeddings: ArrayLike, table: Table, *, freeze: bool = True, **options: Any
    ) -> _L:
        """Writes row i of `embeddings` to id i of `table`, and returns a layer over the table.

        As in PyTorch, the layer is frozen unless `freeze` is false. `options` go to the layer.
        """
        layer = cls(table, **options)
        layer._assign(embeddings)
        return layer.requires_grad_(not freeze)

    @eager
    def full(self) -> Tensor:
        """The whole of a table with `rows=`, as a (rows, dim) tensor on the layer's device.

        Its gradient joins that of the layer's lookups, so `hidden @ layer.full().T` ties a decoder
        to the layer. Each call reads every row, and the step then pushes every row.
        """
        table = self.table
        if table.rows is None:
            raise InvalidArgumentError(
                f"table {table.name!r}: full() needs a table created with rows="
            )
        ids = np.arange(table.rows, dtype=np.int64)
        request = Request(self.weight._gradient, Input(ids), self.weight.device)
        return to_tensor(request, SavedLookup(table, table.to_dense(), ids, None))

    def extra_repr(self) -> str:
        settings: dict[str, Any] = {
            "dim": self.table.dim,
            "rows": self.table.rows,
            "padding_id": self.padding_idx,
        }
        if self.table.keys == "string":
            settings.update(padding_id=None, keys="string", padding_key=self.table.padding_key)
        return ", ".join(
            f"{name}={value!r}" for name, value in settings.items() if value is not None
        )

    def _device_of(self, ids: ArrayLike) -> torch.device:
        return ids.device if isinstance(ids, Tensor) else self.weight.device

    def _assign(self, embeddings: ArrayLike) -> None:
        table = self.table
        with Checking(table.name, write=True):
            rows = as_floats(embeddings, "embeddings")
            if rows.ndim != 2 or rows.shape[1] != table.dim or table.rows not in (None, len(rows)):
                raise InvalidArgumentError(
                    f"embeddings must have shape ({table.rows or 'any'}, {table.dim}), "
                    f"not {rows.shape}"
                )
        padding = table.padding_id
        if padding is not None and 0 <= padding < len(rows) and rows[padding].any():
            warn(
                f"table {table.name!r}: row {padding} of the embeddings is not zero, but it is the "
                "padding id, which always reads as zeros",
                UserWarning,
            )
        table.assign(np.arange(len(rows)), rows)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # The checkpoint of an nn.Embedding has the rows themselves.
        if prefix + "weight" in state_dict:
            self._assign(state_dict.pop(prefix + "weight"))
            state_dict[prefix + "weight.table"] = self.weight
        super()._load_from_state_dict(state_dict, prefix, *rest)


class Embedding(Layer):
    """`nn.Embedding(sparse=True)` over a table. `rowbank.torch.Optimizer` trains it.

    The table sets the width, the padding id, the initial values and the optimizer. Over a table
    of string keys the input is a list or a NumPy array of them, and the result is on the layer's
    device.
    """

    @eager
    def forward(self, input: ArrayLike) -> Tensor:
        """The rows of the ids in `input`, on their device and of shape `input.shape + (dim,)`."""
        return look_up([self._request(input)])[0]

    @eager
    def prefetch(
        self, input: ArrayLike, *, max_staleness: int = 1, cache_only: bool = False
    ) -> None:
        """Starts the lookup of a coming batch. The next call with equal input takes its result.

        The rows include every write made before this call, and may lack those made since. If the
        layer's optimizer has stepped more than `max_staleness` times by then, they are read again.

        With `cache_only` it only warms the servers' caches, as `Table.prefetch`: no row is stale.
        """
        prefetch([self._request(input)], max_staleness, cache_only)

    def _request(self, input: ArrayLike) -> Request:
        with Checking(self.table.name):
            if _is_nested(input):
                raise InvalidArgumentError("an Embedding takes no nested tensor; pass its values()")
            given = Input(as_names(self.table.keys, input))
            return Request(self.weight._gradient, given, self._device_of(input))


class EmbeddingBag(Layer):
    """`nn.EmbeddingBag(sparse=True)` over a table. `rowbank.torch.Optimizer` trains it.

    The table's padding id is left out of its bag, and an empty bag gives zeros. Neither pass
    builds a matrix with a row for each id.

    Args:
        table: Sets the width, the padding id, the initial values and the optimizer.
        mode: "sum", "mean" or "max".
        include_last_offset: Whether `offsets` ends with the number of ids, as in CSR.
    """

    def __init__(
        self, table: Table, mode: BagMode = "mean", *, include_last_offset: bool = False
    ) -> None:
        if mode not in get_args(BagMode):
            raise InvalidArgumentError(f"mode must be one of {get_args(BagMode)}, not {mode!r}")
        super().__init__(table)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @eager
    def forward(
        self,
        input: ArrayLike,
        offsets: ArrayLike | None = None,
        per_sample_weights: ArrayLike | None = None,
    ) -> Tensor:
        """One row for each bag, on the device of `input`.

        Args:
            input: Flat ids or, without `offsets`, a bag in each row of a matrix or a nested tensor.
            offsets: Where each bag starts in flat `input`.
            per_sample_weights: For mode "sum", a factor for each id. It gets its gradient.
        """
        return look_up([self._request(input, offsets, per_sample_weights)])[0]

    @eager
    def prefetch(
        self,
        input: ArrayLike,
        offsets: ArrayLike | None = None,
        per_sample_weights: ArrayLike | None = None,
        *,
        max_staleness: int = 1,
        cache_only: bool = False,
    ) -> None:
        """Starts the lookup of a coming batch. See `Embedding.prefetch`."""
        prefetch([self._request(input, offsets, per_sample_weights)], max_staleness, cache_only)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _request(
        self, input: ArrayLike, offsets: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Request:
        with Checking(self.table.name):
            if _is_nested(input):
                return self._nested_request(input, offsets, weights)
            ids = as_names(self.table.keys, input)
            starts = None if offsets is None else as_ids(offsets, "offsets")
            if self.include_last_offset and starts is not None and ids.ndim == starts.ndim == 1:
                starts = _without_last(starts, len(ids))
            return self._bags_request(ids, starts, weights, self._device_of(input))

    def _nested_request(self, bags: Any, offsets: ArrayLike, weights: ArrayLike) -> Request:
        if bags.layout != torch.jagged or not bags.is_contiguous() or offsets is not None:
            raise InvalidArgumentError(
                "nested input must be contiguous, of layout torch.jagged, and without offsets"
            )
        ids = as_ids(bags.values())
        starts = _without_last(as_ids(bags.offsets(), "offsets"), len(ids))
        factors = weights.values() if _is_nested(weights) else weights
        return self._bags_request(ids, starts, factors, bags.device)

    def _bags_request(
        self, ids: Names, starts: Ids | None, weights: ArrayLike | None, device: torch.device
    ) -> Request:
        if weights is not None and self.mode != "sum":
            raise InvalidArgumentError(f"per_sample_weights need mode 'sum', not {self.mode!r}")
        factors = None if weights is None else as_floats(weights, "per_sample_weights")
        return Request(
            self.weight._gradient,
            Input(ids, self.mode, starts, factors),
            device,
            weights if isinstance(weights, Tensor) else None,
        )


def _is_nested(value: ArrayLike) -> bool:
    return isinstance(value, Tensor) and value.is_nested


def _without_last(offsets: Ids, count: int) -> Ids:
    if len(offsets) == 0 or offsets[-1] != count:
        found = f"not {offsets[-1]}" if len(offsets) else "but there are no offsets"
        raise InvalidArgumentError(
            f"with include_last_offset the last offset must be the number of ids, {count}, {found}"
        )
    return offsets[:-1]
