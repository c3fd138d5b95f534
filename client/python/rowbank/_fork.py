"""gRPC does not survive a fork, so the child of a process that has connected is refused."""

import os

from rowbank._errors import FailedPreconditionError

_connected = False
_forked = False


def note_connection() -> None:
    global _connected
    refuse_if_forked()
    _connected = True


def is_forked() -> bool:
    return _forked


def refuse_if_forked() -> None:
    if _forked:
        raise FailedPreconditionError(
            "Rowbank cannot be used in a process forked from one that had already connected, "
            "because gRPC does not survive a fork. Start workers with spawn, as in "
            'DataLoader(..., multiprocessing_context="spawn") or '
            'multiprocessing.get_context("spawn"), or make this call in the main process'
        )


def _after_fork_in_child() -> None:
    global _forked
    _forked = _connected


os.register_at_fork(after_in_child=_after_fork_in_child)
