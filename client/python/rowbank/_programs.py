"""The programs that come with the package, and the commands that run them."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from rowbank._extension import native


def path_of(program: str) -> Path:
    return Path(native.__file__).parent / "_bin" / program


def server() -> NoReturn:
    _become("rowbank-server")


def cli() -> NoReturn:
    _become("rowbank")


def _become(program: str) -> NoReturn:
    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(path_of(program), [program, *sys.argv[1:]])
