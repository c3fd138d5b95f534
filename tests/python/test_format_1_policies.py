"""What test_format_1.py leaves out of format 1: keys, counts, lists of changes, altered specs.

fixtures/format-1-policies.tar.gz was made once, by running this file, and is never made again. Its
snapshot and its backup have `write_first`, and only its logs have `write_second`. cursors.json has
two followers' cursors from the middle of the first.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import rowbank
from support import Server, run, unit_table
from test_format_1 import pack

FIXTURE = Path(__file__).with_name("fixtures") / "format-1-policies.tar.gz"
FOREVER = 2**32 - 1
LONG_KEY = "k" * 16_384
BINARY_KEY = b"\xff\0".decode(errors="surrogateescape")
INITS = rowbank.Uniform(-2, 3), rowbank.Normal(1, 2), rowbank.TruncatedNormal(-1, 4)


def push_ones(table, ids):
    table.push(ids, np.ones((len(ids), table.dim)))


def rows_of(table):
    return {id: row[0] for ids, rows in table.scan() for id, row in zip(ids, rows, strict=True)}


def changes_of(table, cursor):
    rows, deleted = {}, set()
    for batch in table.changes(cursor):
        rows.update(zip(batch.keys, batch.values[:, 0], strict=True))
        deleted.update(batch.deleted_keys)
    return rows, deleted


def write_first(bank):
    """Returns the cursors."""
    words = unit_table(
        bank, "words", keys="string", padding_key="<pad>", keep_changes_seconds=FOREVER
    )
    followed = unit_table(bank, "followed")
    followed.alter(keep_changes_seconds=FOREVER)
    push_ones(words, ["", "café", "early", "late", BINARY_KEY, LONG_KEY])
    push_ones(followed, [1, 2, 3, 4])
    cursors = {table.name: [*table.changes()][-1].cursor for table in (words, followed)}
    push_ones(words, ["café"])
    words.delete(["early"])
    push_ones(followed, [1])
    followed.delete([2])

    admitted = unit_table(bank, "admitted", admit_after=3, admit_window=1024)
    for ids in [1, 2, 3], [1, 2], [1]:
        push_ones(admitted, ids)

    expiring = unit_table(bank, "expiring", expire_after_steps=2, expire_after_seconds=FOREVER)
    push_ones(expiring, [1])
    push_ones(expiring, [2])

    altered = unit_table(bank, "altered")
    altered.alter(lr=0.5, weight_decay=0.25)
    push_ones(altered, [1])

    dense = unit_table(bank, "pruned", dim=2, rows=2)
    dense.assign([0, 1], [[1, -4], [3, 2]])
    dense.alter(lr=0.5)
    dense.prune(keep=2).alter(frozen=True)

    for number, init in enumerate(INITS):
        bank.create_table(f"frozen {number}", 1, init=init, seed=number, frozen=True)
    return cursors


def write_second(bank):
    words, followed, admitted, expiring, altered = map(
        bank.table, ("words", "followed", "admitted", "expiring", "altered")
    )
    push_ones(words, ["new"])
    words.delete(["late"])
    push_ones(followed, [5])
    followed.delete([3])
    push_ones(admitted, [4])
    push_ones(admitted, [4])
    push_ones(expiring, [3])
    push_ones(altered, [1])
    altered.alter(frozen=True)


def assert_has_both(bank):
    words = bank.table("words")
    assert rows_of(words) == {"": -1, "café": -2, "new": -1, BINARY_KEY: -1, LONG_KEY: -1}
    assert (len(words), words.padding_key) == (5, "<pad>")
    assert rows_of(bank.table("followed")) == {1: -2, 4: -1, 5: -1}
    assert rows_of(bank.table("admitted")) == {1: -1}
    assert rows_of(bank.table("altered")) == {1: -0.5 - 0.5 * (1 - 0.25 * 0.5)}
    assert bank.table("pruned").to_dense().tolist() == [[0, -4], [3, 0]]

    expiring = bank.table("expiring")
    assert rows_of(expiring) == {1: -1, 2: -1, 3: -1}
    push_ones(expiring, [4])
    assert rows_of(expiring) == {2: -1, 3: -1, 4: -1}

    infos = bank.tables()
    assert infos["words"].keep_changes_seconds == infos["followed"].keep_changes_seconds == FOREVER
    assert (infos["admitted"].admit_after, infos["admitted"].admit_window) == (3, 1024)
    assert infos["expiring"].expire_after_seconds == FOREVER
    assert infos["altered"].optimizer == rowbank.SGD(lr=0.5, weight_decay=0.25)
    assert {name: info.altered for name, info in infos.items() if info.altered} == {
        "altered": ("lr", "weight_decay", "frozen"),
        "followed": ("keep_changes_seconds",),
        "pruned": ("lr", "frozen"),
    }
    for number, init in enumerate(INITS):
        assert (infos[f"frozen {number}"].init, infos[f"frozen {number}"].seed) == (init, number)
    for name in "altered", "pruned", "frozen 0":
        with pytest.raises(rowbank.FrozenError):
            push_ones(bank.table(name), [1])


def assert_goes_on_from_the_first(bank):
    write_second(bank)
    assert_has_both(bank)
    push_ones(bank.table("admitted"), [2])  # Its two earlier pushes are forgotten.
    assert rows_of(bank.table("admitted")) == {1: -1}


@pytest.fixture
def unpacked(tmp_path):
    run(["tar", "--extract", "--gzip", "--file", FIXTURE, "--directory", tmp_path])
    return tmp_path


def test_the_data_directory_keeps_its_keys_counts_changes_and_settings(unpacked):
    cursors = json.loads((unpacked / "cursors.json").read_text())
    with rowbank.local(unpacked / "data", memory="128MiB") as bank:
        assert_has_both(bank)
        words, followed, admitted = map(bank.table, ("words", "followed", "admitted"))
        assert changes_of(words, cursors["words"]) == ({"café": -2, "new": -1}, {"early", "late"})
        assert changes_of(followed, cursors["followed"]) == ({1: -2, 5: -1}, {2, 3})
        push_ones(admitted, [2, 3, 4])
        assert rows_of(admitted) == {1: -1, 2: -1, 4: -1}

        with pytest.raises(rowbank.FailedPreconditionError, match="'altered' is frozen"):
            bank.restore("first")
        bank.table("altered").alter(frozen=False)
        bank.restore("first")
        assert_goes_on_from_the_first(bank)


def test_the_backup_keeps_its_keys_and_settings_in_another_number_of_shards(unpacked):
    with rowbank.local(unpacked / "other", memory="128MiB", shards=3) as bank:
        bank.restore_backup(unpacked / "backup")
        assert_goes_on_from_the_first(bank)


def make_fixture(folder):
    server = Server(folder / "data")
    with rowbank.connect(server.address) as bank:
        (folder / "cursors.json").write_text(json.dumps(write_first(bank)))
        bank.snapshot("first")
        bank.backup(folder / "backup", snapshot="first")
        write_second(bank)
    server.kill()
    pack(folder, FIXTURE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make_fixture(Path(temporary))
