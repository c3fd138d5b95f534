"""Starts rowbank-server as a child process, for `rowbank.local`, the tests and the benchmarks."""

from __future__ import annotations

import collections
import logging
import os
import re
import subprocess
import threading
from collections.abc import Iterable, Mapping
from typing import IO, Any

from rowbank._errors import DeadlineExceededError, FailedPreconditionError, InvalidArgumentError
from rowbank._programs import path_of

_READY = "listening on "
_TROUBLE = re.compile(r"\S+ (warning|error): ")
_USAGE_EXIT_STATUS = 2
# How long a server may take to write back its cache. After a kill it replays its log instead.
_STOP_SECONDS = 60


class ServerProcess:
    """One run of a server, which ends with this process at the latest.

    Making one does not wait for the server, because the servers of a cluster wait for one another.

    Args:
        directory: Its data directory.
        flags: Its other flags.
        address: Where it listens. Port 0 stands for a free one.
        environment: Is added to this process's variables, whose ROWBANK_ ones it does not get.
        stderr: Where its log goes, as for Popen. By default, errors here quote the last lines.
        logger: Gets the lines that are read here, and an error if the server ends unasked.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        flags: Iterable[str] = (),
        *,
        address: str = "127.0.0.1:0",
        environment: Mapping[str, str] | None = None,
        stderr: int | IO[Any] | None = subprocess.STDOUT,
        logger: logging.Logger | None = None,
    ) -> None:
        self.directory = os.fspath(directory)
        self._address = ""
        self._logger = logger
        self._stopping = False
        self._last_lines: collections.deque[str] = collections.deque(maxlen=20)
        self._ready_or_ended = threading.Event()
        program = path_of("rowbank-server")
        own_flags = [f"--listen={address}", f"--data={self.directory}", "--exit-with-parent"]
        # Settings meant for another server, such as its peers, must not reach this one.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ROWBANK_")}
        try:
            self.process = subprocess.Popen(
                [program, *own_flags, *flags],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                bufsize=0,
                env={**inherited, **(environment or {})},
                # Ctrl-C in the terminal is for the trainer, which may want to save first.
                start_new_session=True,
                # SIGPIPE stays ignored, so that the server can log after its reader has died.
                restore_signals=False,
            )
        except OSError as error:
            raise FailedPreconditionError(f"cannot run {program}: {error.strerror}") from None
        try:
            threading.Thread(target=self._read_output, name="rowbank-log", daemon=True).start()
        except BaseException:
            self.kill()
            raise

    def wait_until_ready(self, timeout: float) -> str:
        """Returns the server's address once it serves. If this raises, the server has ended."""
        try:
            if not self._ready_or_ended.wait(min(timeout, threading.TIMEOUT_MAX)):
                raise DeadlineExceededError(self._report(f"did not start within {timeout:g} s"))
            if self._address:
                return self._address
            status = self.process.wait()
            kind = InvalidArgumentError if status == _USAGE_EXIT_STATUS else FailedPreconditionError
            raise kind(self._report(f"could not start (exit status {status})"))
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Lets the server write back its cache and exit, and kills it if that takes too long."""
        self._stopping = True
        self.process.terminate()
        try:
            self.process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        """Ends the server as a crash would."""
        self._stopping = True
        self.process.kill()
        self.process.wait()

    def last_lines(self) -> list[str]:
        """Returns the end of what the server has printed."""
        return list(self._last_lines)

    def _report(self, problem: str) -> str:
        said = "\n".join(self.last_lines())
        return f"the server in {self.directory!r} {problem}" + (said and f":\n{said}")

    def _read_output(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as output:
            for raw in output:
                line = raw.decode(errors="backslashreplace").rstrip()
                if not self._address and line.startswith(_READY):
                    self._address = line.removeprefix(_READY).split()[0]
                    self._ready_or_ended.set()
                self._last_lines.append(line)
                if self._logger is not None:
                    # What goes wrong before it is ready is in the exception.
                    trouble = self._address and _TROUBLE.match(line)
                    self._logger.log(logging.WARNING if trouble else logging.INFO, "%s", line)
        self._ready_or_ended.set()
        if self._logger is not None and self._address and not self._stopping:
            code = self.process.wait()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            self._logger.error("The server in %r %s", self.directory, how)
