"""A sparse variable's gradient in an optimizer: positions of entries, and a column of values."""

from typing import Any, cast

import numpy as np
import tensorflow as tf

from rowbank import _positions
from rowbank._arrays import Floats, Ids
from rowbank._bank import SparseVariable, Table
from rowbank._spec import TableInfo
from rowbank.keras._bridge import Tensor, run
from rowbank.keras._rows import Rows


def width_of(info: TableInfo) -> int:
    """Returns the width of the table's gradient, once an optimizer has taken it."""
    return info.dim if info.nnz is None else 1


def joined(rows: Rows, parts: list[tuple[Tensor, Tensor, bool]]) -> tuple[Tensor, Tensor]:
    """One gradient from parts of (ids, values, whether the ids name rows rather than entries).

    A sparse variable's has each entry once, so that it is clipped as a dense matrix's would be.
    """
    if rows.info.nnz is None:
        return tf.concat([part[0] for part in parts], 0), tf.concat([part[1] for part in parts], 0)
    are_rows = [part[2] for part in parts]

    def join(*arrays: Any) -> list[Any]:
        table = cast(SparseVariable, rows.table)
        each = [
            _positions.of_rows(table, ids, values) if by_row else (ids, values[:, 0])
            for ids, values, by_row in zip(arrays[::2], arrays[1::2], are_rows, strict=True)
        ]
        positions, values = _positions.summed(*map(np.concatenate, zip(*each, strict=True)))
        return [positions, values[:, None]]

    specs = [tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, 1], tf.float32)]
    positions, values = run(rows, join, [one for part in parts for one in part[:2]], specs, "join")
    return positions, values


def for_push(table: Table, ids: Ids, values: Floats) -> Any:
    if isinstance(table, SparseVariable):
        return _positions.for_push(table, ids, values[:, 0])
    return ids, values
