"""Gives the layers of a model one round trip for all their lookups.

The rows are fetched before the layers are called, and each call then takes its result.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import keras

from rowbank.keras._bridge import Tensor
from rowbank.keras._context import Method, holding
from rowbank.keras._variable import look_up


class Plan(NamedTuple):
    """The ids that a call has to look up, and what makes its result of their rows."""

    ids: Tensor
    finish: Callable[[Tensor], Tensor] = lambda rows: rows

    def then(self, more: Callable[[Tensor], Tensor]) -> Plan:
        return Plan(self.ids, lambda rows: more(self.finish(rows)))


class Call(NamedTuple):
    layer: Any
    inputs: Tensor
    weights: Tensor = None


_fetched: ContextVar[list[tuple[Call, Tensor]] | None] = ContextVar("fetched", default=None)


def can_join(operation: Any) -> bool:
    return bool(getattr(operation, "_joins_lookups", False))


@contextlib.contextmanager
def together(calls: Sequence[Call]) -> Iterator[None]:
    """Looks up the rows for calls that are to be made meanwhile."""
    plans = [call.layer._plan(call.inputs, call.weights) for call in calls]
    pairs = list(zip(calls, plans, strict=True))
    found = look_up([(call.layer.embeddings, plan.ids) for call, plan in pairs]) if calls else []
    results = [(call, plan.finish(rows)) for (call, plan), rows in zip(pairs, found, strict=True)]
    with holding(_fetched, results):
        yield


def take(call: Call) -> Tensor | None:
    """Returns the result of this very call, if it has been fetched."""
    results = _fetched.get() or []
    for index, (other, _) in enumerate(results):
        if all(mine is theirs for mine, theirs in zip(call, other, strict=True)):
            return results.pop(index)[1]
    return None


def run_graph(original: Method, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs a functional model, and first all that leads to its lookups."""
    by_depth = model._nodes_by_depth
    nodes = [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]]
    lookups = [node for node in nodes if can_join(node.operation)]
    flat = keras.tree.flatten(inputs)
    is_symbolic = any(isinstance(one, keras.KerasTensor) for one in flat)
    if len(lookups) < 2 or args or kwargs.get("call_fn") or is_symbolic:
        return original(model, inputs, *args, **kwargs)
    callable_of = kwargs.get("operation_fn", lambda operation: operation)
    tensors = {id(symbol): one for symbol, one in zip(model.inputs, flat, strict=False)}

    def run(node: Any) -> None:
        given, named = node.arguments.fill_in(tensors)
        outputs = keras.tree.flatten(callable_of(node.operation)(*given, **named))
        tensors.update(zip(map(id, node.outputs), outputs, strict=False))

    def is_ready(node: Any) -> bool:
        return all(id(symbol) in tensors for symbol in node.input_tensors)

    early = _with_ancestors(lookups, nodes)
    waiting = [node for node in nodes if id(node) in early and not node.is_input]
    while waiting:  # It goes round again only if one lookup gives the ids of another.
        ready, later = [], []
        for node in waiting:
            if not is_ready(node):
                later.append(node)
            elif can_join(node.operation):
                ready.append(node)
            else:
                run(node)
        with together([_call_of(node, tensors) for node in ready]):
            for node in ready:
                run(node)
        waiting = later if ready else []
    for node in nodes:
        if id(node) not in early and not node.is_input and is_ready(node):
            run(node)
    outputs = [tensors[id(symbol)] for symbol in model.outputs]
    return keras.tree.pack_sequence_as(model._outputs_struct, outputs)


def _with_ancestors(lookups: list[Any], nodes: list[Any]) -> set[int]:
    found = set(map(id, lookups))
    for node in reversed(nodes):
        if id(node) in found:
            found.update(map(id, node.parent_nodes))
    return found


def _call_of(node: Any, tensors: dict[int, Tensor]) -> Call:
    given, named = node.arguments.fill_in(tensors)
    arguments = dict(zip(("inputs", "weights"), given, strict=False)) | named
    return Call(node.operation, arguments["inputs"], arguments.get("weights"))
