"""Looks into a table: the state of single rows, statistics, and nearest neighbors."""

from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rowbank._arrays import ArrayLike, Floats, as_int, as_rows
from rowbank._errors import Checking, InvalidArgumentError, InvalidTypeError
from rowbank._extension import native
from rowbank._keys import Keys, Names, as_names
from rowbank._spec import TableInfo

_INT_MAX = 2**31 - 1


class Neighbor(NamedTuple):
    """A row that `Table.nearest` has found."""

    key: int | str
    """Its id or, in a table of string keys, its key."""
    score: float


@dataclass(frozen=True, kw_only=True, eq=False)
class RowSummary:
    """What is known of a row, besides its numbers."""

    key: int | str
    """Its id or, in a table of string keys, its key."""
    norm: float
    updates: int
    """Pushes applied to it."""
    last_step: int
    """The table's step when it was last written."""
    write_time: datetime | None
    """To the second. None unless it is stored."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RowState(RowSummary):
    """A row with all that is stored beside it."""

    stored: bool
    """If not, it has the values and the state that its first push would start from."""
    values: Floats
    columns: NDArray[np.int32] | None
    """The column of each of `values` in a sparse variable, and otherwise None."""
    state: dict[str, Floats]
    """The optimizer's, under the names that its framework uses."""


@dataclass(frozen=True)
class ShardStats:
    """One shard's part of a table."""

    server: str
    rows: int
    bytes: int


@dataclass(frozen=True, eq=False)
class NormStats:
    """The Euclidean norms of a table's stored rows."""

    min: float
    mean: float
    max: float
    zeros: int
    """Rows of norm 0, which are in no bin."""
    edges: NDArray[np.float64]
    """They rise by a constant factor."""
    counts: NDArray[np.int64]
    """`counts[i]` rows have a norm in `[edges[i], edges[i + 1])`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TableStats:
    """Statistics of a table's stored rows. Among rows that tie, the lower id comes first."""

    rows: int
    bytes: int
    """The size of the rows with their state, without keys, indexes and old versions."""
    step: int
    shards: list[ShardStats]
    norms: NormStats
    largest: list[RowSummary]
    most_updated: list[RowSummary]
    stalest: list[RowSummary]


def inspect_rows(handle: native.Table, table: TableInfo, ids: ArrayLike) -> list[RowState]:
    with Checking(table.name):
        names = as_names(table.keys, ids)
    sparse = table.nnz is not None
    rows = native.inspect_rows(handle, _listed(names))
    return [
        RowState(
            **_summary(fields, stored),
            stored=stored,
            values=np.frombuffer(values, np.float32),
            columns=np.frombuffer(columns, np.int32) if sparse else None,
            state={name: np.frombuffer(part, np.float32) for name, part in state.items()},
        )
        for fields, stored, values, columns, state in rows
    ]


def table_stats(handle: native.Table, table: TableInfo, top: int, bins: int) -> TableStats:
    with Checking(table.name):
        top, bins = as_int(top, "top", 0, _INT_MAX), as_int(bins, "bins", 1, _INT_MAX)
    fields = native.table_stats(handle, top, bins)
    low, mean, high, zeros, edges, counts = fields["norms"]
    edges, counts = np.frombuffer(edges, np.float64), np.frombuffer(counts, np.int64)
    fields["norms"] = NormStats(low, mean, high, zeros, edges, counts)
    fields["shards"] = [ShardStats(*shard) for shard in fields["shards"]]
    for name in ("largest", "most_updated", "stalest"):
        fields[name] = [RowSummary(**_summary(row, True)) for row in fields[name]]
    return TableStats(**fields)


def nearest(
    handle: native.Table,
    table: TableInfo,
    key: ArrayLike,
    vector: ArrayLike,
    top: int,
    metric: str,
    exclude: ArrayLike,
) -> list[Neighbor]:
    row: list[int] | Keys = []
    floats: list[float] = []
    with Checking(table.name):
        if (key is None) == (vector is None):
            raise InvalidTypeError("nearest() takes either a key or vector=")
        if metric not in ("cosine", "dot"):
            raise InvalidArgumentError(f'metric must be "cosine" or "dot", not {metric!r}')
        if vector is not None:
            floats = as_rows(vector, (), table.dim, "vector")[0].tolist()
        elif np.ndim(key) > 0:
            raise InvalidTypeError("nearest() takes one key. Give a vector as vector=")
        else:
            row = _listed(as_names(table.keys, key))
        top = as_int(top, "top", 0, _INT_MAX)
        left_out = list(exclude) if isinstance(exclude, set | frozenset) else exclude
        names = _listed(as_names(table.keys, left_out))
    found = native.nearest(handle, row, floats, top, metric == "cosine", names)
    return [Neighbor(*pair) for pair in found]


def _listed(names: Names) -> list[int] | Keys:
    return names if isinstance(names, Keys) else names.reshape(-1).tolist()


def _summary(fields: dict[str, Any], stored: bool) -> dict[str, Any]:
    time = datetime.fromtimestamp(fields["write_time"], timezone.utc)
    return {**fields, "write_time": time if stored else None}
