"""Encodes the rows of an export as a Parquet or an Arrow file."""

import io
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rowbank import _arrow

_ROW_GROUP_BYTES = 24 << 20


class _Output(io.RawIOBase):
    """Keeps what pyarrow writes until it is taken."""

    def __init__(self) -> None:
        self._pieces: list[Any] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(data := bytes(data))
        return len(data)

    def take(self) -> list[Any]:
        pieces, self._pieces = self._pieces, []
        return pieces


def encode(task: dict[str, Any], batches: Iterable[tuple[bytes, bytes, bytes]]) -> Iterator[Any]:
    """Yields some pieces of the file before each batch and before their end, and then the rest."""
    output = _Output()
    schema = _record_batch(task, b"", b"", b"").schema
    if task["format"] == "parquet":
        # Trained values neither repeat nor compress, and to try takes most of the time.
        writer = pq.ParquetWriter(
            output,
            schema,
            use_dictionary=False,
            compression="none",
            write_statistics=[task["key"]] if task["key"] else False,
            write_page_checksum=True,
        )
    else:
        writer = pa.ipc.new_file(output, schema)

    def write(group: list[Any]) -> list[Any]:
        if group:
            writer.write_table(pa.Table.from_batches(group))
        return output.take()

    # One row group is encoded while the last is sent and the next is received.
    with ThreadPoolExecutor(1) as encoder:
        group: list[Any] = []
        size = 0
        encoding = encoder.submit(write, [])
        yield []
        for batch in batches:
            group.append(_record_batch(task, *batch))
            size += sum(map(len, batch))
            pieces = []
            if size >= _ROW_GROUP_BYTES:
                pieces, encoding = encoding.result(), encoder.submit(write, group)
                group, size = [], 0
            yield pieces
        pieces = encoding.result() + write(group)
    writer.close()
    yield pieces + output.take()


def _record_batch(task: dict[str, Any], numbers: bytes, keys: bytes, values: bytes) -> Any:
    columns = {}
    if task["key"] == "id":
        columns["id"] = pa.array(np.frombuffer(numbers, np.int64))
    elif task["key"]:
        offsets = np.concatenate([[0], np.frombuffer(numbers, np.int64)]).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(keys)]
        columns["key"] = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
    rows = np.frombuffer(values, np.float32).reshape(-1, task["dim"])
    matrix = rows.astype(np.float16) if task["half"] else rows
    if task["columns"]:
        for i, column in enumerate(np.ascontiguousarray(matrix.T)):
            columns[f"{task['name']}{i}"] = pa.array(column)
    else:
        columns[task["name"]] = _arrow.as_vectors(matrix, fixed=task["fixed"])
    return pa.record_batch(columns)
