"""Gives a table's weight to autograd's functions, which expect a gradient that is one tensor."""

from __future__ import annotations

import collections
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge
from torch.utils.hooks import RemovableHandle

from rowbank import _limits
from rowbank.torch import _internals
from rowbank.torch._grad_tensor import TableGradient, sum_of
from rowbank.torch._gradient import Gradient
from rowbank.torch._lookup import Delivery, not_differentiable
from rowbank.torch._parts import Rows
from rowbank.torch._proxy import Call, Proxy, View
from rowbank.torch._sum import Sum
from rowbank.torch._tensors import snapshot


class Hooks:
    """Receives what autograd has for a weight once a backward pass has been through its lookups.

    That is nothing, unless a custom autograd function has returned a dense gradient for it. The
    hooks that users register on the weight run then, and get the gradient of the whole pass.
    """

    def __init__(self, weight: Any) -> None:
        self._gradient: Gradient = weight._gradient
        self._weight = weakref.ref(weight)
        self._before: collections.OrderedDict[int, Callable[..., Any]] = collections.OrderedDict()
        self._after: collections.OrderedDict[int, Callable[..., Any]] = collections.OrderedDict()
        self.is_asked = (
            False  # Whether torch.autograd.grad() is running, which accumulates nothing.
        )
        with _internals.as_plain_tensors():
            Tensor.register_hook(weight, self._receive)  # type: ignore[no-untyped-call]
            Tensor.register_post_accumulate_grad_hook(weight, _drop_own_grad)  # type: ignore[no-untyped-call]

    def register(self, hook: Callable[..., Any], *, after: bool) -> RemovableHandle:
        hooks = self._after if after else self._before
        handle = RemovableHandle(hooks)
        hooks[handle.id] = hook
        if self._gradient.held is None:
            self._gradient.held = []
        return handle

    def _receive(self, dense: Tensor | None) -> None:
        gradient = self._gradient
        if self.is_asked or (dense is None and not gradient.held):
            return
        weight: Any = self._weight()
        deliveries = gradient.held or []
        gradient.held = [] if self._before or self._after else None
        total = _sum_of(gradient, deliveries, dense)
        for hook in list(self._before.values()):
            if (changed := hook(TableGradient.of(total, weight._gradient_form))) is not None:
                total = sum_of(changed, gradient.placement, total.keys)
        for part in total.parts:
            gradient.add(part, total.keys)
        for hook in list(self._after.values()):
            hook(weight)


def grad(call: Call, is_weight: Callable[[Any], bool]) -> tuple[Tensor | None, ...]:
    """Runs torch.autograd.grad() with weights among its inputs."""
    outputs, inputs, *rest = call.args
    options = dict(call.kwargs)
    materialize, allow_unused = options.pop("materialize_grads", False), options.get("allow_unused")
    weights = [one for one in inputs if is_weight(one) and one.requires_grad]
    earlier = [(one, one._gradient.held) for one in weights]
    for weight in weights:
        weight._gradient.held, weight._hooks.is_asked = [], True
    try:
        options["allow_unused"] = True
        results = torch.autograd.grad(_plain(outputs), _edges(inputs, is_weight), *rest, **options)
        found = [
            _asked_gradient(one, result, options.get("create_graph", False))
            if is_weight(one)
            else result
            for one, result in zip(inputs, results, strict=True)
        ]
    finally:
        for weight, held in earlier:
            weight._gradient.held, weight._hooks.is_asked = held, False
    if materialize:
        return tuple(
            torch.zeros_like(one) if result is None else result
            for one, result in zip(inputs, found, strict=True)
        )
    if not allow_unused and any(result is None for result in found):
        raise RuntimeError(
            "One of the differentiated Tensors appears to not have been used in the graph. Set "
            "allow_unused=True if this is the desired behavior."
        )
    return tuple(found)


def backward(call: Call, is_weight: Callable[[Any], bool]) -> None:
    """Runs torch.autograd.backward() with weights among its `inputs`."""
    inputs = _edges(call.kwargs["inputs"], is_weight)
    call._replace(args=_plain(call.args), kwargs=call.kwargs | {"inputs": inputs}).run()


def _asked_gradient(weight: Any, dense: Tensor | None, create_graph: bool) -> Tensor | None:
    gradient: Gradient = weight._gradient
    deliveries: list[Delivery] = gradient.held or []
    table = gradient.table
    if not deliveries and dense is None:
        return None
    if not create_graph:
        return TableGradient.of(_sum_of(gradient, deliveries, dense), weight._gradient_form)
    _limits.check_fetch(table, table.rows, "its gradient with create_graph=True")
    total = torch.zeros(weight.shape, dtype=weight.dtype, device=weight.device)
    for one in deliveries:
        if one.ids is None:
            part = _sum_of(gradient, [one], None).as_dense(total.device, total.dtype)
            total = total + not_differentiable(part, one.output_gradient, table)
        else:
            ids = one.ids.reshape(-1)
            kept = torch.from_numpy((ids != one.padding) & (ids != table.padding_id)).to(
                total.device
            )
            rows = one.output_gradient.reshape(-1, table.dim).to(total)
            total = total.index_add(0, torch.from_numpy(ids).to(total.device)[kept], rows[kept])
    return total if dense is None else total + dense.to(total)


def _sum_of(gradient: Gradient, deliveries: list[Delivery], dense: Tensor | None) -> Sum:
    total = Sum(gradient.placement)
    for one in deliveries:
        total.add(one.part, one.keys)
    if dense is not None:
        total.add(Rows(torch.arange(len(dense), device="cpu").numpy(), snapshot(dense)))
    return total


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return value.plain() if isinstance(value, View) else value


def _edges(inputs: Any, is_weight: Callable[[Any], bool]) -> tuple[Any, ...]:
    """Names each weight by its node in the graph, so that PyTorch does not call back here."""
    edges = []
    each: list[Any] = [inputs] if isinstance(inputs, Proxy) else inputs
    for one in each:
        if not is_weight(one):
            edges.append(_plain(one))
            continue
        if not one.requires_grad:
            raise RuntimeError(f"table {one.table.name!r} does not require grad")
        with torch.enable_grad():
            result = _Reach.apply(one)
            edges.append(GradientEdge(result.grad_fn.next_functions[0][0], 0))
    return tuple(edges)


class _Reach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor) -> Tensor:
        return torch.empty(0)


def _drop_own_grad(weight: Tensor) -> None:
    with _internals.as_plain_tensors():
        Tensor.grad.__set__(weight, None)  # type: ignore[union-attr]
