"""The one-element parameter by which a table takes part in `model.parameters()`.

The table itself cannot be a parameter, since dense optimizers and DistributedDataParallel would
try to handle it. But freezing, `model.zero_grad()` and `model.to()` reach only parameters, so they
act on a marker, and what they did is read from it afterwards.

While the table has a gradient, the marker's is the smallest negative float. That adds nothing to a
norm, and clearing it can be told from scaling it, even to nothing, by the sign.

`model.zero_grad()` has to discard a gradient that has not been pushed, and the `zero_grad()` of
`Adam(model.parameters())` must not. They differ in when they list the parameters: the model does
so at each call, and the optimizer did so once. So from a backward pass to the push, a double takes
the marker's place in the model, and the optimizer cannot reach that. One that was made in that
interval has its doubles replaced at its first step.
"""

import enum
import math

import torch
from torch import nn

NAME = "marker"


class GradChange(enum.Enum):
    """What has been done to a marker's gradient."""

    UNTOUCHED = enum.auto()
    SHRUNK = enum.auto()  # Multiplied by at most one, or clamped.
    ZEROED = enum.auto()
    REMOVED = enum.auto()


class Marker:
    """Owns the entry NAME of a module's parameters."""

    def __init__(self, parameters: dict[str, nn.Parameter | None]) -> None:
        original = parameters[NAME]
        assert original is not None
        self._parameters = parameters
        self._trainable = original.requires_grad
        self.original = original
        self.double = nn.Parameter(torch.zeros_like(original), self._trainable)

    @property
    def trainable(self) -> bool:
        """Follows whichever of the two was last frozen or thawed."""
        if not self.original.requires_grad == self.double.requires_grad == self._trainable:
            self.trainable = not self._trainable
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = self.original.requires_grad = self.double.requires_grad = value

    def arm(self, *, with_double: bool) -> None:
        """Gives the marker a fresh gradient."""
        tiny = torch.finfo(self.original.dtype).tiny
        self.original.grad = torch.full_like(self.original, -tiny)
        if with_double:
            self.double.grad = torch.full_like(self.double, -tiny)
            self._parameters[NAME] = self.double

    def withdraw_double(self) -> None:
        self.trainable = self.trainable
        self.double.grad = None
        self._parameters[NAME] = self.original

    def clear(self, *, set_to_none: bool) -> None:
        self.withdraw_double()
        if set_to_none:
            self.original.grad = None
        else:
            # An evaluation may be the first to notice a zero_grad(), and the next writes in place.
            with torch.inference_mode(False):
                self.original.grad = torch.zeros_like(self.original)


def change_of(marker: nn.Parameter) -> GradChange:
    grad = marker.grad
    if grad is None:
        return GradChange.REMOVED
    value = grad.item()
    if value == 0 and math.copysign(1, value) > 0:
        return GradChange.ZEROED
    tiny = torch.finfo(grad.dtype).tiny
    # Growth does not count: SGD with Nesterov momentum adds to gradients in place.
    if -tiny < value <= 0 or (value == -tiny and grad._version > 0):
        return GradChange.SHRUNK
    return GradChange.UNTOUCHED
