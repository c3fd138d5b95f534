"""The settings that can change on a live table. docs/guides/policies.md tells what they do."""

from typing import Any

import numpy as np

from rowbank._arrays import as_float, as_int
from rowbank._errors import InvalidTypeError

ADMIT_WINDOW = 4_194_304
# Beside the optimizer and the rows, these are the fields of a spec that `Table.alter` may change.
FIELDS = (
    "admit_after",
    "admit_window",
    "expire_after_steps",
    "expire_after_seconds",
    "keep_changes_seconds",
    "frozen",
    "altered",
)


def encode_settings(**settings: Any) -> dict[str, Any]:
    """Encodes the settings that are not None. The C++ client checks their ranges."""
    return {name: _encode(name, value) for name, value in settings.items() if value is not None}


def _encode(name: str, value: Any) -> float | int | bool:
    if name in ("lr", "weight_decay"):
        return as_float(value, name)
    if name != "frozen":
        return as_int(value, name, 1 if name.startswith(("admit", "rows")) else 0)
    if not isinstance(value, bool | np.bool_):
        raise InvalidTypeError(f"frozen must be True or False, not {value!r}")
    return bool(value)
