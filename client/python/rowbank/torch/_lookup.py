"""Looks rows up, and puts the results into autograd's graph."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from torch import Tensor

from rowbank._arrays import Floats, Ids, as_int, empty
from rowbank._bags import Bags, Mode
from rowbank._bank import Bank, Table
from rowbank._errors import FailedPreconditionError, OutOfRangeError
from rowbank._keys import Keys, Names, ids_of, keys_in
from rowbank._pending import Pending
from rowbank._saved_lookup import SavedLookup
from rowbank.torch import _internals
from rowbank.torch._gradient import Gradient
from rowbank.torch._parts import Part, Pooled, Rows
from rowbank.torch._tensors import eager, pinned, read, snapshot

_MAX_PREFETCHES = 8


@dataclass(slots=True, eq=False)
class Input:
    """Ids or keys or, with a mode, bags of them."""

    ids: Names
    mode: Mode | None = None
    offsets: Ids | None = None
    weights: Floats | None = None

    def bags(self) -> Bags:
        assert self.mode is not None
        return Bags(self.ids, self.offsets, self.weights, self.mode)

    def copy(self) -> Input:
        offsets = None if self.offsets is None else self.offsets.copy()
        weights = None if self.weights is None else self.weights.copy()
        return Input(self.ids.copy(), self.mode, offsets, weights)

    def equals(self, other: Input) -> bool:
        ids = ids_of(self.ids), ids_of(other.ids)
        pairs = ids, (self.offsets, other.offsets), (self.weights, other.weights)
        return (
            self.mode == other.mode
            and all(a is b if a is None or b is None else np.array_equal(a, b) for a, b in pairs)
            and (not isinstance(self.ids, Keys) or self.ids.equals(other.ids))
        )


class Request:
    """One call of a layer. The arrays of `input` may be the caller's, who may reuse them later."""

    __slots__ = ("device", "gradient", "input", "padding", "query", "weight", "weights")

    def __init__(
        self,
        weight: Any,
        given: Input,
        device: torch.device,
        weights: Tensor | None = None,
        padding: int | None = None,
    ) -> None:
        """Takes a TableWeight. The id `padding` gets no gradient, like the table's own."""
        self.weight = weight
        self.gradient: Gradient = weight._gradient
        self.padding = padding
        self.input = given
        self.query = given.ids if given.mode is None else given.bags()
        self.device = device
        self.weights = weights

    def needs_backward(self) -> bool:
        return torch.is_grad_enabled() and (
            self.weight.requires_grad or (self.weights is not None and self.weights.requires_grad)
        )


@dataclass(slots=True, eq=False)
class _Prefetch:
    input: Input
    last_step: int  # The last of the layer's steps after which it may be used.
    pending: Pending[list[SavedLookup]]
    position: int
    version: tuple[Any, ...]  # Of the rows, but for steps.


# Oldest first.
_prefetched: weakref.WeakKeyDictionary[Gradient, list[_Prefetch]] = weakref.WeakKeyDictionary()


def look_up(requests: Sequence[Request]) -> list[Tensor]:
    """Serves the requests in one round trip for each Bank, or from what was prefetched."""
    found = [_take_prefetched(request) for request in requests]
    missing = [i for i, one in enumerate(found) if one is None]
    for bank, members in _by_bank(requests, missing).items():
        save = any(requests[i].input.mode and requests[i].needs_backward() for i in members)
        allocate = pinned if any(requests[i].device.type == "cuda" for i in members) else empty
        results = bank._lookup(_queries(requests, members), save=save, allocate=allocate)
        for i, one in zip(members, results, strict=True):
            found[i] = one
    return [to_tensor(r, one) for r, one in zip(requests, found, strict=True) if one is not None]


def look_ahead(requests: Sequence[Request]) -> None:
    """Has the rows fetched for equal requests, whose results stay as they would be without."""
    for bank, members in _by_bank(requests, range(len(requests))).items():
        with contextlib.suppress(OutOfRangeError):  # The lookup raises it.
            bank.look_ahead(_queries(requests, members))


def prefetch(requests: Sequence[Request], max_staleness: int, cache_only: bool) -> None:
    """Starts one round trip for each Bank, whose results `look_up` uses for equal requests."""
    max_staleness = as_int(max_staleness, "max_staleness", 0)
    if max_staleness == 0 and not cache_only:
        look_ahead(requests)
        return
    for bank, members in _by_bank(requests, range(len(requests))).items():
        if cache_only:
            bank.prefetch(_queries(requests, members))
            continue
        pending = bank.lookup_saved_async(_queries(requests, members))
        for position, i in enumerate(members):
            gradient = requests[i].gradient
            waiting = _prefetched.setdefault(gradient, [])
            last_step = gradient.steps + max_staleness
            given = requests[i].input.copy()
            version = gradient.placement.version_but_for_steps
            waiting.append(_Prefetch(given, last_step, pending, position, version))
            del waiting[:-_MAX_PREFETCHES]


def to_tensor(request: Request, found: SavedLookup) -> Tensor:
    """The result of a lookup as a tensor, whose backward pass adds to the table's gradient."""
    padding_row = request.gradient.placement.padding_row
    if padding_row is not None and request.input.mode is None:
        found.values[ids_of(request.input.ids) == found.table.padding_id] = padding_row
    if not request.needs_backward():
        return _placed(request, found.values)
    result: Tensor = _Lookup.apply(request.weight, request.weights, request, found)
    return result


class _Lookup(torch.autograd.Function):
    """Has the weight as an input, so that autograd decides whether the table gets a gradient."""

    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, weights: Tensor | None, request: Request, found: SavedLookup
    ) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.gradient, ctx.epoch = request.gradient, request.gradient.placement.epoch
        ctx.weights_device = None if weights is None else weights.device
        ctx.padding = request.padding
        ctx.lookup = request.input.copy(), None if request.input.mode is None else found
        return _placed(request, found.values)

    @staticmethod
    @eager
    def backward(ctx: Any, output_gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        gradient: Gradient = ctx.gradient
        table = gradient.table
        if ctx.lookup is None:
            raise RuntimeError(
                f"table {table.name!r}: trying to backward through a lookup a second "
                "time; pass retain_graph=True to the first backward()"
            )
        given, saved = ctx.lookup
        if not _internals.backward_keeps_graph():
            ctx.lookup = None
        if output_gradient is None:
            return (None,) * 4
        values = snapshot(output_gradient).view(-1, table.dim)

        of_weights = None
        if ctx.needs_input_grad[1]:
            of_weights = torch.from_numpy(saved.weight_gradients(read(values)))
            of_weights = not_differentiable(
                of_weights.to(ctx.weights_device), output_gradient, table
            )
        if reaches_table(ctx):
            part = _part(given, saved, values, ctx.padding)
            ids = ids_of(given.ids) if saved is None else None
            deliver(gradient, Delivery(part, keys_in(given.ids), output_gradient, ids, ctx.padding))
        return None, of_weights, None, None


class Delivery(NamedTuple):
    """What one node of a backward pass has for a table."""

    part: Any
    keys: Sequence[Keys]
    output_gradient: Tensor  # It has a graph of its own under create_graph=True.
    ids: Ids | None = None  # Of its rows, if they are the table's own gradient.
    padding: int | None = None


def deliver(gradient: Gradient, delivery: Delivery) -> None:
    if gradient.held is None:
        gradient.add(delivery.part, delivery.keys)
    else:
        gradient.held.append(delivery)


def reaches_table(ctx: Any) -> bool:
    """Whether this backward pass has to compute the gradient of a node's first input, a weight."""
    gradient: Gradient = ctx.gradient
    node = ctx.next_functions[0][0]
    if node is None or gradient.table.frozen or ctx.epoch != gradient.placement.epoch:
        return False
    try:
        return _internals.backward_will_run(node)
    except RuntimeError:
        return gradient.held is not None  # torch.autograd.grad() asks for it.


def not_differentiable(result: Tensor, source: Tensor, table: Table) -> Tensor:
    """Ties a gradient to the one that it was computed from, so that differentiating it raises."""
    if not (torch.is_grad_enabled() and source.requires_grad):
        return result
    tied: Tensor = _NotDifferentiable.apply(result, source, table.name)
    return tied


class _NotDifferentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, result: Tensor, source: Tensor, name: str) -> Tensor:
        ctx.table_name = name
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        raise FailedPreconditionError(
            f"table {ctx.table_name!r}: Rowbank cannot differentiate twice through bags or a "
            "sparse variable. Pool the result of an Embedding instead, or use "
            "rowbank.torch.to_local(model)"
        )


def _part(given: Input, saved: SavedLookup | None, values: Tensor, padding: int | None) -> Part:
    if saved is None:
        return Rows(ids_of(given.ids).reshape(-1), values).without(padding)
    pooled = Pooled(given.bags(), saved, values)
    # A push of bags cannot tell which ids held the maxima.
    return pooled.rows() if given.mode == "max" else pooled


def _placed(request: Request, values: Floats) -> Tensor:
    return torch.from_numpy(values).to(request.device, request.weight.dtype)


def _take_prefetched(request: Request) -> SavedLookup | None:
    waiting = _prefetched.get(request.gradient)
    if not waiting:
        return None
    steps, version = request.gradient.steps, request.gradient.placement.version_but_for_steps
    waiting[:] = [one for one in waiting if steps <= one.last_step and one.version == version]
    for one in waiting:
        if one.input.equals(request.input):
            waiting.remove(one)
            return one.pending.result()[one.position]
    return None


def _by_bank(requests: Sequence[Request], members: Iterable[int]) -> dict[Bank, list[int]]:
    groups: dict[Bank, list[int]] = {}
    for i in members:
        groups.setdefault(requests[i].gradient.table.bank, []).append(i)
    return groups


def _queries(requests: Sequence[Request], members: list[int]) -> list[tuple[Table, Names | Bags]]:
    return [(requests[i].gradient.table, requests[i].query) for i in members]
