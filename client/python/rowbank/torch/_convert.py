"""Moves the embeddings of a model to tables."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from rowbank import _conversion
from rowbank._arrays import as_floats, as_text
from rowbank._bank import Bank, Table
from rowbank._contents import Contents, DenseRows, InitialRows
from rowbank._creation import check_not_both
from rowbank._errors import (
    Checking,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
)
from rowbank._saved_rows import check_finite
from rowbank._spec import SGD, Initializer, Normal, Optimizer
from rowbank.torch import _internals, _rules, _state_dict, _tracing
from rowbank.torch._layers import Embedding, EmbeddingBag
from rowbank.torch._operations import refuse_options
from rowbank.torch._weight import TableWeight, weights_of

_M = TypeVar("_M", bound=nn.Module)
_TWINS: dict[type, type] = {nn.Embedding: Embedding, nn.EmbeddingBag: EmbeddingBag}


@dataclass
class _Plan:
    """One weight that is to move, and the first layer that has it."""

    layer: nn.Embedding | nn.EmbeddingBag
    wanted: Table


def convert(
    model: _M,
    bank: Bank,
    *,
    prefix: str = "",
    optimizer: Optimizer | torch.optim.Optimizer | None = None,
    filter: Callable[[str, nn.Module], bool] | None = None,
    init: Initializer = Normal(std=1),
    resume: bool = False,
    reset: bool = False,
) -> _M:
    """Moves every nn.Embedding and nn.EmbeddingBag of `model` to a table, and returns the model.

    Each weight becomes a `TableWeight` in place, with its values, so tied layers and existing
    optimizers go on working with it. Its table is named `prefix` + the layer's path in the model.

    Args:
        optimizer: A rule of Rowbank's, which the tables then keep. By default they take the rule of
            the optimizer that steps them. Passing that optimizer spares the servers one copy.
        filter: Is given a layer's path and the layer, and returns whether to move it.
        init: The initial values of a layer on the meta device, which is never built.
        resume: Where a table of that name exists, keeps its rows in place of the layer's.
        reset: Replaces such a table, even if it has been trained.
    """
    if not isinstance(model, nn.Module) or not isinstance(bank, Bank):
        raise InvalidTypeError(
            f"expected a torch.nn.Module and a rowbank.Bank, not {type(model).__name__} and "
            f"{type(bank).__name__}"
        )
    check_not_both(reset, resume)
    inner = _internals.compiled_module(model) or model
    plans: dict[int, _Plan] = {}
    for path, layer in inner.named_modules():
        if isinstance(layer, nn.parallel.DistributedDataParallel):
            raise FailedPreconditionError(
                "convert the model before it is wrapped in DistributedDataParallel"
            )
        is_plain = isinstance(layer, nn.Embedding | nn.EmbeddingBag) and not weights_of(layer)
        if is_plain and (filter is None or filter(path, layer)):
            assert isinstance(layer, nn.Embedding | nn.EmbeddingBag)
            name = as_text(prefix, "prefix") + path or "embedding"
            _check(name, layer)
            if id(layer.weight) not in plans:
                plans[id(layer.weight)] = _Plan(
                    layer, _describe(bank, name, layer.weight, optimizer, init)
                )
    if resume:
        for plan in plans.values():
            _conversion.check_resumable(plan.wanted)

    follows = not isinstance(optimizer, Optimizer)
    placements = [
        _conversion.place(
            plan.wanted, _contents_of(plan), follows_optimizer=follows, resume=resume, reset=reset
        )
        for plan in plans.values()
    ]
    for plan, placement in zip(plans.values(), placements, strict=True):
        old = plan.layer.weight
        was_meta, gradient = old.is_meta, old.grad
        form = torch.device("cpu") if was_meta else old.device, old.dtype
        weight = TableWeight._parameter(placement, form, plan.layer.sparse, old.requires_grad, old)
        weight.grad = None if was_meta else gradient
    for module in inner.modules():
        if own := weights_of(module):
            _state_dict.install(module)
            _tracing.guard(module, next(iter(own.values()))._placement.name)
            if type(module) in _TWINS:
                module.__class__ = _TWINS[type(module)]
    return model


def _check(name: str, layer: nn.Embedding | nn.EmbeddingBag) -> None:
    """Refuses, before anything has changed, a layer that cannot be moved."""
    refuse_options(f"layer {name!r}", layer.max_norm, layer.scale_grad_by_freq)
    weight = dict(layer.named_parameters(recurse=False)).get("weight")
    problem = None
    if type(weight) is not nn.Parameter or not weight.is_floating_point():
        problem = "its weight is not a plain parameter of real numbers"
    elif _internals.has_gradient_hooks(weight):
        problem = "its weight has gradient hooks, which can be registered after convert()"
    elif not _is_swappable(weight):
        problem = (
            "a view, a graph, a wrapper or a compiled function still holds its weight. Convert the "
            "model before it is used"
        )
    if problem is not None:
        raise InvalidArgumentError(
            f"layer {name!r} cannot be converted, because {problem}; or leave it out with filter="
        )
    assert weight is not None
    if not weight.is_meta:
        with Checking(name):
            check_finite(as_floats(weight, "the weight"), "the weight's numbers")


def _is_swappable(weight: Tensor) -> bool:
    other = nn.Parameter(torch.empty(0))
    try:
        torch.utils.swap_tensors(weight, other)  # type: ignore[no-untyped-call]
    except RuntimeError:
        return False
    torch.utils.swap_tensors(weight, other)  # type: ignore[no-untyped-call]
    return True


def _describe(bank: Bank, name: str, weight: Tensor, optimizer: Any, init: Initializer) -> Table:
    rule = SGD() if optimizer is None else optimizer
    if isinstance(optimizer, torch.optim.Optimizer):
        group = next(
            (one for one in optimizer.param_groups if any(p is weight for p in one["params"])), None
        )
        rule = SGD() if group is None else _rules.settings_of(optimizer, group, name).rule
    # It follows torch.manual_seed(), and leaves the generator as an unconverted model would.
    entropy = hashlib.blake2b(
        torch.get_rng_state().numpy().tobytes() + name.encode(errors="replace"), digest_size=8
    )
    seed = int.from_bytes(entropy.digest(), "little")
    shape = weight.shape[0], weight.shape[1]
    return _conversion.describe_matrix(bank, name, shape, rule, init, seed)


def _contents_of(plan: _Plan) -> Contents:
    if plan.layer.weight.is_meta:
        return InitialRows(plan.wanted.init, plan.wanted.seed, zero_id=plan.layer.padding_idx)
    return DenseRows(as_floats(plan.layer.weight, "the weight"))
