"""Finds what a function or an object refers to, so that a copy of a model can take it along."""

import dis
import functools
import gc
import types
from collections.abc import Container
from typing import Any

import keras
import tensorflow as tf

CONTAINERS = (dict, list, tuple, set)
# Keras's bookkeeping leads to everything. These are its objects that may hold a program's own.
_KERAS_HOLDERS = (keras.Loss, keras.Metric, keras.Regularizer, keras.constraints.Constraint)
_FRAMEWORKS = ("keras", "tensorflow", "rowbank")


def refers_to(value: Any, targets: Container[int]) -> bool:
    """Whether `value` is, or leads to, an object whose id is among `targets`."""
    waiting, seen = [value], {}
    while waiting:
        one = waiting.pop()
        if id(one) in targets:
            return True
        if id(one) not in seen and not isinstance(one, str | int | float):
            seen[id(one)] = one
            waiting += _referents(one)
    return False


def globals_of(function: types.FunctionType) -> list[Any]:
    names = {one.argval for one in dis.get_instructions(function) if one.opname == "LOAD_GLOBAL"}
    return [function.__globals__[name] for name in names if name in function.__globals__]


def attributes_of(value: Any) -> dict[str, Any]:
    slots = (
        name
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, types.MemberDescriptorType) and hasattr(value, name)
    )
    return {**getattr(value, "__dict__", {}), **{name: getattr(value, name) for name in slots}}


def _referents(value: Any) -> list[Any]:
    if isinstance(value, CONTAINERS):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.CellType):
        return gc.get_referents(value)  # None if the cell is empty.
    if isinstance(value, types.FunctionType):
        layers = [one for one in globals_of(value) if isinstance(one, keras.Layer | keras.Variable)]
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, *layers]
    if isinstance(value, tf.types.experimental.PolymorphicFunction):
        return [value.python_function]
    if isinstance(value, keras.Layer):
        return [*value._flatten_layers(), *value.variables]
    is_internal = type(value).__module__.partition(".")[0] in _FRAMEWORKS
    if isinstance(value, type | types.ModuleType) or (
        is_internal and not isinstance(value, _KERAS_HOLDERS)
    ):
        return []
    return list(attributes_of(value).values())
