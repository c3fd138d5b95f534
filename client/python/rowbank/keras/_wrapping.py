"""Adds to Keras's methods, where Keras offers no hook."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

Method: TypeAlias = Callable[..., Any]


def wrap(owner: type, name: str, wrapper: Method) -> None:
    """Makes a method call `wrapper(original, self, ...)` instead."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    # AutoGraph leaves Keras's methods as they are, and must leave these too.
    setattr(owner, name, tf.autograph.experimental.do_not_convert(method))
