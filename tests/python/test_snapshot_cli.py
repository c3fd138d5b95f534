"""The commands `snapshot`, `backup` and `restore`, on rows that Python writes."""

import getpass
import json
import lzma
import os
import pty
import shutil
import socket
import subprocess

import pytest

import rowbank
from rowbank._programs import path_of
from support import unit_table


@pytest.fixture
def bank(tmp_path):
    with rowbank.local(tmp_path / "data", memory="128MiB", shards=2) as own:
        unit_table(own).assign([1, 2], [[1], [2]])
        yield own


@pytest.fixture
def cli(bank, tmp_path):
    def run(line, status=0, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, **streams}
        command = [path_of("rowbank"), *line.split(), f"--server={bank.address}"]
        done = subprocess.run(
            command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, timeout=120, **streams
        )
        assert done.returncode == status, done
        return json.loads(done.stdout) if "--json" in line else done.stdout + (done.stderr or "")

    return run


@pytest.fixture
def terminal():
    keyboard, screen = pty.openpty()
    yield keyboard, screen
    os.close(keyboard)
    os.close(screen)


def rows(bank, name="t"):
    return bank.table(name).lookup([1, 2, 3])[:, 0].tolist()


def test_a_snapshot_is_taken_listed_compared_forked_restored_and_deleted(bank, cli):
    assert "Took snapshot 'a': 1 table, 2 rows" in cli("snapshot create a")
    assert "'a' exists" in cli("snapshot create a", status=1)
    made = cli("snapshot create a --replace --json")
    assert (made["name"], made["rows_stored"], made["unfinished_writes"]) == ("a", 2, 0)
    assert cli("snapshot --json list") == [made]
    assert cli("snapshot list").splitlines()[1].startswith("a ")
    assert cli("snapshot list a --json") == cli("tables --json")

    bank.table("t").assign([2, 3], [[7], [-3]])
    lines = [line.split() for line in cli("snapshot diff a").splitlines()]
    assert lines[1] == ["t", "1", "0", "1"]
    assert lines[4:] == [["t", "2", "5"], ["t", "3", "3"]]
    cli("snapshot create b")
    assert cli("snapshot diff b a --table t --top 1 --json") == [
        {
            "table": "t",
            "change": "kept",
            "rows_added": 0,
            "rows_removed": 1,
            "rows_changed": 1,
            "moved_most": [{"id": 2, "distance": 5}],
        }
    ]

    (fork,) = cli("snapshot restore a --table t --as fork --json")["tables"]
    assert (fork["name"], rows(bank, "fork"), rows(bank)) == ("fork", [1, 2, 0], [1, 7, -3])
    assert "Restored 1 table" in cli("snapshot restore a --yes")
    assert rows(bank) == [1, 2, 0]
    assert cli("snapshot delete a --yes --json") == {"name": "a", "deleted": True}
    assert [name[:5] for name in bank.snapshots()] == ["b", "undo-"]


def test_nothing_is_destroyed_without_a_yes(bank, cli, terminal):
    keyboard, screen = terminal
    cli("snapshot create a")
    cli("backup copy")
    for line in ("snapshot restore a", "restore copy", "snapshot delete a"):
        bank.table("t").assign([1], [[9]])
        assert "give --yes" in cli(line, status=2)
        os.write(keyboard, b"\n")
        assert "[y/N]" in cli(line, status=1, stdin=screen)
        assert (rows(bank)[0], "a" in bank.snapshots()) == (9, True)
        os.write(keyboard, b"y\n")
        cli(line, stdin=screen)
        assert rows(bank)[0] == 1 or "a" not in bank.snapshots()


def test_a_backup_shows_progress_on_a_terminal_and_damage_is_named(bank, cli, terminal, tmp_path):
    keyboard, screen = terminal
    made = cli("backup copy --json", stderr=screen)
    assert b"-]   0%  0 of 2" in os.read(keyboard, 1000)
    assert made["bytes"] == (tmp_path / "copy/table-0000.rows").stat().st_size
    assert "not empty" in cli("backup copy", status=1)
    bank.drop_table("t")
    cli("restore copy", stderr=screen)
    assert b"Rows restored [---" in os.read(keyboard, 1000)
    assert rows(bank) == [1, 2, 0]
    cli("verify copy", stderr=screen)
    assert b"Rows verified [---" in os.read(keyboard, 1000)
    os.truncate(tmp_path / "copy/table-0000.rows", 8)
    assert "copy/table-0000.rows is damaged" in cli("restore copy --yes", status=1)


def test_wrong_usage_names_the_cause_and_the_help(cli):
    for line, words in {
        "snapshot": "required: create, list, prune, restore, diff, delete\nTry 'rowbank snap",
        "snapshot lits": "unknown command 'lits'",
        "snapshot create": "NAME is required\nTry 'rowbank snapshot create --help'",
        "snapshot restore a --as b": "exactly one --table",
        "snapshot diff a --top -1": "between 0 and 1000",
        "backup": "DIR",
    }.items():
        assert words in cli(line, status=2)
    assert "Examples:\n  rowbank snapshot diff" in cli("snapshot diff --help")


def test_a_snapshot_of_one_table_is_listed_with_its_maker(bank, cli):
    unit_table(bank, "other")
    assert "1 table, 2 rows" in cli("snapshot create a --table t")
    assert "'missing'" in cli("snapshot create b --table missing", status=1)
    (listed,) = cli("snapshot list --json")
    assert (listed["partial"], listed["purpose"], listed["expires"]) == (True, "manual", None)
    assert f"{getpass.getuser()}@{socket.gethostname()}" in cli("snapshot list")


def test_prune_deletes_the_snapshots_whose_checkpoints_are_gone(bank, cli, tmp_path):
    import torch

    import rowbank.torch as rb

    layer = rb.Embedding(bank.table("t"))
    bank.snapshot("by hand")
    saves = {name: rb.save(tmp_path / "runs" / name, layer) for name in ("kept", "gone")}
    shutil.rmtree(tmp_path / "runs/gone")
    rowbank.set_max_tensor_bytes(0)
    try:
        torch.save(layer.state_dict(), tmp_path / "runs/best.pt")
        needed = set(bank.snapshots()) - {saves["gone"]}
        layer.state_dict()
    finally:
        rowbank.set_max_tensor_bytes(None)
    assert f"for the save in {tmp_path}/runs/kept" in cli("snapshot list")

    assert "Would delete 1 snapshot" in cli("snapshot prune --dry-run")
    assert "Would delete 1 snapshot" in cli("snapshot prune --checkpoints runs --dry-run")
    (tmp_path / "runs/log.xz").write_bytes(lzma.compress(b"loss 0.1"))
    assert "runs/log.xz: it is packed with xz" in cli("snapshot prune --checkpoints runs", status=1)
    deleted = cli("snapshot prune --checkpoints runs --exclude *.xz --json")
    assert [one["name"] for one in deleted] == [saves["gone"]]
    (tmp_path / "runs/log.xz").unlink()
    assert "Deleted 0" in cli("snapshot prune --checkpoints runs")
    assert "cannot search rnus" in cli("snapshot prune --checkpoints rnus --older-than 0", status=1)
    assert "Deleted 1 snapshot" in cli("snapshot prune --checkpoints runs --older-than 0")
    assert set(bank.snapshots()) == needed
