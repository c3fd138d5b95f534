"""Every example in the README and in docs/ runs as it is printed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from manual_tests.pages import MANUAL, ROOT, examples, name_of

HERE = Path(__file__).parent
# Whatever the examples start ends with the first process, and only loopback can be reached.
UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
UNSHARE += ["--map-root-user"] if os.geteuid() else []


@pytest.fixture
def run_page(tmp_path):
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a network namespace")
    work, programs = tmp_path / "work", tmp_path / "programs"
    work.mkdir()
    programs.mkdir()
    for name in ".venv", "build", "docker", "scripts":
        (work / name).symlink_to(ROOT / name)
    (programs / "grpcurl").write_text(f'#!/bin/sh\nexec python "{HERE}/grpcurl.py" "$@"\n')
    (programs / "grpcurl").chmod(0o755)
    folders = [Path(sys.executable).parent, os.environ["PATH"], "/usr/sbin", "/sbin", programs]
    folders.append(ROOT / ".cache/prometheus/usr/bin")
    variables = {**os.environ, "PATH": ":".join(map(str, folders)), "TMPDIR": str(tmp_path)}
    variables["GLOO_SOCKET_IFNAME"] = "lo"

    def run(page):
        start = ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
        command = [*UNSHARE, *start, sys.executable, HERE / "runner.py", page]
        options = {"cwd": work, "env": variables, "timeout": 280}
        return subprocess.run(command, capture_output=True, text=True, **options)

    yield run
    shutil.rmtree(work)


def is_run_here(page):
    return any(not example.run_by for example in examples(page))


@pytest.mark.parametrize("page", list(filter(is_run_here, MANUAL)), ids=name_of)
def test_the_examples_of_a_page_do_what_it_says(run_page, page):
    done = run_page(page)
    assert done.returncode == 0, done.stderr


def test_each_other_example_names_a_test_that_reads_its_page_or_runs_its_commands():
    others = [(page, one) for page in MANUAL for one in examples(page) if one.run_by]
    assert others
    for page, example in others:
        test = (ROOT / example.run_by).read_text()
        commands = [line.partition("#")[0].strip() for line in example.code.splitlines()]
        assert name_of(page) in test or all(command in test for command in commands), example


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("python\nprint(1 + 1)  # 3", "it printed 2, and not 3"),
        ("sh\nls missing\ntrue", "a command failed"),
        ("console\n$ echo two\nthree", "echo two printed"),
        ("console\n$ echo 'rowbank: no'\nrowbank: no", "a command failed"),
        ("cpp\nint main() {}", "nothing runs 'cpp'"),
    ],
)
def test_an_example_that_is_wrong_or_not_run_fails(run_page, tmp_path, block, complaint):
    (tmp_path / "page.md").write_text(f"# A page\n\n```{block}\n```\n")
    done = run_page(tmp_path / "page.md")
    assert done.returncode != 0
    assert complaint in done.stderr
