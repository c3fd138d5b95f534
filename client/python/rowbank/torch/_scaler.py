"""Makes a GradScaler's skipped step, and with it its scale, the same on all ranks.

A scaler decides from the gradients of its own rank, which DistributedDataParallel has already made
equal. A table's gradients meet only in the step. So a synchronous optimizer claims to handle
scaling, which makes the scaler call its step() in any case, and tells the scaler the outcome.
"""

from __future__ import annotations

import sys
from types import FrameType

import torch
from torch.amp.grad_scaler import GradScaler, OptState

from rowbank._errors import FailedPreconditionError


class Scaling:
    """One call of `scaler.step(optimizer)`."""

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
