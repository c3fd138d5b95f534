"""The size up to which a table's rows are brought into the trainer's memory all at once."""

import os

from rowbank._arrays import as_int
from rowbank._bank import SparseVariable, Table
from rowbank._errors import InvalidArgumentError, ResourceExhaustedError

_VARIABLE = "ROWBANK_MAX_TENSOR_BYTES"
_DEFAULT = 1 << 30
_chosen: int | None = None


def max_tensor_bytes() -> int:
    """The most bytes of one table's float32 rows that a tensor or a checkpoint holds.

    It is 1 GiB unless `set_max_tensor_bytes` or $ROWBANK_MAX_TENSOR_BYTES says otherwise.
    """
    if _chosen is not None:
        return _chosen
    text = os.environ.get(_VARIABLE) or str(_DEFAULT)
    if not text.isdecimal():
        raise InvalidArgumentError(f"{_VARIABLE} must be a number of bytes, not {text!r}")
    return int(text)


def set_max_tensor_bytes(size: int | None) -> None:
    """Sets `max_tensor_bytes` for this process. None brings back the default."""
    global _chosen
    _chosen = None if size is None else as_int(size, "size", 0)


def bytes_of(table: Table) -> int:
    """The size of a table's values as float32. For an open table it asks the servers."""
    if isinstance(table, SparseVariable):
        return 4 * table.nnz
    return 4 * table.dim * (len(table) if table.rows is None else table.rows)


def fits(table: Table, rows: int | None) -> bool:
    """Whether so many rows may be fetched. None stands for all that an open table could have."""
    return rows is not None and 4 * table.dim * rows <= max_tensor_bytes()


def check_fetch(table: Table, rows: int | None, doing: str) -> None:
    if rows is None:
        raise InvalidArgumentError(
            f"table {table.name!r}: {doing} needs a table created with rows=, since an open one "
            "has a row for every id. Call the layer or index its weight with the ids that you "
            "need, or read the stored rows with table.scan()"
        )
    if not fits(table, rows):
        raise ResourceExhaustedError(
            f"table {table.name!r}: {doing} would fetch {4 * table.dim * rows:,} bytes, and the "
            f"limit is {max_tensor_bytes():,}. Work on the rows that you need, as in weight[ids], "
            "or raise the limit with rowbank.set_max_tensor_bytes()"
        )
