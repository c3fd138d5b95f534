"""Lets a caller tell the code that Keras calls meanwhile what is under way."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeAlias, TypeVar

Method: TypeAlias = Callable[..., Any]
_T = TypeVar("_T")


@contextlib.contextmanager
def holding(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def calls_under_way() -> Iterator[FrameType]:
    """Yields the stack's frames, innermost first, for callers in Keras that tell nothing."""
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
