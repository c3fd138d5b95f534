"""A table's gradient, from the backward pass until it is cleared."""

from __future__ import annotations

import collections
import threading
from collections.abc import Sequence

import torch
from torch import Tensor

from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError
from rowbank._keys import Keys
from rowbank.torch._marker import GradChange, Marker, change_of
from rowbank.torch._parts import Part, Sparse, joined, shape_of
from rowbank.torch._stepper import Stepper
from rowbank.torch._warnings import GradientWarning, warn

_CLEARED = (GradChange.ZEROED, GradChange.REMOVED)


class Gradient:
    """What one layer has gathered for its table. Backward passes may run on several threads.

    Like `.grad`, it outlasts the step and grows until it is cleared:

        absent --add--> unsent --pushed--> sent --add--> unsent
        unsent --clear, model.zero_grad()--> absent
        sent   --clear, model.zero_grad(), another optimizer's zero_grad()--> absent
        either --the handle is reopened on another table--> absent

    With set_to_none=False it becomes empty instead, and an empty gradient counts as a step.

    Parts go by id. For a table of string keys, `keys` has the key of every id among them.
    """

    def __init__(self, table: Table, marker: Marker) -> None:
        self.table = table
        self.marker = marker
        self.stepper: Stepper | None = None  # That of the latest optimizer to take the layer.
        self.steps = 0
        self.keys: list[Keys] = []
        # A `.grad` that was taken, and then cleared, may yet be assigned back.
        self._cleared_keys: collections.deque[Keys] = collections.deque(maxlen=64)
        self._lock = threading.RLock()
        self._parts: list[Part] | None = None
        self._table_key = table._key  # Of the table from whose rows the parts were computed.
        self._unsent = False
        self._seen_by_scaler = False
        self._warned: set[str] = set()

    @property
    def trainable(self) -> bool:
        """Whether neither the layer nor its table is frozen."""
        return self.marker.trainable and not self.table.frozen

    def add(self, part: Part, keys: Sequence[Keys] = ()) -> None:
        with self._lock:
            self.catch_up()
            # No step is coming for these, so another optimizer's zero_grad() may discard them.
            abandoned = self._seen_by_scaler or self.stepper is None
            if self._unsent and abandoned and change_of(self.marker.original) in _CLEARED:
                self._reset(set_to_none=True)
            self._parts = self._gathered(self._parts, part) if self._parts else [part]
            self.keys.extend(keys)
            self._mark_unsent()
        if self.stepper is None:
            self._warn_once(
                "has a gradient but no optimizer, so it will not learn. PyTorch's optimizers do "
                "not reach it: also create rowbank.torch.Optimizer(model) and call its step(), or "
                "freeze the layer with requires_grad_(False)"
            )

    def parts(self) -> list[Part] | None:
        with self._lock:
            self.catch_up()
            return self._parts

    def as_tensor(self, *, for_scaler: bool = False) -> Tensor | None:
        """The gradient as one sparse tensor, changes to which count."""
        with self._lock:
            parts = self.parts()
            if parts is None:
                return None
            self._seen_by_scaler |= for_scaler
            return self._lend(parts)

    def replace(self, tensor: Tensor | None) -> None:
        with self._lock:
            self._drop_if_reopened()
            if tensor is None:
                self._reset(set_to_none=True)
            else:
                self._parts = [self._part_of(tensor)]
                self.keys.extend(self._cleared_keys)
                self._cleared_keys.clear()
                self._mark_unsent()

    def _gathered(self, parts: list[Part], part: Part) -> list[Part]:
        # A pooled part holds all that its lookup saved. Several are pushed as rows anyway.
        parts[-1] = parts[-1].rows()
        parts.append(part)
        return parts

    def _lend(self, parts: list[Part]) -> Tensor:
        if len(parts) == 1 and isinstance(parts[0], Sparse):
            return parts[0].tensor
        whole = Sparse.of(joined(parts, self.table.dim), self.table)
        if parts:
            self._parts = [whole]
        return whole.tensor

    def _part_of(self, tensor: Tensor) -> Part:
        shape = shape_of(self.table)
        if tensor.shape != shape or (tensor.is_sparse and tensor.sparse_dim() != 1):
            raise InvalidArgumentError(
                f"table {self.table.name!r}: a gradient must have shape {tuple(shape)} and be "
                f"dense or have dense rows; this one has shape {tuple(tensor.shape)}"
            )
        if tensor.requires_grad:
            tensor = tensor.detach()
        tensor = tensor.to("cpu", torch.float32)
        return Sparse(tensor if tensor.is_sparse else tensor.to_sparse(1))

    def clear(self, *, set_to_none: bool) -> None:
        with self._lock:
            if self._parts is None:
                return
            lost = self._unsent and self._awaits_first_step()
            self._reset(set_to_none=set_to_none)
        if lost:
            self._warn_once(
                "had its gradient cleared before rowbank.torch.Optimizer ever stepped, so that "
                "gradient is lost. The order is backward(), step(), zero_grad()"
            )

    def catch_up(self) -> None:
        """Does to the gradient what has been done to the marker's."""
        with self._lock:
            self._drop_if_reopened()
            if self._parts is None:
                return
            change = change_of(self.marker.double if self._unsent else self.marker.original)
            if change in _CLEARED:
                self.clear(set_to_none=change is GradChange.REMOVED)
            elif (
                self._unsent
                and self._awaits_first_step()
                and change_of(self.marker.original) in _CLEARED
            ):
                self._warn_once(
                    "had a gradient when another optimizer's zero_grad() ran, before "
                    "rowbank.torch.Optimizer ever stepped. The gradient is kept for that step(); "
                    "step both optimizers before clearing either"
                )

    def check_before_push(self) -> None:
        with self._lock:
            if not self._unsent:
                return
            # A GradScaler shrinks the original too, through the dense optimizer.
            shrunk = change_of(self.marker.double) is GradChange.SHRUNK or (
                not self._seen_by_scaler and change_of(self.marker.original) is GradChange.SHRUNK
            )
        if shrunk:
            self._warn_once(
                "was left out when the gradients of model.parameters() were clipped or scaled. "
                "Use rowbank.torch.clip_grad_norm_ in place of torch.nn.utils.clip_grad_norm_; "
                "with a GradScaler, call scaler.step() for rowbank.torch.Optimizer too; or change "
                "the layer's weight.grad as well"
            )

    def pushed(self) -> None:
        with self._lock:
            self.steps += 1
            self._cleared_keys.clear()
            self._unsent = self._seen_by_scaler = False
            self.marker.withdraw_double()

    def move_to(self, marker: Marker) -> None:
        """Follows a module that has been converted to another device or type."""
        with self._lock:
            self.marker = marker
            if self._parts is not None:
                marker.arm(with_double=self._unsent)

    def _awaits_first_step(self) -> bool:
        # A GradScaler rightly skips the first few steps.
        return self.stepper is not None and self.steps == 0 and not self._seen_by_scaler

    def _drop_if_reopened(self) -> None:
        if self._parts and self._table_key != self.table._key:
            self._reset(set_to_none=True)

    def _mark_unsent(self) -> None:
        self._table_key = self.table._key
        self._unsent = True
        self.marker.arm(with_double=True)

    def _reset(self, *, set_to_none: bool) -> None:
        self._parts = None if set_to_none else []
        self._cleared_keys.extend(self.keys)
        self.keys = []
        self._unsent = self._seen_by_scaler = False
        self.marker.clear(set_to_none=set_to_none)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(f"table {self.table.name!r} {message}", GradientWarning)
