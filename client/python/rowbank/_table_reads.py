"""The methods of a Table that describe it, or go through all of its rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray

from rowbank import _inspection, _search, _transfer
from rowbank._arrays import (
    ArrayLike,
    Floats,
    PathLike,
    as_int,
    as_text,
)
from rowbank._changes import ChangeBatch, read_changes
from rowbank._columns import as_frame
from rowbank._errors import (
    InvalidArgumentError,
)
from rowbank._handle import Handle
from rowbank._inspection import Neighbor, RowState, TableStats
from rowbank._scan import Batch, read_batches
from rowbank._snapshots import (
    Progress,
    no_progress,
)
from rowbank._spec import (
    TableInfo,
)
from rowbank._transfer import ExportResult

# to_dense() reads about this many floats a call, so that it needs little beyond its result.
_DENSE_BATCH_FLOATS = 1 << 24


class TableReads(Handle):
    """The part of a Table that changes nothing, and returns no other handle."""

    def describe(self) -> TableInfo:
        """The spec, with the rows stored and the step as the servers count them now.

        It also brings this handle's `rows`, `optimizer` and `frozen` up to date.
        """
        return self._observe(self._handle().describe())

    def __len__(self) -> int:
        """The rows stored: those that have been written and not deleted."""
        return self.describe().rows_stored

    def __bool__(self) -> bool:
        return True

    def to_dense(self) -> Floats:
        """The whole of a table that was created with `rows=`, as it is at one moment."""
        if self.rows is None:
            raise InvalidArgumentError(
                f"table {self.name!r}: to_dense() needs a table created with rows=; "
                "scan() reads the stored rows of any table"
            )
        return self._at_one_moment(TableReads._look_up_all)

    def changes(self, since: str | None = None) -> Iterator[ChangeBatch]:
        """Yields the rows that were written or deleted since a cursor, until it has caught up.

        The table needs `keep_changes_seconds`. Without a cursor, every stored row comes. A cursor
        that is too old, or from before a restore, raises StaleCursorError.
        """
        return read_changes(self._handle(), self._info, since)

    @overload
    def scan(self, *, format: Literal["numpy"] = ...) -> Iterator[Batch]: ...
    @overload
    def scan(self, *, format: Literal["arrow", "pandas"]) -> Iterator[Any]: ...
    def scan(self, *, format: str = "numpy") -> Iterator[Any]:
        """Yields every stored row once, as batches of (ids, rows), in no stated order.

        A table of string keys gives those in place of the ids, as an array of str.

        It sees all writes acknowledged before the first batch is asked for, and perhaps later ones.

        Args:
            format: With "arrow" each batch is a RecordBatch, and with "pandas" a DataFrame. Either
                has the columns "id" or "key", and "embedding".
        """
        if format not in ("numpy", "arrow", "pandas"):
            raise InvalidArgumentError(f"format must be numpy, arrow or pandas, not {format!r}")
        with contextlib.closing(read_batches(self._handle(), self.dim)) as batches:
            for batch in batches:
                yield batch if format == "numpy" else as_frame(format, *batch)

    def inspect(self, ids: ArrayLike) -> list[RowState]:
        """Returns each row with its optimizer's state, its count of updates and its last step."""
        return _inspection.inspect_rows(self._handle(), self._info, ids)

    def stats(self, *, top: int = 5, bins: int = 20) -> TableStats:
        """Has the servers go through every stored row, at a low priority.

        Args:
            top: How many of the largest, most updated and stalest rows to list.
            bins: The most bins of the histogram of norms.
        """
        return _inspection.table_stats(self._handle(), self._info, top, bins)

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
        return _inspection.nearest(self._handle(), self._info, key, vector, top, metric, exclude)

    def search(
        self,
        queries: ArrayLike,
        *,
        top: int = 10,
        metric: Literal["dot", "cosine"] = "dot",
        exclude: Any = None,
    ) -> tuple[NDArray[Any], Floats]:
        """The ids and the scores of each query's best stored rows, by an exact search.

        Both arrays have the shape (len(queries), top). A higher score comes first, and of equal
        scores the lower id. A table of string keys gives those in place of the ids. If there are
        too few rows, the rest is filled with -1, or None for a key, and a score of -inf.

        Args:
            queries: A matrix with a row for each query, or a single vector.
            exclude: For each query, the ids or keys of rows to leave out: a list of lists or sets,
                a matrix, `Bags`, or a SciPy matrix whose non-zero columns are the ids.
        """
        return _search.search(self._handle(), self._info, queries, top, metric, exclude)

    def export(
        self,
        path: PathLike,
        *,
        format: str | None = None,
        tensor: str | None = None,
        keys_file: PathLike | None = None,
        only_stored: bool = False,
        raw_keys: bool = False,
        vectors: Literal["fixed-list", "list", "columns"] | None = None,
        part_rows: int | None = None,
        progress: Progress | None = None,
    ) -> ExportResult:
        """Writes the keys and values to a file, which appears or is replaced only once it is whole.

        The file has the table as it was at one moment, while others go on training.

        Args:
            path: Its ending gives the format, and a further ".gz" compresses it.
            format: As `rowbank export --format` takes it. For "projector", `path` is a directory.
            tensor: The name of the values: by default "weight" in an .npz or safetensors file, and
                "embedding" in Parquet, Arrow and JSON Lines.
            keys_file: A second file, for the keys, one a line.
            only_stored: Leaves out the rows of a bounded table that were never written.
            raw_keys: In CSV and TSV, does not guard keys against spreadsheets.
            vectors: How Parquet and Arrow hold the values. By default they are lists of fixed size.
            part_rows: Makes `path` a directory of Parquet or Arrow files of so many rows.
            progress: Called with the rows done and their total.
        """
        options = _transfer.file_options(path, format, keys_file, tensor) | {
            "only_stored": bool(only_stored),
            "raw_keys": bool(raw_keys),
            "vectors": None if vectors is None else as_text(vectors, "vectors"),
            "part_rows": 0 if part_rows is None else as_int(part_rows, "part_rows", 1),
        }
        self.bank.flush()
        return _transfer.export_table(self._handle(), options, progress or no_progress)

    def _look_up_all(self) -> Floats:
        dense = np.empty((self.rows or 0, self.dim), np.float32)
        batch = _DENSE_BATCH_FLOATS // self.dim
        for start in range(0, len(dense), batch):
            out = dense[start : start + batch]
            ids = np.arange(start, start + len(out), dtype=np.int64)
            self.bank._connection().lookup([(self._handle(), ids, None, out, None)])
        return dense
