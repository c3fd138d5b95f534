"""The process in which pyarrow decodes and encodes Parquet and Arrow for an import or an export.

The C++ client starts it, and has all the rules: which columns make the table, and that a file or a
table appears only whole. The two exchange messages over a socket, which is descriptor 3. Each has
an 8-byte status code and an 8-byte size before it. A *batch* is three messages: the ids or the end
of each key as int64, the keys' bytes, and the values as float32. One without values is the last.

    to read   The client sends a task and a path, and gets the file's description. It sends the
              columns that it has chosen, and gets the batches, and then a note.
    to write  The client sends a task and the batches. It gets some bytes of the file for each.
"""

import ctypes
import json
import os
import socket
import struct
import sys
from collections.abc import Iterator
from typing import Any

_VERSION = 1
_ENVELOPE = struct.Struct("<QQ")
# The codes of absl::Status.
_INVALID_ARGUMENT, _FAILED_PRECONDITION = 3, 9


class _Channel:
    def __init__(self) -> None:
        self._socket = socket.socket(fileno=3)
        self._input = self._socket.makefile("rb")

    def send(self, *pieces: Any, code: int = 0) -> None:
        views = [memoryview(piece) for piece in pieces]
        self._socket.sendall(_ENVELOPE.pack(code, sum(view.nbytes for view in views)))
        for view in views:
            self._socket.sendall(view)

    def receive(self) -> bytes:
        _, size = _ENVELOPE.unpack(self._exactly(_ENVELOPE.size))
        return self._exactly(size)

    def _exactly(self, size: int) -> bytes:
        data = self._input.read(size)
        if len(data) < size:  # The client has gone.
            sys.exit(0)
        return data


class _WithoutPandas:
    """pyarrow would import pandas, which takes more time and memory than most files do."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _read(channel: _Channel) -> None:
    from rowbank._arrow_reading import TableReader

    reader = TableReader(os.fsdecode(channel.receive()))
    channel.send(json.dumps(reader.describe()).encode())
    choice = json.loads(channel.receive())
    for batch in reader.batches(choice["key"], choice["values"]):
        for message in batch:
            channel.send(message)
    for message in (b"", b"", b"", reader.note.encode()):
        channel.send(message)


def _write(channel: _Channel, task: dict[str, Any]) -> None:
    from rowbank._arrow_writing import encode

    def batches() -> Iterator[tuple[bytes, bytes, bytes]]:
        while (batch := (channel.receive(), channel.receive(), channel.receive()))[2]:
            yield batch

    for pieces in encode(task, batches()):
        channel.send(*pieces)


def _keep_freed_memory() -> None:
    """Otherwise glibc gives each batch new pages, whose first touch costs more than the copy."""
    trim_threshold, mmap_threshold, arena_max = -1, -3, -8
    for option, value in ((trim_threshold, 256 << 20), (mmap_threshold, 32 << 20), (arena_max, 1)):
        ctypes.CDLL(None).mallopt(option, value)


def main() -> None:
    _keep_freed_memory()
    sys.meta_path.insert(0, _WithoutPandas())
    channel = _Channel()
    try:
        while True:
            task = json.loads(channel.receive())
            if task["version"] != _VERSION:
                raise ImportError("the Python package is of another version than this program")
            _read(channel) if task["task"] == "read" else _write(channel, task)
    except (ImportError, OSError, ValueError) as error:
        code = _INVALID_ARGUMENT if isinstance(error, ValueError) else _FAILED_PRECONDITION
        channel.send(str(error).encode(errors="backslashreplace"), code=code)


if __name__ == "__main__":
    main()
