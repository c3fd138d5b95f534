"""Imports a table from a file and exports one, and words the client's messages for Python."""

import contextlib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rowbank import _job
from rowbank._arrays import PathLike, as_int, as_path, as_text
from rowbank._errors import Error, InvalidArgumentError, InvalidTypeError
from rowbank._extension import native
from rowbank._programs import arrow_command
from rowbank._snapshots import Progress

_log = logging.getLogger("rowbank")
# An option of the command line, as the client's messages name it, and any value.
_FLAG = re.compile(
    r"--(decimal|delimiter|dim|encoding|format|header|key-column|keys-file|on-repeat|only-stored"
    r"|part-rows|replace|rows|tensor|trim-keys|values|vectors)(?:=([\w#]+(?:[-,][\w#]+)*|[,.]))?"
)


@dataclass(frozen=True)
class ImportPreview:
    """What `Bank.import_table` would make of a file."""

    format: str
    rows: int
    """For a sparse variable, this counts its entries."""
    dim: int
    dtype: str
    keys: str
    """Either "integer" or "string"."""
    syntax: str
    """How text is cut into cells. Like the next two, it is for people, and may be empty."""
    key_source: str
    value_source: str
    first_rows: list[tuple[int | str, list[float]]]
    """The id or the key, and the values, of the file's first few rows."""
    notes: list[str]


@dataclass(frozen=True)
class ExportResult:
    """What `Table.export` has written."""

    format: str
    rows: int
    """For a sparse variable, this counts its entries."""
    bytes: int


def import_table(
    connection: native.Bank, spec: dict[str, Any], options: dict[str, Any], progress: Progress
) -> native.Table:
    name, replace = spec["name"], options["replace"]

    def make(anew: bool) -> native.Table:
        if replace and not anew:  # Another rank has done it.
            return connection.open_table(name)
        with _naming_arguments():
            handle, notes = native.import_table(connection, spec, options, progress)
        for note in notes:
            _log.warning("Importing table %r: %s", name, _as_arguments(note))
        return handle

    return _job.create(connection, name, replace, make)


def export_table(handle: native.Table, options: dict[str, Any], progress: Progress) -> ExportResult:
    with _naming_arguments():
        return ExportResult(*native.export_table(handle, options, progress))


def preview_import(
    spec: dict[str, Any], options: dict[str, Any], progress: Progress
) -> ImportPreview:
    with _naming_arguments():
        found = native.preview_import(spec, options, progress)
    keys, values, dim = found.pop("first_keys"), found.pop("first_values"), found["dim"]
    keys = [key if isinstance(key, int) else key.decode(errors="surrogateescape") for key in keys]
    rows = [(key, values[i * dim : (i + 1) * dim]) for i, key in enumerate(keys)]
    return ImportPreview(**found, first_rows=rows)


def file_options(
    path: PathLike, format: str | None, keys_file: PathLike | None, tensor: str | None
) -> dict[str, Any]:
    return {
        "path": as_path(path),
        "format": None if format is None else as_text(format, "format"),
        "keys_file": b"" if keys_file is None else as_path(keys_file),
        "tensor": "" if tensor is None else as_text(tensor, "tensor"),
        "arrow_command": [os.fsencode(word) for word in arrow_command()],
    }


def text_options(
    delimiter: str | None,
    header: bool | None,
    decimal: str | None,
    trim_keys: bool | None,
    encoding: str | None,
) -> dict[str, Any]:
    if decimal not in (None, ".", ","):
        raise InvalidArgumentError(f"decimal must be '.' or ',', not {decimal!r}")
    flags = {"header": header, "trim_keys": trim_keys}
    for name, flag in flags.items():
        if not isinstance(flag, bool | None):
            raise InvalidTypeError(f"{name} must be True, False or None, not {flag!r}")
    return flags | {
        "delimiter": None if delimiter is None else as_text(delimiter, "delimiter"),
        "decimal": decimal,
        "encoding": "" if encoding is None else as_text(encoding, "encoding"),
    }


def column_options(
    key_column: str | int | None, values: str | int | Iterable[str | int] | None
) -> dict[str, Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [] if values is None else [values]
    elif not (values := list(values)):
        raise InvalidArgumentError("values must name at least one column")
    return {
        "key_column": "" if key_column is None else _as_column(key_column, "key_column"),
        "values": [_as_column(column, "values") for column in values],
    }


def _as_column(column: str | int, what: str) -> str:
    """An int is a column's number, even where pandas has named another column so."""
    return as_text(column, what) if isinstance(column, str) else f"#{as_int(column, what, 1)}"


def _as_arguments(message: str) -> str:
    """Turns "--on-repeat=last" into "on_repeat='last'"."""

    def argument(match: re.Match[str]) -> str:
        name, value = match[1].replace("-", "_"), match[2]
        if name in ("only_stored", "replace") or value in ("yes", "no"):
            return f"{name}={value != 'no'}"
        if value is None:
            return f"{name}="
        is_number = value.isdigit() and name in ("dim", "rows")
        return f"{name}={value}" if is_number else f"{name}={value!r}"

    # Several options in a row become arguments with commas between them.
    return _FLAG.sub(argument, re.sub(r"(=\S+) (?=--[a-z-]+=)", r"\1, ", message))


@contextlib.contextmanager
def _naming_arguments() -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.args = (_as_arguments(str(error)),)
        raise
