"""Imports a table from a file and exports one, and words the client's messages for Python."""

import contextlib
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rowbank import _job
from rowbank._arrays import PathLike, as_int, as_path, as_text
from rowbank._errors import Error
from rowbank._extension import native
from rowbank._snapshots import Progress

_log = logging.getLogger("rowbank")
# An option of the command line, as the client's messages name it, and any value.
_FLAG = re.compile(
    r"--(decimal|dim|encoding|format|header|key-column|keys-file|on-repeat|only-stored|replace|rows"
    r"|tensor)(?:=(\w+(?:-\w+)*|,))?"
)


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


def file_options(path: PathLike, format: str | None, keys_file: PathLike | None) -> dict[str, Any]:
    return {
        "path": as_path(path),
        "format": None if format is None else as_text(format, "format"),
        "keys_file": b"" if keys_file is None else as_path(keys_file),
    }


def as_column(column: str | int | None) -> str:
    if column is None:
        return ""
    if isinstance(column, str):
        return as_text(column, "key_column")
    return str(as_int(column, "key_column", 1))


def _as_arguments(message: str) -> str:
    """Turns "--on-repeat=last" into "on_repeat='last'"."""

    def argument(match: re.Match[str]) -> str:
        name, value = match[1].replace("-", "_"), match[2]
        if name in ("only_stored", "replace") or value in ("yes", "no"):
            return f"{name}={value != 'no'}"
        if value is None:
            return f"{name}="
        return f"{name}={value}" if value.isdigit() else f"{name}={value!r}"

    return _FLAG.sub(argument, message)


@contextlib.contextmanager
def _naming_arguments() -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.args = (_as_arguments(str(error)),)
        raise
