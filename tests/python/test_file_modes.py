"""Who can read the files that a client writes."""

import os
import stat

import pytest

from rowbank._programs import path_of
from support import run


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def modes_in(directory):
    return {(path.is_dir(), mode_of(path)) for path in directory.rglob("*")}


@pytest.mark.parametrize("exists", [False, True])
def test_backups_and_saves_are_for_their_owner(bank, make_table, tmp_path, exists):
    import rowbank.torch as rb

    table, backup, save = make_table(), tmp_path / "backup", tmp_path / "save"
    table.assign([1], [[1]])
    if exists:
        backup.mkdir()
        save.mkdir()
    bank.backup(backup, tables=table.name)
    bank.delete_snapshot(rb.save(save, rb.Embedding(table)))
    assert modes_in(backup) == {(False, 0o600)}
    assert modes_in(save) == {(False, 0o600), (True, 0o700)}
    assert mode_of(backup) == mode_of(save) == (0o755 if exists else 0o700)


def test_an_export_follows_the_umask_or_the_file_that_it_replaces(make_table, tmp_path):
    table, path = make_table(rows=2), tmp_path / "t.npy"
    table.export(path)
    assert mode_of(path) == 0o644
    for mode in 0o600, 0o664:
        path.chmod(mode)
        table.export(path)
        assert mode_of(path) == mode


def test_cursor_files_are_for_their_owner(server, make_table, tmp_path):
    table = make_table(keep_changes_seconds=60)
    words = ["export", table.name, "t.npz", "--cursor-file=cursor", f"--server={server}"]
    run([path_of("rowbank"), *words], cwd=tmp_path)
    assert {path.name: mode_of(path) for path in tmp_path.iterdir()} == {
        "t.npz": 0o644,
        **dict.fromkeys(("t.npz.cursor", "cursor", "cursor.lock"), 0o600),
    }
