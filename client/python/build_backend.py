"""Builds the package with scikit-build-core, then copies into the wheel the libraries it needs.

So any `pip wheel` or `pip install` gives a package that does not depend on the system's gRPC,
protobuf, Abseil or RocksDB. auditwheel gives the copies names that no other package uses. Their
licences go in the wheel's .dist-info/licenses.
"""

import re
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

_GATHER_LICENSES = Path(__file__).resolve().parents[2] / "cmake/licenses.sh"


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, list[str] | str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        plain = work / _scikit.build_wheel(temporary, config_settings)
        # Compressing can wait until the wheel is packed for the last time.
        _run("auditwheel", "repair", "--zip-compression-level=0", "-w", work / "repaired", plain)
        (repaired,) = (work / "repaired").iterdir()
        contents = _unpack(repaired, work / "after")
        _add_licenses(contents, _libraries_loaded_by(_unpack(plain, work / "before")))

        _run("wheel", "pack", "--dest-dir", work / "after", contents)
        (wheel,) = (work / "after").glob("*.whl")
        shutil.move(wheel, Path(wheel_directory, wheel.name))
    return wheel.name


def _run(module: str, *arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", module, *arguments], check=True)


def _unpack(wheel: Path, folder: Path) -> Path:
    _run("wheel", "unpack", "--dest", folder, wheel)
    (contents,) = folder.iterdir()
    return contents


def _libraries_loaded_by(contents: Path) -> list[Path]:
    """Returns the system's shared libraries that an unrepaired wheel loads."""
    binaries = [*contents.glob("rowbank/_native*.so"), *contents.glob("rowbank/_bin/*")]
    listing = subprocess.run(["ldd", *binaries], check=True, stdout=subprocess.PIPE, text=True)
    return [Path(path).resolve() for path in re.findall(r"=> (/.*) \(0x", listing.stdout)]


def _add_licenses(contents: Path, originals: list[Path]) -> None:
    """Adds the licence of each library that auditwheel has copied in."""
    by_name = {_without_hash(path.name): path for path in originals}
    copies = sorted(path.name for path in contents.glob("rowbank.libs/*"))
    libraries = [f"{copy}={by_name[_without_hash(copy)]}" for copy in copies]
    (licenses,) = contents.glob("*.dist-info/licenses")
    with (licenses / "shared-libraries.txt").open("wb") as output:
        subprocess.run(["bash", _GATHER_LICENSES, *libraries], check=True, stdout=output)


def _without_hash(name: str) -> str:
    """auditwheel names its copy of libzip.so.4 like libzip-5c554ca2.so.4."""
    return re.sub(r"-[0-9a-f]{8}\.", ".", name)
