"""Runs clang-tidy from the top of a checkout, and remembers which sources it has passed.

A source is linted again when it, a file that it includes, its flags, .clang-tidy or clang-tidy has
changed. The checkout's path plays no part, so all checkouts share what is remembered.
"""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path.cwd()
BUILD = (ROOT / "build").resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rowbank" / "tidy"

Command = dict[str, str]


def read_commands() -> dict[Path, Command]:
    """The compile command of each source that is not generated."""
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    by_source = {Path(command["file"]).resolve(): command for command in commands}
    return {source: by_source[source] for source in by_source if not source.is_relative_to(BUILD)}


def scan_includes(scanner: str, database: Path, jobs: int) -> dict[Path, set[Path]]:
    """Every file that each source reads. A source that does not preprocess is left out."""
    options = [f"-compilation-database={database}", "-format=experimental-full", "-j", str(jobs)]
    scan = subprocess.run([scanner, *options], stdout=subprocess.PIPE, check=False)
    resolve = functools.cache(lambda name: Path(name).resolve())
    return {
        resolve(command["input-file"]): {resolve(name) for name in command["file-deps"]}
        for unit in json.loads(scan.stdout or "{}").get("translation-units", [])
        for command in unit["commands"]
    }


@functools.cache
def fingerprint(path: Path) -> str:
    name = str(path).removeprefix(str(ROOT))
    return f"{name} {hashlib.sha256(path.read_bytes()).hexdigest()}"


def cache_entry(tool: str, command: Command, includes: set[Path]) -> Path:
    flags = command["command"].replace(str(ROOT), "")
    files = sorted(map(fingerprint, includes | {ROOT / ".clang-tidy"}))
    return CACHE / hashlib.sha256("\n".join([tool, flags, *files]).encode()).hexdigest()


def choose_sources(
    files: list[Path], commands: dict[Path, Command], includes: dict[Path, set[Path]]
) -> list[Path]:
    """The sources among `files`, and for each header not yet covered, one that includes it."""
    sources = [file for file in files if file in commands]
    for file in files:
        users = [source for source in includes if file in includes[source]]
        if file in commands or any(user in sources for user in users):
            continue
        if users:
            sources.append(min(users, key=lambda user: (len(includes[user]), user)))
        else:
            print(f"{os.path.relpath(file)}: not linted, since no target in build/ uses it")
    return sources


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--clang-scan-deps", required=True)
    parser.add_argument("files", nargs="+", type=lambda name: Path(name).resolve())
    options = parser.parse_args()

    commands = read_commands()
    if all(file.suffix != ".h" for file in options.files):
        commands = {file: commands[file] for file in options.files if file in commands}
    version = subprocess.check_output([options.clang_tidy, "--version"], text=True)
    tool = "".join(line for line in version.splitlines() if "version" in line)
    CACHE.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder) / "compile_commands.json"
        database.write_text(json.dumps(list(commands.values())))
        includes = scan_includes(options.clang_scan_deps, database, options.jobs)
        sources = choose_sources(options.files, commands, includes)
        entries = {s: cache_entry(tool, commands[s], includes[s]) for s in sources if s in includes}
        stale = [s for s in sources if s not in entries or not entries[s].exists()]
        print(f"{len(stale)} to lint, {len(sources) - len(stale)} unchanged", flush=True)

        def lint(source: Path) -> bool:
            run = subprocess.run(
                [options.clang_tidy, "--quiet", "-p", folder, source],
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
            if run.returncode != 0:
                print(run.stdout + run.stderr, end="", flush=True)
            elif source in entries:
                entries[source].touch()
            return run.returncode == 0

        with ThreadPoolExecutor(options.jobs) as pool:
            passed = list(pool.map(lint, stale))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
