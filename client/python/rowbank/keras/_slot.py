"""The variable that a Keras optimizer has for a table."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import tensorflow as tf

from rowbank._arrays import Floats, as_floats
from rowbank.keras._bridge import Tensor
from rowbank.keras._saveable import ServerVariable
from rowbank.keras._variable import TableVariable

in_step: ContextVar[bool] = ContextVar("whether an optimizer is stepping tables", default=False)


class Access(NamedTuple):
    """How a slot reaches its numbers."""

    read: Callable[[], Floats]
    write: Callable[[Floats], None]
    is_on_servers: Callable[[], bool] = lambda: False


class Slot(ServerVariable):
    """Shows numbers that are kept elsewhere. To the optimizer's own arithmetic it has no rows."""

    def __init__(self, variable: TableVariable, name: str, access: Access) -> None:
        self.access = access
        self._table_shape = variable.shape
        name = f"{variable.path.replace('/', '_')}_{name}"
        super().__init__("zeros", variable.stand_in.shape, "float32", trainable=False, name=name)

    @property
    def shape(self) -> Any:
        return super().shape if in_step.get() else self._table_shape

    @property
    def value(self) -> Any:
        return super().value if in_step.get() else self

    @property
    def handle(self) -> Tensor:
        return self._value.handle

    @property
    def _shared_name(self) -> Any:
        return self._value._shared_name

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Tensor:
        if in_step.get():
            return super().__tf_tensor__(dtype, name)
        return tf.convert_to_tensor(self._saved_tensor(), dtype)

    def assign(self, value: Any) -> Any:
        if in_step.get():
            return super().assign(value)
        if value is self:
            return value
        if tf.is_tensor(value):
            self._restore_from(tf.cast(tf.convert_to_tensor(value), tf.float32))
        else:
            self._restore(as_floats(value, "the optimizer's variable"))
        return value

    def _saved(self) -> Floats:
        return self.access.read()

    def _restore(self, array: Floats) -> None:
        if array.size:  # A save whose snapshot has the state, or a file of 0.1.0, has none here.
            self.access.write(array)
