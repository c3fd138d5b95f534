"""Looks rows up, and puts the results into autograd's graph."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from rowbank._arrays import Floats, Ids, as_int
from rowbank._bags import Bags, Mode
from rowbank._bank import Bank, SavedLookup, Table
from rowbank._keys import Keys, Names, ids_of, keys_in
from rowbank._pending import Pending
from rowbank.torch._gradient import Gradient
from rowbank.torch._parts import Part, Pooled, Rows
from rowbank.torch._tensors import eager, read, snapshot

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

    __slots__ = ("device", "gradient", "input", "query", "weights")

    def __init__(
        self, gradient: Gradient, given: Input, device: torch.device, weights: Tensor | None = None
    ) -> None:
        self.gradient = gradient
        self.input = given
        self.query = given.ids if given.mode is None else given.bags()
        self.device = device
        self.weights = weights

    def needs_backward(self) -> bool:
        return torch.is_grad_enabled() and (
            self.gradient.trainable or (self.weights is not None and self.weights.requires_grad)
        )


@dataclass(slots=True, eq=False)
class _Prefetch:
    input: Input
    last_step: int  # The last of the layer's steps after which it may be used.
    pending: Pending[list[SavedLookup]]
    position: int
    table_key: tuple[int, int]  # It changes if the handle is reopened.


# Oldest first.
_prefetched: weakref.WeakKeyDictionary[Gradient, list[_Prefetch]] = weakref.WeakKeyDictionary()


def look_up(requests: Sequence[Request]) -> list[Tensor]:
    """Serves the requests in one round trip for each Bank, or from what was prefetched."""
    found = [_take_prefetched(request) for request in requests]
    missing = [i for i, one in enumerate(found) if one is None]
    for bank, members in _by_bank(requests, missing).items():
        save = any(requests[i].input.mode and requests[i].needs_backward() for i in members)
        for i, one in zip(
            members, bank._lookup(_queries(requests, members), save=save), strict=True
        ):
            found[i] = one
    return [to_tensor(r, one) for r, one in zip(requests, found, strict=True) if one is not None]


def prefetch(requests: Sequence[Request], max_staleness: int, cache_only: bool) -> None:
    """Starts one round trip for each Bank, whose results `look_up` uses for equal requests."""
    max_staleness = as_int(max_staleness, "max_staleness", 0)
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
            waiting.append(_Prefetch(given, last_step, pending, position, gradient.table._key))
            del waiting[:-_MAX_PREFETCHES]


def to_tensor(request: Request, found: SavedLookup) -> Tensor:
    """The result of a lookup as a tensor, whose backward pass adds to the table's gradient."""
    request.gradient.catch_up()  # Frees a cleared gradient before the next one is made.
    if not request.needs_backward():
        return _placed(request, found.values)
    marker = request.gradient.marker
    result: Tensor = _Lookup.apply(marker.original, marker.double, request.weights, request, found)
    return result


class _Lookup(torch.autograd.Function):
    """Has the markers as inputs, so that autograd decides whether the table gets a gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        original: Tensor,
        double: Tensor,
        weights: Tensor | None,
        request: Request,
        found: SavedLookup,
    ) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.gradient, ctx.table_key = request.gradient, request.gradient.table._key
        ctx.weights_device = None if weights is None else weights.device
        ctx.lookup = request.input.copy(), None if request.input.mode is None else found
        return _placed(request, found.values)

    @staticmethod
    @eager
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor | None) -> tuple[Tensor | None, ...]:
        gradient: Gradient = ctx.gradient
        if ctx.lookup is None:
            raise RuntimeError(
                f"table {gradient.table.name!r}: trying to backward through a lookup a second "
                "time; pass retain_graph=True to the first backward()"
            )
        given, saved = ctx.lookup
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.lookup = None
        if output_gradient is None:
            return (None,) * 5
        values = snapshot(output_gradient).view(-1, gradient.table.dim)

        of_weights = None
        if ctx.needs_input_grad[2]:
            of_weights = torch.from_numpy(saved.weight_gradients(read(values)))
            of_weights = of_weights.to(ctx.weights_device)
        accumulates, of_markers = reaches_table(ctx, gradient)
        if accumulates:
            gradient.add(_part(given, saved, values), keys_in(given.ids))
        return of_markers, of_markers, of_weights, None, None


def reaches_table(ctx: Any, gradient: Gradient) -> tuple[bool, Tensor | None]:
    """Whether this backward pass adds to the table's gradient, and what to give the two markers."""
    try:
        accumulates = any(
            node is not None and torch._C._will_engine_execute_node(node)
            for node, _ in ctx.next_functions[:2]
        )
    except RuntimeError:
        # torch.autograd.grad() asks for a marker's gradient, and accumulates nothing.
        return False, torch.zeros_like(gradient.marker.original)
    return accumulates and gradient.trainable and ctx.table_key == gradient.table._key, None


def _part(given: Input, saved: SavedLookup | None, values: Tensor) -> Part:
    if saved is None:
        return Rows(ids_of(given.ids).reshape(-1), values)
    pooled = Pooled(given.bags(), saved, values)
    # A push of bags cannot tell which ids held the maxima.
    return pooled.rows() if given.mode == "max" else pooled


def _placed(request: Request, values: Floats) -> Tensor:
    return torch.from_numpy(values).to(request.device, request.gradient.marker.original.dtype)


def forget_prefetched(gradient: Gradient) -> None:
    _prefetched.pop(gradient, None)


def _take_prefetched(request: Request) -> SavedLookup | None:
    waiting = _prefetched.get(request.gradient)
    if not waiting:
        return None
    steps, key = request.gradient.steps, request.gradient.table._key
    waiting[:] = [one for one in waiting if steps <= one.last_step and one.table_key == key]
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
