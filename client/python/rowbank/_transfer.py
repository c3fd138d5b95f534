"""Moving a table in from a file, and out to one."""

from __future__ import annotations

import abc
import contextlib
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from rowbank import _job
from rowbank._arrays import as_int, as_text
from rowbank._errors import Checking, Error, InvalidArgumentError, InvalidTypeError
from rowbank._extension import native
from rowbank._policies import ADMIT_WINDOW, encode_settings
from rowbank._snapshots import PathLike, Progress, as_path, no_progress
from rowbank._spec import Adagrad, Initializer, Normal, Optimizer, encode_spec

if TYPE_CHECKING:
    from rowbank import _native
    from rowbank._bank import Bank
    from rowbank._table import Table

_log = logging.getLogger("rowbank")
# An option of the command line, as the client's messages name it, and any value.
_FLAG = re.compile(
    r"--(decimal|dim|format|header|key-column|keys-file|on-repeat|only-stored|replace|rows|tensor)"
    r"(?:=(\w+|,))?"
)


@dataclass(frozen=True)
class ExportResult:
    """What `Table.export` has written."""

    format: str
    rows: int
    """Of a sparse variable, its entries."""
    bytes: int


class ImportCalls(abc.ABC):
    """A part of `Bank`."""

    @abc.abstractmethod
    def flush(self) -> None: ...

    @abc.abstractmethod
    def _connection(self) -> _native.Bank: ...

    @abc.abstractmethod
    def _adopt(self, handle: _native.Table) -> Table: ...

    def import_table(
        self,
        name: str,
        path: PathLike,
        *,
        tensor: str | None = None,
        keys_file: PathLike | None = None,
        replace: bool = False,
        format: str | None = None,
        key_column: str | int | None = None,
        header: bool | None = None,
        decimal: Literal[".", ","] | None = None,
        on_repeat: Literal["refuse", "first", "last", "sum"] = "refuse",
        progress: Progress | None = None,
        dim: int | None = None,
        dtype: Any = None,
        keys: Literal["integer", "string"] | None = None,
        rows: int | None = None,
        padding_id: int | None = None,
        padding_key: str | bytes | None = None,
        optimizer: Optimizer = Adagrad(),
        init: Initializer = Normal(),
        seed: int | None = None,
        admit_after: int = 1,
        admit_window: int = ADMIT_WINDOW,
        expire_after_steps: int = 0,
        expire_after_seconds: int = 0,
        keep_changes_seconds: int = 0,
        frozen: bool = False,
    ) -> Table:
        """Creates a table from a file, all or nothing. A sparse matrix gives a SparseVariable.

        What is left None is found from the file. A fault in it raises InvalidArgumentError, which
        names the line. What was skipped, rounded or assumed is logged as a warning. The arguments
        from `dim` on are those of `create_table`.

        Args:
            name: The table's.
            path: An .npy, .npz, safetensors, word2vec, GloVe, CSV, TSV or Matrix Market file.
            tensor: Which array of an .npz or safetensors file.
            keys_file: A list of keys, one a line, for a file whose rows have none.
            replace: Takes the place of a table of this name. If all ranks of a torch.distributed
                job ask for that, it is done once.
            format: As `rowbank import --format` takes it.
            key_column: A column's name or its number from 1, the name of an array, or "none".
            header: Whether the first line names the columns.
            decimal: The decimal mark.
            on_repeat: For a key or an entry that comes twice. "sum" is for a sparse matrix.
            progress: Called with the rows done and their total, which may be an estimate.
        """
        key_type = keys or ("integer" if padding_key is None else "string")
        stored_as = "float32" if dtype is None else dtype
        spec = encode_spec(
            name, 1, rows, padding_id, optimizer, init, seed, stored_as, key_type, padding_key
        )
        with Checking(name):
            spec["dim"] = 0 if dim is None else as_int(dim, "dim", 1, 2**31 - 1)
            spec |= encode_settings(
                admit_after=admit_after,
                admit_window=admit_window,
                expire_after_steps=expire_after_steps,
                expire_after_seconds=expire_after_seconds,
                keep_changes_seconds=keep_changes_seconds,
                frozen=frozen,
            )
            if decimal not in (None, ".", ","):
                raise InvalidArgumentError(f"decimal must be '.' or ',', not {decimal!r}")
            if not isinstance(header, bool | None):
                raise InvalidTypeError(f"header must be True, False or None, not {header!r}")
            options = _file_options(path, format, keys_file) | {
                "tensor": "" if tensor is None else as_text(tensor, "tensor"),
                "replace": bool(replace),
                "key_column": _as_column(key_column),
                "header": header,
                "decimal": decimal,
                "on_repeat": as_text(on_repeat, "on_repeat"),
                "has_dtype": dtype is not None,
                "has_keys": keys is not None,
            }
        self.flush()
        connection = self._connection()

        def make(anew: bool) -> _native.Table:
            if replace and not anew:  # Another rank has done it.
                return connection.open_table(name)
            with _naming_arguments():
                handle, notes = native.import_table(
                    connection, spec, options, progress or no_progress
                )
            for note in notes:
                _log.warning("Importing table %r: %s", name, _as_arguments(note))
            return handle

        return self._adopt(_job.create(connection, name, bool(replace), make))


class ExportCalls(abc.ABC):
    """A part of `Table`."""

    @property
    @abc.abstractmethod
    def bank(self) -> Bank: ...

    @abc.abstractmethod
    def _handle(self) -> _native.Table: ...

    def export(
        self,
        path: PathLike,
        *,
        format: str | None = None,
        tensor: str = "weight",
        keys_file: PathLike | None = None,
        only_stored: bool = False,
        raw_keys: bool = False,
        progress: Progress | None = None,
    ) -> ExportResult:
        """Writes the keys and values to a file, which appears or is replaced only once it is whole.

        Args:
            path: Its ending gives the format, and a further ".gz" compresses it.
            format: As `rowbank export --format` takes it. For "projector", `path` is a directory.
            tensor: The name of the array of values in an .npz or safetensors file.
            keys_file: A second file, for the keys, one a line.
            only_stored: Leaves out the rows of a bounded table that were never written.
            raw_keys: In CSV and TSV, does not guard keys against spreadsheets.
            progress: Called with the rows done and their total.
        """
        options = _file_options(path, format, keys_file) | {
            "tensor": as_text(tensor, "tensor"),
            "only_stored": bool(only_stored),
            "raw_keys": bool(raw_keys),
        }
        self.bank.flush()
        with _naming_arguments():
            return ExportResult(
                *native.export_table(self._handle(), options, progress or no_progress)
            )


def _file_options(path: PathLike, format: str | None, keys_file: PathLike | None) -> dict[str, Any]:
    return {
        "path": as_path(path),
        "format": None if format is None else as_text(format, "format"),
        "keys_file": b"" if keys_file is None else as_path(keys_file),
    }


def _as_column(column: str | int | None) -> str:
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
