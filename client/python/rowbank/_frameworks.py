"""Tells the objects of other libraries without importing those."""

import sys


def is_instance(value: object, module: str, name: str) -> bool:
    """Whether `value` is of the class `name` in `module`."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and isinstance(value, kind)
