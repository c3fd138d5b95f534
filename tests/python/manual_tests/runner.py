"""Runs the examples of one page in order, as a reader with one shell and one interpreter would.

It leaves servers running on fixed ports, so start it in network and process namespaces of its own.
"""

import contextlib
import io
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from pages import examples


class Shell:
    """One bash, which keeps its variables, functions and jobs from block to block."""

    def __init__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.bash = subprocess.Popen(["bash", "-e", "-o", "pipefail"], text=True, **pipes)

    def run(self, code):
        """Gives the output of commands that must all succeed."""
        with tempfile.NamedTemporaryFile("r") as output:
            line = f"eval {shlex.quote(code)} </dev/null >>{output.name} 2>&1; echo finished"
            print(line, file=self.bash.stdin, flush=True)
            assert self.bash.stdout.readline(), f"a command failed:\n{output.read()}"
            return output.read()


def run_transcript(shell, transcript):
    """Each command must print the lines below it, and fail only if those are an error."""
    for entry in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        command, _, said = entry.partition("\n")
        if said.startswith("rowbank: "):
            command = f"if {command}; then false; fi"
        printed = shell.run(command)
        assert printed == said, f"{command} printed:\n{printed}"


def run_python(names, code):
    """Each `print` must give one line, and the comment after it if there is one."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, names)
    said = re.findall(r"^ *print\(.*?\)(?:  # (.*))?$", code, re.MULTILINE)
    for printed, comment in zip(output.getvalue().splitlines(), said, strict=True):
        assert comment in (printed, ""), f"it printed {printed}, and not {comment}"


def main(page):
    shell, names = Shell(), {"__name__": "__main__"}
    for example in examples(page):
        print(f"{page}:{example.line}", file=sys.stderr, flush=True)
        if example.run_by:
            continue
        if example.file:
            Path(example.file).parent.mkdir(exist_ok=True)
            Path(example.file).write_text(example.code)
        elif example.language == "python":
            run_python(names, example.code)
        elif example.language == "sh":
            shell.run(example.code)
        else:
            assert example.language == "console", f"nothing runs {example.language!r}"
            run_transcript(shell, example.code)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
