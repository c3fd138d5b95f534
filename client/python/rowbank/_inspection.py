"""A Table's calls for looking into it."""

from __future__ import annotations

import abc
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from rowbank._arrays import ArrayLike, Floats, as_int, as_rows
from rowbank._errors import Checking, InvalidArgumentError, InvalidTypeError
from rowbank._extension import native
from rowbank._keys import Keys, Names, as_names

if TYPE_CHECKING:
    from rowbank import _native
    from rowbank._table import Table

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
    """Of a sparse variable's values."""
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
    """Of a table's stored rows. Of rows that tie, the lower id comes first."""

    rows: int
    bytes: int
    """Of the rows with their state, without keys, indexes and old versions."""
    step: int
    shards: list[ShardStats]
    norms: NormStats
    largest: list[RowSummary]
    most_updated: list[RowSummary]
    stalest: list[RowSummary]


class InspectionCalls(abc.ABC):
    """A part of `Table`. These calls change nothing, and leave the servers' caches alone."""

    @abc.abstractmethod
    def _handle(self) -> _native.Table: ...

    def inspect(self, ids: ArrayLike) -> list[RowState]:
        """Each row with its optimizer's state, its count of updates and its last step."""
        table = cast("Table", self)
        with Checking(table.name):
            names = as_names(table, ids)
        sparse = table._info.nnz is not None
        rows = native.inspect_rows(self._handle(), _listed(names))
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

    def stats(self, *, top: int = 5, bins: int = 20) -> TableStats:
        """Has the servers go through every stored row, at a low priority.

        Args:
            top: How many of the largest, most updated and stalest rows to list.
            bins: The most bins of the histogram of norms.
        """
        with Checking(cast("Table", self).name):
            top, bins = as_int(top, "top", 0, _INT_MAX), as_int(bins, "bins", 1, _INT_MAX)
        fields = native.table_stats(self._handle(), top, bins)
        low, mean, high, zeros, edges, counts = fields["norms"]
        edges, counts = np.frombuffer(edges, np.float64), np.frombuffer(counts, np.int64)
        fields["norms"] = NormStats(low, mean, high, zeros, edges, counts)
        fields["shards"] = [ShardStats(*shard) for shard in fields["shards"]]
        for name in ("largest", "most_updated", "stalest"):
            fields[name] = [RowSummary(**_summary(row, True)) for row in fields[name]]
        return TableStats(**fields)

    def nearest(
        self,
        key: ArrayLike | None = None,
        *,
        vector: ArrayLike | None = None,
        top: int = 10,
        metric: Literal["cosine", "dot"] = "cosine",
        exclude: ArrayLike = (),
    ) -> list[Neighbor]:
        """The stored rows of highest score, by an exact search on the servers.

        Args:
            key: The id or the key of a stored row to search for, which is left out of the result.
            vector: What to search for, in place of `key`.
            exclude: Ids or keys of more rows to leave out.
        """
        table = cast("Table", self)
        row: list[int] | Keys = []
        floats: list[float] = []
        with Checking(table.name):
            if (key is None) == (vector is None):
                raise InvalidTypeError("nearest() takes either a key or vector=")
            if metric not in ("cosine", "dot"):
                raise InvalidArgumentError(f'metric must be "cosine" or "dot", not {metric!r}')
            if vector is not None:
                floats = as_rows(vector, (), table.dim, "vector")[0].tolist()
            elif np.ndim(cast(Any, key)) > 0:
                raise InvalidTypeError("nearest() takes one key. Give a vector as vector=")
            else:
                row = _listed(as_names(table, key))
            top = as_int(top, "top", 0, _INT_MAX)
            left_out = list(exclude) if isinstance(exclude, set | frozenset) else exclude
            names = _listed(as_names(table, left_out))
        found = native.nearest(self._handle(), row, floats, top, metric == "cosine", names)
        return [Neighbor(*pair) for pair in found]


def _listed(names: Names) -> list[int] | Keys:
    return names if isinstance(names, Keys) else names.reshape(-1).tolist()


def _summary(fields: dict[str, Any], stored: bool) -> dict[str, Any]:
    time = datetime.fromtimestamp(fields["write_time"], timezone.utc)
    return {**fields, "write_time": time if stored else None}
