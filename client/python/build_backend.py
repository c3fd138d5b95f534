"""Builds the package with scikit-build-core, then copies into the wheel the libraries it needs.

So any `pip wheel` or `pip install` gives a package that does not depend on the system's gRPC,
protobuf, Abseil or RocksDB. auditwheel gives the copies names that no other package uses.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core import build as _scikit
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as plain, tempfile.TemporaryDirectory() as repaired:
        name = _scikit.build_wheel(plain, config_settings)
        repair = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", repaired]
        subprocess.run([*repair, Path(plain, name)], check=True)
        (wheel,) = Path(repaired).iterdir()
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name
