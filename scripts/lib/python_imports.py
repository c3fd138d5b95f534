"""Usage: python_imports.py PACKAGE_DIR

Prints each circle of imports among a package's modules, and exits with 1 if there is one. Every
import statement counts, also inside a function or under TYPE_CHECKING.
"""

import argparse
import ast
import sys
from collections.abc import Iterator
from pathlib import Path

# For each module, the modules that it imports, and the file and line where it first does.
Graph = dict[str, dict[str, str]]


def read_graph(package: Path) -> Graph:
    files: list[tuple[str, Path]] = []
    for file in sorted([*package.rglob("*.py"), *package.rglob("*.pyi")]):
        parts = (package.resolve().name, *file.relative_to(package).with_suffix("").parts)
        files.append((".".join(parts).removesuffix(".__init__"), file))
    graph: Graph = {module: {} for module, _ in files}
    for module, file in files:
        for name, line in imported_names(module, file):
            # "from a import b" needs the module a.b if there is one, and otherwise a itself.
            while name and name not in graph:
                name = name.rpartition(".")[0]
            if name and name != module:
                graph[module].setdefault(name, f"{file}:{line}")
    return graph


def imported_names(module: str, file: Path) -> Iterator[tuple[str, int]]:
    """Yields the absolute, dotted name of everything that a file imports, and its line."""
    own_package = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node.lineno) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = own_package.rsplit(".", node.level - 1)[0] if node.level else None
            for alias in node.names:
                yield ".".join(filter(None, (base, node.module, alias.name))), node.lineno


def shortest_circle(graph: Graph, start: str) -> list[str]:
    """Returns the modules on the shortest way from `start` back to it, or none."""
    paths, seen = [[start]], {start}
    for path in paths:  # It grows meanwhile, which makes this a breadth-first search.
        if start in graph[path[-1]]:
            return path
        for module in sorted(graph[path[-1]].keys() - seen):
            seen.add(module)
            paths.append([*path, module])
    return []


def circles(graph: Graph) -> list[list[str]]:
    """Returns enough circles to show every module that is in one."""
    found: list[list[str]] = []
    for module in graph:
        is_shown = any(module in circle for circle in found)
        if not is_shown and (circle := shortest_circle(graph, module)):
            found.append(circle)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description="Finds circles of imports in a Python package.")
    parser.add_argument("package", type=Path, metavar="PACKAGE_DIR")
    package = parser.parse_args().package
    if not (package / "__init__.py").is_file():
        parser.error(f"{package} is not a package: it has no __init__.py")
    try:
        graph = read_graph(package)
    except SyntaxError as error:
        print(f"{error.filename}:{error.lineno}: {error.msg}", file=sys.stderr)
        return 2
    found = circles(graph)
    for circle in found:
        print("A circle of imports:", " -> ".join([*circle, circle[0]]))
        for module, imported in zip(circle, [*circle[1:], circle[0]], strict=True):
            print(f"  {graph[module][imported]}: imports {imported}")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
