"""What a file of weights holds for a table: not its rows, but enough to notice other rows."""

import warnings
from typing import Any

import numpy as np

from rowbank._bank import Table
from rowbank._errors import Error, InvalidArgumentError, NotFoundError

_VERSION = 1
_UNKNOWN = -1


def save_mark(table: Table, store: Any) -> None:
    try:
        info = table.describe()
        counts = [info.step, info.rows_stored]
    except Error:
        # The model's other weights are worth saving even when the servers are gone.
        counts = [_UNKNOWN, _UNKNOWN]
    store["version"] = np.array(_VERSION)
    store["table"] = np.array(table._key, np.uint64)
    store["counts"] = np.array(counts, np.int64)


def check_mark(table: Table, store: Any) -> None:
    """Fails if the saved weights' rows are gone, and warns if they may have changed."""
    if "version" not in list(store.keys()):
        raise InvalidArgumentError(
            f"table {table.name!r}: these weights were not saved from a Rowbank layer; "
            "from_pretrained() copies a matrix into a table"
        )
    version = int(np.asarray(store["version"]))
    if version > _VERSION:
        raise InvalidArgumentError(
            f"table {table.name!r}: these weights were saved in format {version} by a newer "
            f"Rowbank; this one reads format {_VERSION}"
        )
    step, rows_stored = np.asarray(store["counts"]).tolist()
    info = table.describe()
    if tuple(np.asarray(store["table"]).tolist()) != table._key:
        if info.rows_stored == 0 and rows_stored != 0:
            raise NotFoundError(
                f"table {table.name!r} is empty, and is not the table that these weights were "
                "saved with. A Keras file holds no rows: connect to the servers that have them"
            )
        if info.rows_stored != 0:
            warnings.warn(
                f"table {table.name!r} is not the table that these weights were saved with; "
                "the model uses its rows as they are",
                stacklevel=2,
            )
    elif step not in (info.step, _UNKNOWN):
        warnings.warn(
            f"table {table.name!r} was at step {step} when these weights were saved, and is now "
            f"at step {info.step}. A Keras file holds no rows, so the model uses the present ones",
            stacklevel=2,
        )
