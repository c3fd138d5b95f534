"""The layers that take the place of nn.Embedding and nn.EmbeddingBag."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar, get_args

from torch import Tensor, nn
from torch.nn.utils import parametrize

from rowbank._arrays import ArrayLike, as_floats
from rowbank._bank import Table
from rowbank._errors import Checking, InvalidArgumentError, InvalidTypeError
from rowbank.torch import _internals, _state_dict, _tracing
from rowbank.torch._lookup import Request, look_up, prefetch
from rowbank.torch._operations import refuse_options
from rowbank.torch._pickles import OldWeight
from rowbank.torch._requests import bags_request, rows_request
from rowbank.torch._rows import RowsCopy, write_all
from rowbank.torch._tensors import eager
from rowbank.torch._tracing import traced_error
from rowbank.torch._weight import TableWeight, weights_of

BagMode: TypeAlias = Literal["sum", "mean", "max"]
_L = TypeVar("_L", bound="Layer")
_DEFAULTS = {"max_norm": None, "norm_type": 2.0, "scale_grad_by_freq": False, "sparse": True}


class TableModule(_internals.KeepsParameters):
    """A module of Rowbank's that has a table's weight."""

    def _convert(self, parameter: Tensor, conversion: Callable[[Tensor], Tensor]) -> bool:
        if isinstance(parameter, TableWeight):
            probe = conversion(parameter._typed_alike())
            parameter._form = probe.device, probe.dtype
        return isinstance(parameter, TableWeight)

    def __setattr__(self, name: str, value: Any) -> None:
        old = weights_of(self).get(name) if isinstance(value, Tensor) else None
        if old is not None and not isinstance(value, TableWeight):
            raise InvalidTypeError(
                f"table {old.table.name!r}: a Rowbank layer's {name} cannot be replaced. Set its "
                f"rows with `layer.{name}.data = rows`, or tie another layer to it with "
                f"`other.weight = layer.{name}`"
            )
        super().__setattr__(name, value)

    def __prepare_scriptable__(self) -> NoReturn:
        raise traced_error(next(iter(weights_of(self).values())).table.name)


class Layer(TableModule):
    """What the layers over one table share."""

    weight: TableWeight
    padding_idx: int | None
    max_norm: float | None
    scale_grad_by_freq: bool

    def __init__(self, table: Table) -> None:
        nn.Module.__init__(self)
        self.weight = TableWeight(table)
        vars(self).update(_DEFAULTS, padding_idx=table.padding_id)

    @property
    def table(self) -> Table:
        return self.weight.table

    @property
    def num_embeddings(self) -> int | None:
        """The table's `rows`: None if every int64 is an id."""
        return self.table.rows if isinstance(self.weight, TableWeight) else len(self.weight)

    @num_embeddings.setter
    def num_embeddings(self, rows: int) -> None:
        if rows != self.num_embeddings:
            raise InvalidArgumentError(
                f"table {self.table.name!r} has {self.num_embeddings} rows. Resize it with "
                "table.alter(rows=), or by assigning a matrix to weight.data"
            )

    @property
    def embedding_dim(self) -> int:
        return self.weight.shape[1]

    @classmethod
    def from_pretrained(
        cls: type[_L], embeddings: ArrayLike, table: Table, *, freeze: bool = True, **options: Any
    ) -> _L:
        """Returns a layer over `table`, whose id i has row i of `embeddings`.

        That never overwrites training. A trained table that was opened with resume=True keeps its
        rows, and the layer goes on from them. Beside any other, the layer gets rows of its own.

        As in PyTorch, the layer is frozen unless `freeze` is false. `options` go to the layer.
        """
        layer = cls(table, **options)
        with Checking(table.name, write=True):
            rows = as_floats(embeddings, "embeddings")
            if rows.ndim != 2 or rows.shape[1] != table.dim or table.rows not in (None, len(rows)):
                raise InvalidArgumentError(
                    f"embeddings must have shape ({table.rows or 'any'}, {table.dim}), "
                    f"not {rows.shape}"
                )
        placement, padding = layer.weight._placement, table.padding_id
        if not (table._resumes and table.describe().step):
            write_all(placement, rows)
        elif padding is not None and 0 <= padding < len(rows):
            placement.set_padding_row(rows[padding])
        return layer.requires_grad_(not freeze)

    @eager
    def full(self) -> Tensor:
        """The whole of a table with `rows=`, as a plain tensor of any size, on the layer's device.

        Its gradient joins that of the layer's lookups. The step then pushes every row.
        """
        if not isinstance(self.weight, TableWeight):
            return self.weight
        return RowsCopy.of(self.weight, None, "full()", limited=False).tensor

    def extra_repr(self) -> str:
        if not isinstance(self.weight, TableWeight):
            return ""
        settings: dict[str, Any] = {
            "dim": self.table.dim,
            "rows": self.table.rows,
            "padding_id": self.padding_idx,
        }
        if self.table.keys == "string":
            settings.update(padding_id=None, keys="string", padding_key=self.table.padding_key)
        shown = (f"{name}={value!r}" for name, value in settings.items() if value is not None)
        return ", ".join([repr(self.table.name), *shown])

    def __setstate__(self, state: dict[str, Any]) -> None:
        parameters, modules = _internals.attributes_of(state)
        if isinstance(old := modules.pop("weight", None), OldWeight):
            parameters["weight"] = old.weight
            state |= {**_DEFAULTS, "padding_idx": old.weight.table.padding_id}
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if old is not None:
            _state_dict.install(self)
            _tracing.guard(self, self.table.name)

    def _has_table(self) -> bool:
        """False under functional_call, and for a parametrization, whose every use may count."""
        return not parametrize.is_parametrized(self, "weight") and isinstance(
            self.weight, TableWeight
        )

    def _check_options(self) -> None:
        if self.max_norm is not None or self.scale_grad_by_freq:
            refuse_options(
                f"the layer of table {self.table.name!r}", self.max_norm, self.scale_grad_by_freq
            )


class Embedding(Layer, nn.Embedding):  # type: ignore[misc,override]
    """An `nn.Embedding` over a table.

    The table sets the width, the padding id, the initial values and the optimizer's rule. Over a
    table of string keys the input is a list or a NumPy array of them, and the result is on the
    layer's device.
    """

    @eager
    def forward(self, input: ArrayLike) -> Tensor:
        """The rows of the ids in `input`, on their device and of shape `input.shape + (dim,)`."""
        if not self._has_table():
            return nn.Embedding.forward(self, input)
        return look_up([self._request(input)])[0]

    @eager
    def prefetch(
        self, input: ArrayLike, *, max_staleness: int = 0, cache_only: bool = False
    ) -> None:
        """Starts the lookup of a coming batch. The next call with equal input takes its result.

        That call fetches again the rows that have changed meanwhile, so no result differs.

        Args:
            max_staleness: Above 0, the call takes the rows as they were fetched, unless the layer's
                optimizer has stepped more often than this since.
            cache_only: Only warms the servers' caches, as `Table.prefetch` does.
        """
        prefetch([self._request(input)], max_staleness, cache_only)

    def _request(self, input: ArrayLike) -> Request:
        self._check_options()
        return rows_request(self.weight, input, self.padding_idx)


class EmbeddingBag(Layer, nn.EmbeddingBag):  # type: ignore[misc,override]
    """An `nn.EmbeddingBag` over a table.

    The padding id is left out of its bag, and an empty bag gives zeros. Neither pass builds a
    matrix with a row for each id.

    Args:
        table: Sets the width, the padding id, the initial values and the optimizer's rule.
        mode: "sum", "mean" or "max".
        include_last_offset: Whether `offsets` ends with the number of ids, as in CSR.
    """

    mode: BagMode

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
        if not self._has_table():
            return nn.EmbeddingBag.forward(self, input, offsets, per_sample_weights)
        return look_up([self._request(input, offsets, per_sample_weights)])[0]

    @eager
    def prefetch(
        self,
        input: ArrayLike,
        offsets: ArrayLike | None = None,
        per_sample_weights: ArrayLike | None = None,
        *,
        max_staleness: int = 0,
        cache_only: bool = False,
    ) -> None:
        """Starts the lookup of a coming batch. See `Embedding.prefetch`."""
        prefetch([self._request(input, offsets, per_sample_weights)], max_staleness, cache_only)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def _request(
        self, input: ArrayLike, offsets: ArrayLike | None = None, weights: ArrayLike | None = None
    ) -> Request:
        self._check_options()
        return bags_request(
            self.weight,
            input,
            offsets,
            weights,
            mode=self.mode,
            include_last_offset=self.include_last_offset,
            padding=self.padding_idx,
        )
