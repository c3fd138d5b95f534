"""Adds to Keras's methods, where Keras offers no hook."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

import tensorflow as tf

Method: TypeAlias = Callable[..., Any]
_T = TypeVar("_T")


def wrap(owner: type, name: str, wrapper: Method) -> None:
    """Makes a method call `wrapper(original, self, ...)` instead."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    # AutoGraph leaves Keras's methods as they are, and must leave these too.
    setattr(owner, name, tf.autograph.experimental.do_not_convert(method))


@contextlib.contextmanager
def holding(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    """Lets a wrapper tell the code that Keras calls meanwhile what is under way."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
