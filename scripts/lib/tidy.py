"""Runs clang-tidy from the top of a checkout, and remembers which sources it has passed.

A source is linted again when it, a file that it includes, its flags, .clang-tidy or clang-tidy has
changed. The checkout's path plays no part, so all checkouts share what is remembered.

Sources that are compiled together are linted together, so that their headers are parsed once. Some
checks look only at the main file, so the sources are concatenated and not included. If that gives a
finding, each source is linted alone, and only those results count.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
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
    """The command that compiles each source that is not generated, alone or in a unity file."""
    commands = {}
    for command in json.loads((BUILD / "compile_commands.json").read_text()):
        file = Path(command["file"])
        unity = file.parent.name == "Unity"
        for name in re.findall(r'#include "(.+)"', file.read_text()) if unity else [file]:
            if not (source := Path(name).resolve()).is_relative_to(BUILD):
                commands[source] = command
    return commands


def flags_of(command: Command) -> str:
    return re.sub(r" -o \S+| -c .*", "", command["command"])


def write_database(folder: Path, commands: dict[Path, Command]) -> Path:
    """Writes a compilation database that compiles each file with the flags of its command."""
    entries = [
        {
            "directory": command["directory"],
            "command": f"{flags_of(command)} -c {shlex.quote(str(file))}",
            "file": str(file),
        }
        for file, command in commands.items()
    ]
    database = folder / "compile_commands.json"
    database.write_text(json.dumps(entries))
    return database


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
    flags = flags_of(command).replace(str(ROOT), "")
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


def may_have_unused_declaration(source: Path) -> bool:
    """Whether it never repeats a name that it brings in. Another source's use would hide that."""
    text = source.read_text()
    names = re.findall(r"^\s*(?:using [\w:]*::|namespace )(\w+)(?:;| =)", text, re.MULTILINE)
    code = re.sub(r"//.*|#include.*", "", text)
    return any(len(re.findall(rf"\b{name}\b", code)) < 2 for name in names)


def group(sources: list[Path], commands: dict[Path, Command]) -> list[list[Path]]:
    """The sources in batches to lint together, the largest first."""
    batches: dict[object, list[Path]] = {}
    for source in sources:
        key = source if may_have_unused_declaration(source) else commands[source]["file"]
        batches.setdefault(key, []).append(source)
    return sorted(batches.values(), key=len, reverse=True)


def concatenate(sources: list[Path]) -> str:
    # The order is the opposite of the build's, so that a source which relies on one before it fails
    # in one of the two. An #undef makes readability-duplicate-include start afresh.
    return "".join(
        f"#define ROWBANK_NEXT_SOURCE\n#undef ROWBANK_NEXT_SOURCE\n{source.read_text()}\n"
        for source in sorted(sources, reverse=True)
    )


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

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        database = write_database(folder, commands)
        includes = scan_includes(options.clang_scan_deps, database, options.jobs)
        sources = choose_sources(options.files, commands, includes)
        entries = {s: cache_entry(tool, commands[s], includes[s]) for s in sources if s in includes}
        stale = [s for s in sources if s not in entries or not entries[s].exists()]
        print(f"{len(stale)} to lint, {len(sources) - len(stale)} unchanged", flush=True)

        batches = {folder / f"{i}.cc": batch for i, batch in enumerate(group(stale, commands))}
        write_database(folder, commands | {file: commands[batches[file][0]] for file in batches})

        def tidy(file: Path) -> subprocess.CompletedProcess[str]:
            config = f"--config-file={ROOT / '.clang-tidy'}"
            return subprocess.run(
                [options.clang_tidy, "--quiet", config, "-p", folder, file],
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )

        def lint_alone(source: Path) -> bool:
            run = tidy(source)
            if run.returncode != 0:
                print(run.stdout + run.stderr, end="", flush=True)
            return run.returncode == 0

        def lint(file: Path) -> bool:
            batch = batches[file]
            together = None
            if len(batch) > 1:
                file.write_text(concatenate(batch))
                together = tidy(file)
            passed = batch
            if together is None or together.returncode != 0:
                passed = list(filter(lint_alone, batch))
                if together and passed == batch:
                    finding = together.stdout.partition("\n")[0]
                    print(f"note: {batch[0].parent} passes only file by file: {finding}")
            for source in entries.keys() & passed:
                entries[source].touch()
            return passed == batch

        with ThreadPoolExecutor(options.jobs) as pool:
            results = list(pool.map(lint, batches))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
