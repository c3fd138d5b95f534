"""Calls that run in the background."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from rowbank._errors import (
    DeadlineExceededError,
    Error,
    ResourceExhaustedError,
    WriteOutcome,
    warn_of_rejected,
)
from rowbank._extension import native
from rowbank._fork import refuse_if_forked

_T_co = TypeVar("_T_co", covariant=True)


class Pending(Generic[_T_co]):
    """A call under way. Dropping it abandons a lookup, but never a push."""

    __slots__ = ("_done", "_result")

    def __init__(self, done: Callable[[], bool], result: Callable[[], _T_co]) -> None:
        self._done = done
        self._result = result

    def done(self) -> bool:
        """Whether `result()` would return or raise without waiting."""
        refuse_if_forked()
        return self._done()

    def result(self) -> _T_co:
        """Waits for the call, which the Bank's timeout bounds, and returns or raises as it did."""
        refuse_if_forked()
        return self._result()


class _Push:
    """A push under way, and whether anyone has learnt how it ended."""

    def __init__(self, call: native.PendingPush) -> None:
        self.call = call
        self.reported = False

    def result(self) -> None:
        try:
            rejected = self.call.result()
        except Error:
            self.reported = True
            raise
        if not self.reported:
            self.reported = True
            warn_of_rejected(rejected)


class PushesUnderWay:
    """A Bank's asynchronous pushes, kept so that none fails unnoticed. Safe across threads."""

    def __init__(self) -> None:
        self._pushes: dict[_Push, None] = {}  # In order. Each operation on a dict is atomic.

    def __bool__(self) -> bool:
        return bool(self._pushes)

    def add(self, call: native.PendingPush) -> Pending[None]:
        push = _Push(call)
        if call.done():
            push.result()  # A push that failed its checks raises here, where it was made.
        else:
            self._pushes[push] = None
        return Pending(call.done, push.result)

    def abandon(self) -> None:
        """Stops waiting for a server that does not answer, so that the connection can close."""
        for push in list(self._pushes):
            push.call.cancel()
        self._pushes.clear()

    def report(self, *, wait: bool = False) -> None:
        """Raises the error of the first push that has ended in one that nobody has seen."""
        for push in list(self._pushes):
            if not wait and not push.call.done():
                return
            try:
                if not push.reported:
                    push.result()
            except Error as error:
                if not _stays_with_the_connection(error):
                    error.args = (f"an earlier push_async failed: {error}",)
                    raise
            finally:
                if push.reported:
                    self._pushes.pop(push, None)


def _stays_with_the_connection(error: Error) -> bool:
    """Whether the next write or flush completes the write that failed so, or else fails too."""
    return error.outcome is not WriteOutcome.NOT_APPLIED and isinstance(
        error, DeadlineExceededError | ResourceExhaustedError
    )
