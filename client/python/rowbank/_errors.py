"""Errors and warnings."""

import enum
import sys
import warnings
from types import FrameType


class WriteOutcome(str, enum.Enum):
    """What became of a write that failed.

    After INCOMPLETE or UNKNOWN, do not send the write again. It stays with its Bank, whose
    `flush()` or next write sends what is missing, so that it applies exactly once.
    """

    NOT_APPLIED = "not applied"
    INCOMPLETE = "incomplete"
    UNKNOWN = "unknown"


class Error(Exception):
    """The base of Rowbank's errors. The message names the server, the table and the cause."""

    outcome: WriteOutcome | None = None
    """What became of the write, if the call was one."""

    def __str__(self) -> str:
        # KeyError would put the message in quotes.
        return Exception.__str__(self)


class InvalidArgumentError(Error, ValueError):
    """A wrong shape, a value that is not finite, bad offsets, a bad spec, or keys that collide."""


class InvalidTypeError(InvalidArgumentError, TypeError):
    """An argument of the wrong type, such as float ids."""


class OutOfRangeError(Error, IndexError):
    """An id outside a bounded table."""


class NotFoundError(Error, KeyError):
    """No such table, or a handle to a table that has been dropped, reset or restored."""


class AlreadyExistsError(Error, ValueError):
    """A table of that name has another spec, or a sparse variable began with other values."""


class DeadlineExceededError(Error, TimeoutError):
    """A server did not answer, or could not be reached, within the timeout."""


class ResourceExhaustedError(Error):
    """A full disk, or a stated limit."""


class FailedPreconditionError(Error):
    """A closed Bank, a forked process, a server that cannot start, or another cluster's server."""


class FrozenError(FailedPreconditionError):
    """A write names a frozen table. None of it has applied, to that table or to any other."""


class StaleCursorError(Error):
    """The changes since a cursor are no longer known. Begin again, with an empty copy."""


class DataLossError(Error):
    """A server found damaged data."""


class UnauthenticatedError(Error, PermissionError):
    """A missing or unknown token, or a client and a server that disagree about TLS."""


class PermissionDeniedError(Error, PermissionError):
    """The token's role is too low for the call."""


class RankError(Error, RuntimeError):
    """Another rank of a torch.distributed job has failed or died, or the ranks disagree."""


class LiveRowsWarning(UserWarning):
    """A checkpoint of Rowbank 0.1.0 has been loaded, which does not hold its tables' rows."""


class NotFiniteWarning(RuntimeWarning):
    """A write left some rows as they were, because their results would not have been finite."""


class UnfinishedWriteWarning(RuntimeWarning):
    """A snapshot holds only a part of a write, whose sender had stopped half way."""


_BY_CODE: dict[str, type[Error]] = {
    "INVALID_ARGUMENT": InvalidArgumentError,
    "OUT_OF_RANGE": OutOfRangeError,
    "NOT_FOUND": NotFoundError,
    "ALREADY_EXISTS": AlreadyExistsError,
    "DEADLINE_EXCEEDED": DeadlineExceededError,
    "RESOURCE_EXHAUSTED": ResourceExhaustedError,
    "FAILED_PRECONDITION": FailedPreconditionError,
    "FROZEN": FrozenError,
    "DATA_LOSS": DataLossError,
    "UNAUTHENTICATED": UnauthenticatedError,
    "PERMISSION_DENIED": PermissionDeniedError,
}


def from_status(code: str, message: bytes, outcome: str | None) -> Error:
    """The exception for a status of the C++ client. The extension calls this."""
    error = _BY_CODE.get(code, Error)(message.decode(errors="backslashreplace"))
    if outcome is not None:
        error.outcome = WriteOutcome(outcome)
    return error


class Checking:
    """A context for checking arguments: its errors name the table and, for a write, the outcome."""

    __slots__ = ("_table", "_write")

    def __init__(self, table: str | None = None, *, write: bool = False) -> None:
        self._table = table
        self._write = write

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Error):
            return
        if self._table is not None:
            error.args = (f"table {self._table!r}: {error}",)
        if self._write and error.outcome is None:
            error.outcome = WriteOutcome.NOT_APPLIED


def warn_of_rejected(rejected: tuple[int, list[tuple[str, int | str]]]) -> None:
    count, examples = rejected
    if count == 0:
        return
    some = ", ".join(
        f"{'key' if isinstance(row, str) else 'id'} {row!r} of table {table!r}"
        for table, row in examples[:3]
    )
    rows = "1 row was left as it was" if count == 1 else f"{count} rows were left as they were"
    warn(
        f"{rows}, because the result would not have been finite: {some}"
        + (", ..." if count > min(len(examples), 3) else ""),
        NotFiniteWarning,
    )


def warn(message: str, category: type[Warning]) -> None:
    warnings.warn(message, category, stacklevel=_level_of_caller())


def _level_of_caller() -> int:
    """The stack level of the nearest frame outside this package."""
    level = 1
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__", "").startswith("rowbank."):
        frame = frame.f_back
        level += 1
    return level
