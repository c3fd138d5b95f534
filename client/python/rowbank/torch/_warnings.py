"""Warnings, attributed to the user's own line."""

import sys
import warnings
from types import FrameType

_LIBRARIES = {"rowbank", "torch", "copy", "copyreg", "pickle"}


class GradientWarning(UserWarning):
    """A table's gradient is not handled as the training loop seems to intend."""


def warn(message: str, category: type[Warning]) -> None:
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)
