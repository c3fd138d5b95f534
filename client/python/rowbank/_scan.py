"""Turns the extension's scan, which calls back with each batch, into an iterator."""

import atexit
import contextlib
import queue
import threading
from collections.abc import Generator
from typing import TypeAlias

from rowbank._arrays import Floats, Ids
from rowbank._errors import FailedPreconditionError
from rowbank._extension import native
from rowbank._keys import Texts, as_texts

Batch: TypeAlias = tuple[Ids | Texts, Floats]

_POLL_SECONDS = 0.1
_STOP_SECONDS = 10
# The thread of each scan under way, and the event that ends it.
_running: dict[threading.Thread, threading.Event] = {}


def read_batches(
    handle: native.Table, dim: int, as_stored: bool = False
) -> Generator[Batch, None, None]:
    """Scans on a thread of its own, which ends soon after the iterator is closed or collected.

    With `as_stored`, the `dim` floats of a row stand for all of its stored bytes.
    """
    batches: queue.Queue[Batch | Exception | None] = queue.Queue(2)
    abandoned = threading.Event()

    def offer(item: Batch | Exception | None) -> bool:
        while not abandoned.is_set():
            with contextlib.suppress(queue.Full):
                batches.put(item, timeout=_POLL_SECONDS)
                return True
        return False

    def visit(names: Ids | list[str], values: Floats) -> bool:
        ids = as_texts(names) if isinstance(names, list) else names
        return offer((ids, values.reshape(-1, dim)))

    def read() -> None:
        _running[thread] = abandoned
        try:
            handle.scan(visit, abandoned.is_set, as_stored)
            offer(None)
        except Exception as error:
            offer(error)
        finally:
            del _running[thread]

    def take() -> Batch | Exception | None:
        while not abandoned.is_set():
            # A signal that lands on another thread does not end a wait without a timeout.
            with contextlib.suppress(queue.Empty):
                return batches.get(timeout=_POLL_SECONDS)
        return FailedPreconditionError("the scan was stopped, because the program is ending")

    thread = threading.Thread(target=read, name="rowbank-scan", daemon=True)
    try:
        thread.start()
        while (batch := take()) is not None:
            if isinstance(batch, Exception):
                raise batch
            yield batch
    finally:
        # The garbage collector may run this on the scan's own thread, while that holds the queue's
        # lock, so it must not touch the queue.
        abandoned.set()


@atexit.register
def _stop_scans() -> None:
    """Ends the threads now. Later the interpreter would kill them in the extension, and crash."""
    running = _running.copy()
    for abandoned in running.values():
        abandoned.set()
    for thread in running:
        thread.join(_STOP_SECONDS)
