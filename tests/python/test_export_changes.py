"""`rowbank export --since`, as a cron job and its consumer use it."""

import fcntl
import itertools
import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from rowbank._programs import path_of


@pytest.fixture
def export(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def export(table, *arguments, status=(0,), **variables):
        command = [path_of("rowbank"), f"--server={server}", "export", table.name, *arguments]
        environment = {**os.environ, **variables}
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)
        assert done.returncode in status, done.stderr
        return done

    return export


@pytest.fixture
def table(make_table):
    table = make_table(keep_changes_seconds=3600)
    table.assign([1, 2, 3], [[1], [2], [3]])
    return table


def rows_in(name):
    with np.load(name) as arrays:
        return dict(zip(arrays["ids"].tolist(), arrays["weight"].tolist(), strict=True))


def test_since_gives_the_rows_the_deleted_ids_and_the_next_cursor(export, table):
    Path("all.npz.deleted").write_text("of an older export\n")
    assert "all 3 rows" in export(table, "all.npz", "--since=start").stdout
    assert rows_in("all.npz") == {1: [1], 2: [2], 3: [3]}
    assert not Path("all.npz.deleted").exists()

    table.push([2, -4], [[1], [1]])
    table.delete([3])
    cursor = Path("all.npz.cursor").read_text().strip()
    result = json.loads(export(table, "new.npz", "--since", cursor, "--json").stdout)
    assert (result["rows"], result["deleted"], result["whole_table"]) == (2, 1, False)
    assert rows_in("new.npz") == {2: [1], -4: [-1]}
    assert Path("new.npz.deleted").read_text() == "3\n"
    assert Path("new.npz.cursor").read_text() == result["cursor"] + "\n"

    export(table, "new.npz", "--since", result["cursor"])
    assert rows_in("new.npz") == {}
    assert Path("new.npz.deleted").read_text() == ""


def test_any_deleted_key_comes_as_one_line_of_json(export, make_table):
    table = make_table(keep_changes_seconds=3600, keys="string")
    keys = [b"", b"two\nlines", '"König"\u2028\x1b'.encode(), b"\xff\\a"]
    export(table, "0.csv", "--cursor-file=cursor")
    table.assign([*keys, b"stays"], np.ones((5, 1)))
    table.delete(keys)
    export(table, "1.csv", "--cursor-file=cursor")
    lines = Path("1.csv.deleted").read_text("ascii").splitlines()
    assert sorted(json.loads(line).encode(errors="surrogateescape") for line in lines) == sorted(
        keys
    )
    assert Path("1.csv").read_text().splitlines()[-1] == "stays,1.0"


@pytest.mark.parametrize("one_name", [False, True])
def test_a_job_that_is_killed_at_any_point_misses_nothing(export, table, one_name):
    copy = {}
    names = itertools.repeat("out.npz") if one_name else (f"{n}.npz" for n in itertools.count())

    def job_and_consumer(**variables):
        name = next(names)
        done = export(table, name, "--cursor-file=cursor", status=(0, -signal.SIGKILL), **variables)
        if Path(f"{name}.cursor").exists():
            deleted = Path(f"{name}.deleted")
            if not deleted.exists():
                copy.clear()
            copy.update(rows_in(name))
            for key in deleted.read_text().split() if deleted.exists() else []:
                copy.pop(int(key), None)
            Path(f"{name}.cursor").unlink()
        return done.returncode

    steps = itertools.count(4)
    for _ in ("the whole table", "changes"):
        for point in ("read", "begun", "rows", "deleted", "whole", None):
            step = next(steps)
            table.push([1, step], [[1], [step]])
            table.delete([step - 2])
            killing = {"ROWBANK_TEST_KILL_AT": f"export.{point}:1"} if point else {}
            assert job_and_consumer(**killing) == (-signal.SIGKILL if point else 0)
        assert copy == {1: [4 - step], step - 1: [1 - step], step: [-step]}


def test_refusals_leave_the_files_as_they_were(export, bank, table, tmp_path):
    export(table, "out.npz", "--cursor-file=cursor")
    Path("empty").touch()
    Path("empty.lock").touch()
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    for status, words, *arguments in [
        (1, "would be lost", "out.npz", "--cursor-file=cursor"),
        (1, "empty is empty", "new.npz", "--cursor-file=empty"),
        (1, "mangled", "out.npz", "--since=yesterday"),
        (2, "cursor is empty", "out.npz", "--since", ""),
        (2, "not both", "out.npz", "--since=start", "--cursor-file=cursor"),
        (2, "own files", "out.npz", "--cursor-file=./out.npz.cursor"),
        (2, "pipe", "-", "--format=csv", "--since=start"),
    ]:
        assert words in export(table, *arguments, status=(status,)).stderr
    with open("cursor.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert (
            "another export" in export(table, "a.npz", "--cursor-file=cursor", status=(1,)).stderr
        )
    bank.create_table(table.name, 1, keep_changes_seconds=60, reset=True)
    stale = export(table, "new.npz", "--cursor-file=cursor", status=(1,)).stderr
    assert "a reset" in stale
    assert "delete cursor" in stale
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
