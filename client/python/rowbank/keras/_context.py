"""Lets a caller tell the code that Keras calls meanwhile what is under way."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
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
