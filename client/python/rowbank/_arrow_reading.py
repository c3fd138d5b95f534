"""Describes the columns of Parquet or Arrow files, and decodes those that an import has chosen."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from rowbank import _arrow
from rowbank._arrow_parts import (
    COLUMNS_AT_ONCE,
    Batch,
    Part,
    find_parts,
    is_one_series,
    partitions_of,
)

_SAMPLE_ROWS = 200
_BATCH_BYTES = 4 << 20
_MAX_BATCH_ROWS = 16_384
# Stands for pandas's RangeIndex, which is in a file's metadata and not among its columns.
_RANGE = "\0range"


class TableReader:
    def __init__(self, path: str) -> None:
        self._parts, self._others = find_parts(path)
        self._first = next((part for part in self._parts if part.rows), self._parts[0])
        # The index comes first, as in a data frame.
        names = self._first.schema.names
        index = [name for name in self._first.pandas_index() if name in names]
        self._names = index + [name for name in names if name not in index]
        self._labels = {name: "" for name in index[:1] if name.startswith("__")}
        ranges = list(filter(None, map(_range_of, self._parts)))
        if len(ranges) < len(self._parts):
            ranges = []
        if not index and any(name or (ids.start, ids.step) != (0, 1) for name, ids in ranges):
            self._names.insert(0, _RANGE)
            self._labels[_RANGE] = ranges[0][0]
        self._columns: list[dict[str, Any]] = []
        self.note = ""
        """What was rounded, once the batches have been read."""

    def describe(self) -> dict[str, Any]:
        for first in range(0, len(self._names), COLUMNS_AT_ONCE):
            names = self._names[first : first + COLUMNS_AT_ONCE]
            with self._first.explaining():
                sample = next(_batches(self._first, names, _SAMPLE_ROWS), None)
                for name in names:
                    cells = sample[name] if sample else pa.nulls(0, _type_of(self._first, name))
                    self._columns.append(_describe(self._labels.get(name, name), cells))
        for name, column in zip(self._names, self._columns, strict=True):
            column["half"] = column["half"] and all(_is_half(part, name) for part in self._parts)
        others = ", ".join(map(ascii, self._others[:5])) + (", ..." if self._others[5:] else "")
        return {
            "format": self._first.format,
            "rows": sum(part.rows for part in self._parts),
            "columns": self._columns,
            "partitions": partitions_of(self._parts),
            "doubt": self._doubt(),
            "notes": [f"left out {others}, as neither Parquet nor Arrow"] if others else [],
        }

    def batches(self, key: int | None, values: list[int]) -> Iterator[tuple[Any, Any, Any]]:
        chosen = values if key is None else [key, *values]
        dim = sum(max(self._columns[i]["length"], 1) for i in values)
        rows = max(1, min(_BATCH_BYTES // (4 * dim), _MAX_BATCH_ROWS))
        # Each column of a batch has a cost of its own.
        rows = max(rows, min(4096, 8 * _BATCH_BYTES // (4 * dim))) if len(values) > 1 else rows
        done = 0
        for part in filter(lambda part: part.rows, self._parts):
            with part.explaining():
                self._check_columns(part)
                for batch in _batches(part, [self._names[i] for i in chosen], rows):
                    matrices = [self._values(i, batch, done) for i in values]
                    matrix = matrices[0] if len(values) == 1 else _side_by_side(matrices)
                    numbers, keys = (b"", b"") if key is None else self._keys(key, batch, done)
                    yield numbers, keys, np.ascontiguousarray(matrix)
                    done += len(matrix)

    def _doubt(self) -> str:
        """What speaks against taking the rows' positions for their ids, if anything does."""
        if any(_range_of(part) is None for part in self._parts):
            return "pandas's index no longer fits the rows"
        return (
            "" if is_one_series(self._parts) else "the parts' names do not give the rows an order"
        )

    def _check_columns(self, part: Part) -> None:
        if odd := set(part.schema.names) ^ set(self._first.schema.names):
            raise ValueError(f"it differs from {self._first.name} in the column {min(odd)!r}")

    def _cells(self, i: int, batch: Batch, first_row: int) -> Any:
        cells = _arrow.plain(batch[self._names[i]])
        _arrow.check_no_null(cells, f"the column {self._columns[i]['name']!r}", first_row)
        return cells

    def _values(self, i: int, batch: Batch, first_row: int) -> Any:
        column, cells = self._columns[i], self._cells(i, batch, first_row)
        what = f"the column {column['name']!r}"
        is_vector = _arrow.is_list(cells.type)
        if _kind_of(cells.type) not in ("integers", "decimals") or is_vector != bool(
            column["length"]
        ):
            raise ValueError(
                f"{what} is of {cells.type}, which cannot be values: --values picks others"
            )
        if is_vector:
            numbers = _arrow.as_matrix(cells, what, column["length"], first_row)
        else:
            numbers = _arrow.as_numpy(cells).reshape(-1, 1)
        if numbers.dtype == np.float32:
            return numbers
        with np.errstate(over="ignore"):  # The import refuses what is not finite.
            floats = numbers.astype(np.float32)
        if not self.note and not np.array_equal(floats, numbers):
            self.note = f"{numbers.dtype} values were rounded to float32"
        return floats

    def _keys(self, i: int, batch: Batch, first_row: int) -> tuple[Any, Any]:
        column, cells = self._columns[i], self._cells(i, batch, first_row)
        kind = "other" if _arrow.is_list(cells.type) else _kind_of(cells.type)
        if kind == "other" or (kind == "text") != (column["kind"] == "text"):
            raise ValueError(f"the column {column['name']!r} is of {cells.type}, unlike its keys")
        if kind == "text":
            _, offsets, data = (cells := cells.cast(pa.large_binary())).buffers()
            ends = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
            return ends[1:] - ends[0], memoryview(data or b"")[ends[0] : ends[-1]]
        if kind == "integers" and pa.types.is_decimal(cells.type):  # Spark has no uint64.
            numbers = list(map(int, cells.to_pylist()))
            if not -(2**63) <= min(numbers) <= max(numbers) < 2**64:
                raise ValueError(f"the column {column['name']!r} has ids of more than 64 bits")
            return np.array([number % 2**64 for number in numbers], np.uint64), b""
        ids = _arrow.as_numpy(cells)
        if kind == "decimals" and not (exact := _are_ids(ids)).all():
            row = int(np.argmin(exact))
            raise ValueError(f"row {first_row + row}: the key {ids[row]} is not an exact integer")
        return ids.astype(np.int64), b""


def _range_of(part: Part) -> tuple[str, range] | None:
    """The name and the ids of pandas's RangeIndex, or None if that meant ids and no longer fits."""
    for index in part.pandas_index():
        if isinstance(index, dict) and part.rows > 0:
            ids = range(index["start"], index["stop"], index["step"])
            if len(ids) == part.rows:
                return str(index["name"] or ""), ids
            if index["name"] or (ids.start, ids.step) != (0, 1):
                return None
    return "", range(part.rows)


def _type_of(part: Part, name: str) -> Any:
    return pa.int64() if name == _RANGE else part.schema.field(name).type


def _batches(part: Part, names: list[str], rows: int) -> Iterator[Batch]:
    stored = [name for name in names if name != _RANGE] or part.schema.names[:1]
    _, ids = _range_of(part) or ("", range(0))
    for batch in part.batches(stored, rows):
        count = len(batch[stored[0]])
        if _RANGE in names:
            batch[_RANGE] = pa.array(ids.start + ids.step * np.arange(count, dtype=np.int64))
        ids = ids[count:]
        if count:
            yield batch


def _side_by_side(matrices: list[Any]) -> Any:
    """Like np.hstack, which is slow for many narrow matrices."""
    return np.concatenate([matrix.T for matrix in matrices]).T


def _are_ids(floats: Any) -> Any:
    limit = 2.0 ** (np.finfo(floats.dtype).nmant + 1)
    return (floats == np.trunc(floats)) & (np.abs(floats) < limit)


def _kind_of(kind: Any) -> str:
    """That of a list is that of its numbers."""
    if _arrow.is_list(kind):
        inner = kind.value_type
        return "other" if _arrow.is_list(inner) or _arrow.is_text(inner) else _kind_of(inner)
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):
        return "integers"
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "decimals"
    return "text" if _arrow.is_text(kind) else "other"


def _is_half(part: Part, name: str) -> bool:
    return name in part.schema.names and "halffloat" in str(part.schema.field(name).type)


def _may_hide_vector(cells: Any) -> bool:
    """Such as Spark's struct, a matrix, the bytes of floats, or a list as text."""
    if not _arrow.is_text(cells.type):
        return (
            pa.types.is_nested(cells.type)
            and re.search("float|double", str(cells.type)) is not None
        )
    first = next(iter(cells.drop_null()[:1].to_pylist()), "")
    return isinstance(first, bytes) or re.match(r"[\[(]+ *-?\d", first) is not None


def _describe(name: str, cells: Any) -> dict[str, Any]:
    """The fields of a Column in client/formats/columns.h, and what a type says beyond those."""
    cells = _arrow.plain(cells)
    kind, is_list = _kind_of(cells.type), _arrow.is_list(cells.type)
    filled = cells.drop_null() if kind != "other" else cells[:0]
    length, numbers = 0, np.empty(0)
    if is_list and kind != "other":
        lengths = filled.value_lengths().to_pylist()
        length = getattr(cells.type, "list_size", None) or next(filter(None, lengths), 1)
        first = str(_arrow.as_numpy(filled[:1].flatten()[:4].drop_null()))
    elif kind in ("integers", "decimals"):
        numbers = _arrow.as_numpy(filled)
        first = "".join(map(str, numbers[:1]))
    else:
        key = b"".join(filled[:1].cast(pa.large_binary()).to_pylist() if kind == "text" else [])
        first = key[:200].decode(errors="backslashreplace")
    start = 1 if 1 in numbers[:1] else 0
    return {
        "name": name,
        "kind": kind,
        "length": length,
        "varies": length > 0 and not pa.types.is_fixed_size_list(cells.type),
        "garbled": _may_hide_vector(cells) if kind in ("text", "other") else False,
        "half": (cells.type.value_type if is_list else cells.type) == pa.float16(),
        "counts_rows": np.array_equal(numbers, np.arange(start, start + len(cells))),
        "whole": kind == "decimals" and len(numbers) > 0 and bool(_are_ids(numbers).all()),
        "distinct": len(np.unique(numbers)) == len(numbers) > 1,
        "first": first,
    }
