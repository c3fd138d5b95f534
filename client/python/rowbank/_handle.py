"""What a handle knows of its table, and how it reads the table as it is at one moment."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from rowbank._connection import Connection, OpenTable
from rowbank._errors import NotFoundError
from rowbank._extension import native
from rowbank._policies import FIELDS
from rowbank._spec import Initializer, Optimizer, TableInfo, decode_info

_T = TypeVar("_T")
_Self = TypeVar("_Self", bound="Handle")


class Handle:
    """The identity and the spec of a Table."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields
        self._info = decode_info(fields)
        self._key: tuple[int, int] = (fields["id"], fields["generation"])
        # Keeps the table open on each connection that this handle has been used with.
        self._opened: weakref.WeakKeyDictionary[Connection, OpenTable] = weakref.WeakKeyDictionary()

    @property
    def bank(self) -> Connection:
        raise NotImplementedError

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def dim(self) -> int:
        """Floats in a row."""
        return self._info.dim

    @property
    def rows(self) -> int | None:
        """Ids lie in [0, rows). If None, every int64 is an id."""
        return self._info.rows

    @property
    def padding_id(self) -> int | None:
        """The id that reads as zeros and ignores writes."""
        return self._info.padding_id

    @property
    def keys(self) -> str:
        """What names the rows: "integer" or "string"."""
        return self._info.keys

    @property
    def padding_key(self) -> str | None:
        """The string key that reads as zeros and ignores writes. `padding_id` is its id."""
        return self._info.padding_key

    @property
    def optimizer(self) -> Optimizer:
        """The table's optimizer, as this handle last saw it: see `describe`."""
        return self._info.optimizer

    @property
    def frozen(self) -> bool:
        """Whether the table refuses writes, as this handle last saw it: see `describe`."""
        return self._info.frozen or self.snapshot is not None

    @property
    def snapshot(self) -> str | None:
        """The snapshot in which the table was opened. For a live table it is None."""
        return self._fields.get("snapshot")

    @property
    def init(self) -> Initializer:
        return self._info.init

    @property
    def seed(self) -> int:
        return self._info.seed

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """How values are stored: NumPy's float32 or float16, or "bfloat16", which NumPy lacks.

        Each equals its name. Arrays are float32 whichever it is.
        """
        return "bfloat16" if self._info.dtype == "bfloat16" else np.dtype(self._info.dtype)

    @property
    def _identity(self) -> tuple[int, int, str]:
        """A renamed table keeps its key, but its old handles no longer work."""
        return *self._key, self.name

    def __eq__(self, other: object) -> bool:
        return self._identity == other._identity if isinstance(other, Handle) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.name)  # Which reopen() keeps.

    def __copy__(self: _Self) -> _Self:
        return self

    def __deepcopy__(self: _Self, memo: object) -> _Self:
        return self

    def _become(self, present: Handle) -> None:
        """Points this handle at the table that has taken the place of its own."""
        self._fields, self._info, self._key = present._fields, present._info, present._key
        self._opened = present._opened

    def _observe(self, fields: dict[str, Any]) -> TableInfo:
        """Takes over what can have been altered from a description, which it returns."""
        self._fields = self._fields | {
            name: fields[name] for name in ("rows", "optimizer", *FIELDS)
        }
        self._info = decode_info(self._fields)
        return decode_info(fields)

    def _handle(self) -> native.Table:
        raise NotImplementedError

    def _in_snapshot(self: _Self, snapshot: str) -> _Self:
        raise NotImplementedError

    def _at_one_moment(self: _Self, read: Callable[[_Self], _T]) -> _T:
        """Calls `read` with this table, and again with a snapshot if writes got in the way."""
        if self.snapshot is not None:
            return read(self)
        connection = self.bank._connection()
        if mark := native.write_mark(connection):
            result = read(self)
            if native.write_mark(connection) == mark:
                return result
            del result
        with contextlib.closing(native.TemporarySnapshot(connection, self.name)) as snapshot:
            kept = self._in_snapshot(snapshot.name())
            if kept._key[1] != self._key[1]:
                raise NotFoundError(f"table {self.name!r} has been reset, pruned or restored")
            return read(kept)
