"""The stream of a table's changed and deleted rows."""

import contextlib
import dataclasses
from collections.abc import Iterator

from rowbank._arrays import Floats, Ids
from rowbank._errors import (
    Checking,
    InvalidArgumentError,
    InvalidTypeError,
    OutOfRangeError,
    StaleCursorError,
)
from rowbank._extension import native
from rowbank._keys import Texts, as_texts
from rowbank._spec import TableInfo


@dataclasses.dataclass(frozen=True, eq=False)
class ChangeBatch:
    """Some changes of a table, from `Table.changes`.

    To apply it, set the rows, then forget the deleted ones, then keep the cursor. Doing so twice
    does no harm.
    """

    ids: Ids
    values: Floats
    """One row for each of `ids`."""
    deleted: Ids
    keys: Texts | Ids
    """A str for each of `ids` or, if the table has no string keys, `ids` itself."""
    deleted_keys: Texts | Ids
    """A str for each of `deleted` or, if the table has no string keys, `deleted` itself."""
    cursor: str
    """Where to go on from once this batch and those before it have been applied."""


@contextlib.contextmanager
def _naming_stale_cursors() -> Iterator[None]:
    try:
        yield
    except OutOfRangeError as error:
        raise StaleCursorError(*error.args) from None


def read_changes(
    handle: native.Table, table: TableInfo, since: str | None
) -> Iterator[ChangeBatch]:
    with Checking(table.name):
        if not isinstance(since, str | None):
            raise InvalidTypeError(f"a cursor is a str, not {type(since).__name__}")
        if since == "":
            raise InvalidArgumentError("the cursor is empty: since=None reads the whole table")
    with _naming_stale_cursors():
        reader = native.ChangeReader(handle, (since or "").encode(errors="replace"))
    dim, has_keys = table.dim, table.keys == "string"

    def batches() -> Iterator[ChangeBatch]:
        caught_up = False
        while not caught_up:
            with _naming_stale_cursors():
                ids, values, deleted, keys, deleted_keys, cursor, caught_up = reader.next()
            yield ChangeBatch(
                ids,
                values.reshape(-1, dim),
                deleted,
                as_texts(keys) if has_keys else ids,
                as_texts(deleted_keys) if has_keys else deleted,
                cursor,
            )

    return batches()
