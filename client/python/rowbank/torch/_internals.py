"""All that Rowbank takes from PyTorch's private interfaces, and the check of its version.

Beside these, the package uses only what PyTorch documents for subclasses under a leading
underscore: `Module._load_from_state_dict`, and a sparse tensor's `_indices` and `_values`.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import FrameType
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.amp.grad_scaler import GradScaler, OptState
from torch.torch_version import TorchVersion

from rowbank._errors import FailedPreconditionError

_T = TypeVar("_T", bound=Tensor)
_M = TypeVar("_M", bound="KeepsParameters")

OLDEST_VERSION = "2.9"
# GradScaler unscales gradients, and looks for an overflow, by a call of this name.
UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
# Module.to() asks this before it assigns to a parameter's `data`.
CAN_ASSIGN_DATA = "_has_compatible_shallow_copy_type"

if TorchVersion(".".join(torch.__version__.split(".")[:2])) < OLDEST_VERSION:
    raise ImportError(
        f"rowbank.torch needs PyTorch {OLDEST_VERSION} or later, not {torch.__version__}"
    )


def without_storage(kind: type[_T], shape: Sequence[int], table: str) -> _T:
    """Makes a float32 tensor of a subclass, which has a shape and no memory."""
    if math.prod(shape) >= 2**63:  # That of a sparse variable may be more than PyTorch can count.
        shape = (1,) * len(shape)
    made = Tensor._make_wrapper_subclass(
        kind, shape, strides=(0,) * len(shape), dtype=torch.float32, device=torch.device("cpu")
    )
    # Nothing tells a subclass when it becomes the `data` of a plain tensor, which would then crash.
    with as_plain_tensors():
        torch._C._set_storage_data_ptr_access_error_msg(
            Tensor.untyped_storage(made)._cdata,
            f"table {table!r} is on Rowbank's servers, and no tensor can share its memory. Assign "
            "`weight.data.clone()` to copy it, or tie layers with `other.weight = layer.weight`",
        )
    return made


def mark_as_parameter(tensor: Tensor) -> None:
    """Makes an instance of a tensor subclass pass for an nn.Parameter, as PyTorch's own do."""
    tensor._is_param = True


def as_plain_tensors() -> AbstractContextManager[object]:
    """Suspends the `__torch_function__` of subclasses."""
    return cast(AbstractContextManager[object], torch._C.DisableTorchFunctionSubclass())


def version_of(tensor: Tensor) -> int:
    """Counts the in-place operations on a tensor."""
    return tensor._version


def share_memory(one: Tensor, other: Tensor) -> bool:
    return bool(torch._C._is_alias_of(one, other))  # type: ignore[attr-defined]


def has_storage(tensor: Tensor) -> bool:
    return torch._C._has_storage(tensor)


def lazy_clone(tensor: Tensor) -> Tensor:
    """Returns a copy that shares memory with `tensor` until either is written to."""
    return torch._lazy_clone(tensor)


def unscale(values: Tensor, inverse_scale: Tensor) -> Tensor:
    """Scales `values` in place. Returns 1 if one of them is not finite, and otherwise 0."""
    found = torch.zeros((), dtype=torch.float32, device=values.device)
    torch._amp_foreach_non_finite_check_and_unscale_(
        [values], found, inverse_scale.to(values.device)
    )
    return found


def is_in_transform() -> bool:
    """Whether a transform of torch.func, such as vmap, is running."""
    return torch._C._are_functorch_transforms_active()


def outside_transforms() -> AbstractContextManager[object]:
    """Suspends torch.func's transforms, to which what is made meanwhile is a constant."""
    from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

    return temporarily_clear_interpreter_stack() if is_in_transform() else nullcontext()


def backward_keeps_graph() -> bool:
    return torch._C._autograd._get_current_graph_task_keep_graph()


def backward_will_run(node: Any) -> bool:
    """Whether the present backward pass reaches a node. It raises under torch.autograd.grad()."""
    return torch._C._will_engine_execute_node(node)


def backward_id() -> int:
    """Differs for each backward pass, and is -1 outside of one."""
    return torch._C._current_graph_task_id()


def at_end_of_backward(callback: Callable[[], None]) -> None:
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def hide_from_ddp(ddp: nn.Module, names: Iterable[str]) -> set[str]:
    """Adds to the parameters that a DistributedDataParallel leaves alone, and returns them all."""
    ignored = cast(set[str], ddp.parameters_to_ignore)
    ignored.update(names)
    return ignored


def before_broadcasts(hook: Callable[[Any, Sequence[Tensor]], list[Tensor]]) -> None:
    """Lets `hook(group, tensors)` choose what PyTorch broadcasts when it synchronizes a module.

    Lightning has it do so without DistributedDataParallel, in native code that no subclass sees.
    """
    distributed: Any = torch.distributed
    broadcast = distributed._broadcast_coalesced

    def broadcast_chosen(group: Any, tensors: Sequence[Tensor], *rest: Any, **options: Any) -> None:
        if chosen := hook(group, tensors):
            broadcast(group, chosen, *rest, **options)

    distributed._broadcast_coalesced = broadcast_chosen


def compiled_module(model: nn.Module) -> nn.Module | None:
    """Returns what torch.compile has wrapped in `model`, if it is such a wrapper."""
    return model._modules.get("_orig_mod")


def has_state_dict_hook(module: nn.Module, hook: object) -> bool:
    return hook in module._state_dict_hooks.values()


def remove_hooks(module: nn.Module, hooks: Sequence[object]) -> None:
    kinds = module._forward_pre_hooks, module._state_dict_hooks, module._load_state_dict_pre_hooks
    for registered in kinds:
        for key, hook in list(registered.items()):
            if getattr(hook, "hook", hook) in hooks:
                del registered[key]


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def attributes_of(pickled_module: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the parameters and the submodules in the pickled state of a module."""
    return pickled_module["_parameters"], pickled_module["_modules"]


class KeepsParameters(nn.Module):
    """A module whose `to()` and the like offer each parameter to `_convert` first."""

    def _convert(self, parameter: Tensor, conversion: Callable[[Tensor], Tensor]) -> bool:
        """Returns whether it has dealt with the parameter."""
        raise NotImplementedError

    def _apply(self: _M, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _M:
        own = self._parameters
        converted = {
            name: one for name, one in own.items() if one is not None and self._convert(one, fn)
        }
        own.update(dict.fromkeys(converted))
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            own.update(converted)
        return self


class DecidesOnOverflow(torch.optim.Optimizer):
    """An optimizer to which a GradScaler leaves it whether to skip, while `_decides` says so."""

    def _decides(self) -> bool:
        raise NotImplementedError

    @property
    def _step_supports_amp_scaling(self) -> bool:
        return self._decides()


class Scaling:
    """One call of `scaler.step(optimizer)`, for an optimizer that decides on overflow itself.

    A scaler decides from the gradients of its own rank. Those of a table under
    rowbank.torch.Optimizer meet only in the step, which therefore tells the scaler the outcome.
    """

    def __init__(self, scaler: GradScaler, optimizer: torch.optim.Optimizer) -> None:
        self._scaler = scaler
        self._optimizer = optimizer
        self._state = scaler._per_optimizer_states[id(optimizer)]

    @classmethod
    def of(cls, optimizer: torch.optim.Optimizer) -> Scaling | None:
        """The call that is under way, if a scaler is what steps the optimizer."""
        if not hasattr(optimizer, "found_inf"):
            return None
        # PyTorch hands over copies of the scaler's state, and warns if asked for the scaler.
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if frame.f_code.co_name == "step":
                caller = frame.f_locals.get("self")
                if isinstance(caller, GradScaler):
                    return cls(caller, optimizer)
            frame = frame.f_back
        raise FailedPreconditionError(
            "the optimizer has a found_inf attribute, but no torch.amp.GradScaler is stepping it: "
            "synchronous steps work with no other kind of scaler"
        )

    def unscale(self) -> bool:
        """Unscales the gradients unless that has been done. Returns whether one overflowed."""
        if self._state["stage"] is OptState.READY:
            self._scaler.unscale_(self._optimizer)
        return any(found.item() for found in self._state["found_inf_per_device"].values())

    def report(self, overflowed: bool) -> None:
        """Replaces what this rank has found, for `scaler.update()`."""
        found = torch.full((), float(overflowed), dtype=torch.float32, device="cpu")
        self._state["found_inf_per_device"] = {found.device: found}

    def abandon(self) -> None:
        """Clears up after a step that raised, which the scaler does not."""
        for name in ("found_inf", "grad_scale"):
            vars(self._optimizer).pop(name, None)
