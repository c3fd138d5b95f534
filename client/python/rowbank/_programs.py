"""The programs that come with the package, and the commands that run them."""

import importlib.util
import json
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from rowbank._extension import native


def path_of(program: str) -> Path:
    return Path(native.__file__).parent / "_bin" / program


def arrow_command() -> list[str]:
    """Starts rowbank.arrow_worker with this process's packages. Without pyarrow it is empty."""
    if not sys.executable or importlib.util.find_spec("pyarrow") is None:
        return []
    # OpenBLAS would start a thread for each core as NumPy loads.
    code = (
        "import os, sys; os.environ['OPENBLAS_NUM_THREADS'] = '1'; sys.path[:] = sys.argv[1:]; "
        "from rowbank.arrow_worker import main; main()"
    )
    return [sys.executable, "-c", code, *map(str, sys.path)]


def server() -> NoReturn:
    _become("rowbank-server")


def cli() -> NoReturn:
    os.environ["ROWBANK_ARROW_COMMAND"] = json.dumps(arrow_command())
    _become("rowbank")


def _become(program: str) -> NoReturn:
    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(path_of(program), [program, *sys.argv[1:]])
