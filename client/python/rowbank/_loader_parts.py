"""Finds the loaders, datasets and samplers that an iterable reads from, however it wraps them."""

import gc
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

from rowbank._frameworks import is_instance

_CONTAINERS = (dict, list, tuple, set, frozenset, deque)
# A larger container holds data, and not loaders.
_LARGEST_CONTAINER = 256
_MOST_PARTS = 2000


def parts_of(*roots: object) -> Iterator[Any]:
    """Yields `roots` and the iterables that they refer to, nearest first, and runs none of them.

    It stops at a loader that Accelerate has prepared, which answers for all that it wraps.
    """
    pending = deque(roots)
    seen = {id(root) for root in roots}
    for _ in range(_MOST_PARTS):
        if not pending:
            return
        part = pending.popleft()
        if _is_accelerates(part):
            continue
        yield part
        if is_instance(part, "torch.utils.data", "DataLoader") and vars(part).get("num_workers"):
            seen.add(id(vars(part).get("dataset")))  # Workers read copies of it.
        for referent in gc.get_referents(part):
            if id(referent) not in seen and _may_lead_to_loader(referent):
                seen.add(id(referent))
                pending.append(referent)


def _is_accelerates(part: object) -> bool:
    if isinstance(part, types.GeneratorType) and part.gi_frame is not None:
        return part.gi_frame.f_globals.get("__name__") == "accelerate.data_loader"
    return is_instance(part, "accelerate.data_loader", "DataLoaderStateMixin")


def _may_lead_to_loader(value: Any) -> bool:
    kind = type(value)
    if not gc.is_tracked(value):
        return False
    if issubclass(kind, _CONTAINERS) and kind.__module__ in ("builtins", "collections"):
        is_globals = kind is dict and "__builtins__" in value
        return len(value) <= _LARGEST_CONTAINER and not is_globals
    if kind in (types.CellType, types.FrameType):
        return True
    if is_instance(value, "torch.nn", "Module") or is_instance(value, "torch", "Tensor"):
        return False
    return any(hasattr(kind, method) for method in ("__iter__", "__next__", "__getitem__"))
