"""Checks, from the top of a checkout, that the C++ folders depend on one another one way.

A folder's CMakeLists.txt lists after USES the folders that it builds on. Its files may include
those, and all that those use. The lists must have no cycle.
"""

import argparse
import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERED = ("core", "proto", "net", "storage", "client", "server")
INCLUDE_PATH = (".", "core/include", "client/include", "proto")

Graph = dict[Path, set[Path]]


def read_uses() -> Graph:
    """The folders that each folder names."""
    uses = {}
    for top in LAYERED:
        for path in Path(top).rglob("CMakeLists.txt"):
            lists = re.findall(r"\bUSES\s([a-z0-9_/\s]*)", re.sub("#.*", "", path.read_text()))
            uses[path.parent] = {Path(name) for names in lists for name in names.split()}
    return uses


def reachable(uses: Graph) -> Graph:
    """The folders that each folder may include. Raises CycleError."""
    allowed: Graph = {}
    for folder in graphlib.TopologicalSorter(uses).static_order():
        allowed[folder] = {folder}.union(*(allowed[used] for used in uses.get(folder, ())))
    return allowed


def includes(file: Path) -> Iterator[tuple[int, Path]]:
    """The project's files that `file` includes, with the line of each."""
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (match := re.match(r'\s*(?:#\s*include|import(?: public)?)\s*["<](.+?)[">]', line)):
            continue
        name = re.sub(r"\.\w+\.h$", ".proto", match[1])  # The source of a generated header.
        paths = (Path(folder, name).resolve() for folder in (file.parent, *INCLUDE_PATH))
        found = next((path for path in paths if path.is_file()), None)
        if found and found.is_relative_to(Path.cwd()):
            yield number, found.relative_to(Path.cwd())


def findings(files: list[Path], allowed: Graph) -> Iterator[str]:
    def folder_of(file: Path) -> Path:
        return next((folder for folder in file.parents if folder in allowed), file.parent)

    for file in files:
        folder = folder_of(file)
        if folder not in allowed:
            continue
        for line, included in includes(file):
            if (other := folder_of(included)) not in allowed[folder]:
                yield (
                    f"{file}:{line}: includes {included}, but {folder} may not use {other}; "
                    f"see USES in {folder}/CMakeLists.txt"
                )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    files = parser.parse_args().files
    try:
        found = list(findings(files, reachable(read_uses())))
    except graphlib.CycleError as error:
        found = ["A cycle of folders: " + " uses ".join(map(str, reversed(error.args[1])))]
    for finding in found:
        print(finding)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
