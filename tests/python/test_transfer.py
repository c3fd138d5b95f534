"""What an import and an export promise, whatever the format, and their two commands."""

import json
import logging
import os
import pty
import resource
import signal
import subprocess

import numpy as np
import pytest
import scipy.sparse

import rowbank
from collisions import FIRST, SECOND
from harness.cluster import Cluster
from rowbank._programs import path_of
from support import Server, peak_growth, python_command, unit_table

# More than two batches of rows, at a width that is quick to read as text.
MANY = 130_000


@pytest.fixture
def file(tmp_path):
    def write(text, name="in.txt"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def cli(bank, tmp_path):
    def run(line, status=0, **streams):
        if "input" not in streams:
            streams.setdefault("stdin", subprocess.DEVNULL)
        command = [path_of("rowbank"), *line.split(), f"--server={bank.address}"]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=120, **streams
        )
        assert done.returncode == status, done
        return done.stdout + done.stderr

    return run


def column(table, keys):
    return table.lookup(keys)[:, 0].tolist()


def test_the_table_fits_the_file_and_takes_the_options_of_create(bank, new_name, file):
    ids = file("7 0.1\n-2 1.5\n")
    assert bank.import_table(new_name(), ids).keys == "integer"
    assert column(bank.import_table(new_name(), ids, keys="string"), ["-2"]) == [1.5]
    assert bank.import_table(new_name(), file("7 0.5\n007 1.5\n", "b")).keys == "string"
    table = bank.import_table(new_name(), ids, dtype="float16", optimizer=rowbank.SGD(lr=2))
    table.push([-2], [[0.25]])
    assert column(table, [7, -2]) == [np.float16(0.1), 1]
    assert len(bank.import_table(new_name(), ids, admit_after=5, frozen=True)) == 2
    assert bank.import_table(new_name(), file("0.5\n1.5\n", "c"), rows=10).rows == 10

    for path, options, message in [
        (ids, {"rows": 9}, r"line 2: id -2 is out of range \[0, 9\)"),
        (ids, {"dim": 2}, "line 1|has 1 value, but dim=2"),
        (file("a 0.5\n", "d"), {"keys": "integer"}, "line 1: the key 'a' is not an int64"),
        (file("a 7e4\n", "e"), {"dtype": "float16"}, "line 1 .* too large for float16"),
        (file("x" * 20_000 + " 0.5\n", "f"), {}, "line 1: key .* has 20000 bytes"),
        (ids, {"keys_file": ids}, "keys of their own"),
        (file("0.5\n", "g"), {"keys_file": file("a\n \n", "h")}, "blanks on line 2 .* 2 keys"),
        (ids, {"format": "json"}, "'json' is not a format"),
        (ids.with_name("nothing"), {}, "No such file"),
    ]:
        with pytest.raises(rowbank.Error, match=message):
            bank.import_table(name := new_name(), path, **options)
        assert name not in bank.tables()


def test_the_padding_row_is_left_out_with_a_warning(bank, new_name, file, caplog):
    with caplog.at_level(logging.WARNING, "rowbank"):
        table = bank.import_table(new_name(), file("<pad> 0.5\na 1.5\n"), padding_key="<pad>")
    assert column(table, ["<pad>", "a"]) == [0, 1.5]
    assert "key '<pad>' were left out" in caplog.text


def test_a_repeat_far_down_is_named_or_settled_and_a_late_word_makes_strings(bank, new_name, file):
    lines = "".join(f"{i} 0.5\n" for i in range(MANY))
    path = file(lines + "3 1.5\n3 2.5\nend 3.5\n")
    repeat = f"line {MANY + 1} repeats the key '3' of line 4, and there is 1 more"
    with pytest.raises(ValueError, match=repeat + ".* on_repeat='first'"):
        bank.import_table(new_name(), path, keys="string")
    table = bank.import_table(new_name(), path, on_repeat="first")
    assert (len(table), column(table, ["3", "end"])) == (MANY + 1, [0.5, 3.5])
    bank.drop_table(table.name)
    few = file("1 0.5\n2 1.5\n1 2.5\n")
    assert column(bank.import_table(new_name(), few, on_repeat="last"), [1, 2]) == [2.5, 1.5]
    assert column(bank.import_table(new_name(), few, on_repeat="first"), [1, 2]) == [0.5, 1.5]


def test_keys_that_collide_far_apart_are_named_and_nothing_is_imported(bank, new_name, tmp_path):
    keys = [FIRST, *(b"%d" % i for i in range(200)), SECOND]
    np.savez(tmp_path / "t.npz", keys=keys, weight=np.ones((len(keys), 16_384), "u1"))
    with pytest.raises(ValueError, match=r"(second.*first|first.*second).*Rename one of them$"):
        bank.import_table(name := new_name(), tmp_path / "t.npz", on_repeat="last")
    assert name not in bank.tables()


def test_a_repeated_entry_is_named_or_settled(bank, new_name, file):
    path = file("%%MatrixMarket matrix coordinate real general\n1 2 3\n1 2 1\n1 1 5\n1 2 2\n")
    with pytest.raises(ValueError, match="line 5 repeats the entry of line 3"):
        bank.import_table(new_name(), path)
    for rule, value in [("first", 1), ("last", 2), ("sum", 3)]:
        assert bank.import_table(new_name(), path, on_repeat=rule).to_dense().tolist() == [
            [5, value]
        ]


def test_a_failed_import_leaves_the_old_table_and_the_connection_usable(bank, new_name, tmp_path):
    old = unit_table(bank, new_name())
    old.assign([1], [[5]])
    values = np.ones((3000, 1000), "f4")
    values[-1, -1] = np.inf
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(rowbank.AlreadyExistsError, match="replace=True"):
        bank.import_table(old.name, tmp_path / "a.npy")
    with pytest.raises(ValueError, match="row 2999"):
        bank.import_table(old.name, tmp_path / "a.npy", replace=True)
    np.save(tmp_path / "a.npy", values[:-1])
    with pytest.raises(ZeroDivisionError):
        bank.import_table(old.name, tmp_path / "a.npy", replace=True, progress=lambda *_: 1 / 0)
    old.push([1], [[1]])
    assert column(old, [1]) == [4]

    steps = []
    new = bank.import_table(
        old.name, tmp_path / "a.npy", replace=True, progress=lambda *step: steps.append(step)
    )
    assert (len(new), steps[-1]) == (2999, (2999, 2999))
    assert steps[0][0] < 2999
    with pytest.raises(rowbank.NotFoundError):
        old.lookup([1])
    bank.drop_table(new.name)


KILLED = """
    import os, signal, sys, rowbank
    address, name, path, call = sys.argv[1:]
    steps = []
    def die(done, total):
        steps.append(done)
        if len(steps) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
    bank = rowbank.connect(address)
    if call == "import":
        bank.import_table(name, path, replace=True, progress=die)
    bank.table(name).export(path, progress=die)
"""


def test_a_killed_import_or_export_changes_nothing(bank, new_name, tmp_path):
    table = bank.create_table(new_name(), 1000, rows=7000, init=rowbank.Zeros())
    np.save(path := tmp_path / "a.npy", np.ones((7000, 1000), "f4"))
    tables = bank.tables()
    for call in ("import", "export"):
        command = python_command(KILLED, bank.address, table.name, path, call)
        assert subprocess.run(command, timeout=120).returncode == -signal.SIGKILL
    assert bank.tables() == tables
    assert np.load(path).min() == 1
    assert os.listdir(tmp_path) == ["a.npy"]


def test_an_import_through_a_servers_restart_leaves_no_table(own_server, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((5000, 1000), "f4"))

    def restart(done, total):
        if done > total / 2 and not restarts:
            own_server.kill()
            own_server.start()
            restarts.append(done)

    restarts = []
    with rowbank.connect(own_server.address) as bank:
        with pytest.raises(rowbank.Error):
            bank.import_table("t", tmp_path / "a.npy", progress=restart)
        assert not bank.tables()


def test_an_import_whose_last_step_gets_no_answer_says_that_it_may_have_happened(
    tmp_path, monkeypatch
):
    np.save(tmp_path / "rows.npy", np.ones((3, 2), "f4"))
    monkeypatch.setenv("ROWBANK_TEST_KILL_AT", "publish.logged:1")
    server = Server(tmp_path / "data")
    monkeypatch.delenv("ROWBANK_TEST_KILL_AT")
    try:
        with (
            rowbank.connect(server.address, timeout=3) as own,
            pytest.raises(rowbank.Error, match="for all tables or for none") as raised,
        ):
            own.import_table("t", tmp_path / "rows.npy")
        assert raised.value.outcome == rowbank.WriteOutcome.UNKNOWN
        server.kill()
        server.start()
        with rowbank.connect(server.address) as own:
            assert own.table("t").to_dense().tolist() == [[1, 1]] * 3
    finally:
        server.kill()


def test_what_a_format_cannot_hold_is_refused_and_leaves_no_file(bank, make_table, tmp_path):
    words, ids = make_table(keys="string"), make_table()
    words.assign(["a", "b\nc", "d\0"], [[1], [2], [3]])
    ids.assign([0, 2], [[1], [2]])
    sparse = bank.create_sparse(ids.name + "s", np.eye(2))
    for table, name, options, message in [
        (words, "t.vec", {}, "cannot hold the key"),
        (words, "t.bin", {}, "cannot hold the key"),
        (words, "t.npz", {}, "NUL"),
        (words, "t.npy", {}, "no place for the keys"),
        (words, "t.npy", {"keys_file": tmp_path / "keys"}, "cannot stand on a line"),
        (ids, "t.npy", {}, "no place for the ids .* keys_file="),
        (ids, "t.npy", {"keys_file": tmp_path / "t.npy"}, "a file each"),
        (ids, "t.npz", {"tensor": "ids"}, "cannot be named 'ids'"),
        (ids, "t.json", {}, "does not tell the format"),
        (ids, "none/t.csv", {}, "No such file"),
        (sparse, "t.csv", {}, "Matrix Market"),
        (make_table(rows=2**62), "t.npy", {}, "only_stored=True"),
    ]:
        with pytest.raises(rowbank.Error, match=message):
            table.export(tmp_path / name, **options)
    assert not os.listdir(tmp_path)
    ids.assign([1], [[5]])
    ids.export(tmp_path / "t.npy")
    assert np.load(tmp_path / "t.npy").tolist() == [[1], [5], [2]]


def test_tables_beyond_the_cache_move_in_little_memory_and_evict_nothing(tmp_path):
    rows, dim = 48_000, 1024
    values = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f4", (rows, dim))
    values[:, 0] = np.arange(rows)
    del values
    matrix = scipy.sparse.random(3000, 3000, 0.005, "csr", "f4", 0)
    cluster = Cluster(tmp_path, 2)
    try:
        cluster.start(["--shards=4", "--memory=128MiB"])
        with rowbank.connect(cluster.addresses[0]) as bank:
            sparse = bank.create_sparse("sparse", matrix)
            with peak_growth() as growth:
                table = bank.import_table("t", tmp_path / "a.npy", optimizer=rowbank.SGD())
                table.export(tmp_path / "b.npy")
            assert growth() < 120 << 20

            def counts():
                shards = cluster.shards()
                return np.array([(s.cache_hits, s.cache_misses, s.cache_evictions) for s in shards])

            before = counts()
            table.export(tmp_path / "b.npy")
            sparse.export(tmp_path / "s.mtx")
            # A shard has hundreds of either table's rows. Only its list of snapshots is read.
            assert (counts() - before <= (20, 0, 0)).all()
    finally:
        cluster.kill()
    assert np.array_equal(np.load(tmp_path / "b.npy", "r"), np.load(tmp_path / "a.npy", "r"))
    for name in ("a.npy", "b.npy"):
        (tmp_path / name).unlink()


def test_the_commands_say_what_they_did(cli, bank, new_name, file):
    name = new_name()
    file("Pets\ncat 0.5 1.5\n\x1b[2J 2.5 3.5\n")
    said = cli(f"import {name} in.txt --optimizer adam --lr 0.25 --dtype bfloat16")
    assert "(glove): 2 rows of dim 2, bfloat16, string keys, adam(lr=0.25)" in said
    assert "note: line 1 was taken for a heading" in said
    assert "Exported 2 rows" in cli(f"export {name} out.csv.gz")
    assert "give --yes" in cli(f"import {name} out.csv.gz", status=2)
    result = json.loads(cli(f"import {name} out.csv.gz --yes --json"))
    assert (result["format"], result["rows_stored"], result["notes"]) == ("csv", 2, [])
    assert json.loads(cli(f"export {name} out.csv.gz --json"))["rows"] == 2
    assert "does not tell the format" in cli(f"export {name} out", status=2)
    assert "--lr" in cli(f"import {name} in.txt --lr x", status=2)

    file("\x1b[2J 1\n\x1b[2J 2\n")
    said = cli(f"import {name} in.txt --yes", status=1)
    assert r"line 2 repeats the key '\x1b[2J' of line 1" in said
    assert len(bank.table(name)) == 2


def test_a_dry_run_shows_the_reading_and_makes_no_table(cli, bank, new_name, file):
    name = new_name()
    path = file("Pets\n,word,remark,x,y\n0,cat,soft,0.5,1.5\n1,\x1b[2J,loud,2.5,3.5\n")
    preview = bank.import_table(name, path, dry_run=True)
    assert (preview.format, preview.rows, preview.dim, preview.keys) == ("csv", 2, 2, "string")
    assert preview.first_rows == [("cat", [0.5, 1.5]), ("\x1b[2J", [2.5, 3.5])]
    # Nothing listens there.
    command = [path_of("rowbank"), "import", name, path, "--dry-run", "--server=127.0.0.1:1"]
    assert subprocess.check_output(command, text=True, timeout=60).splitlines()[1:] == [
        "Text    delimiter comma, header on line 2",
        "Keys    column 'word'",
        "Values  columns 'x' to 'y'",
        "Note    line 1 was taken for a heading, not for a row: 'Pets'",
        "Note    left out columns 1, 'remark'",
        "",
        "cat      0.5  1.5",
        r"\x1b[2J  2.5  3.5",
    ]
    shown = json.loads(cli(f"import {name} in.txt --dry-run --json --values y"))
    assert (shown["dim"], shown["first_rows"][0]["values"]) == (1, [1.5])
    file("".join(f"{i} 0.5\n" for i in [*range(300), 7]))
    said = cli(f"import {name} in.txt --dry-run", status=1)
    assert "nothing would be imported from in.txt: line 301 repeats" in said
    assert name not in bank.tables()


def test_the_command_lists_the_arrays_to_choose_from_one_a_line(cli, new_name, tmp_path):
    np.savez(tmp_path / "t.npz", **{"a": np.eye(3), "b\n  c": np.eye(2)})
    said = cli(f"import {new_name()} t.npz", status=1)
    assert said.splitlines()[1:] == ["  'a' (3 x 3)", r"  'b\x0a  c' (2 x 2)"]


def test_the_commands_work_in_a_pipe(cli, new_name):
    name = new_name()
    cli(f"import {name} -", input="id;x\n9;0,5\n-3;1\n")
    assert cli(f"export {name} - --format word2vec") == "2 1\n-3 1.0\n9 0.5\n"
    assert cli(f"export {name} t.npy --keys-file /dev/stdout") == "-3\n9\n"
    assert "a file each" in cli(f"export {name} - --format csv --keys-file /dev/stdout", status=1)


def test_the_standard_input_is_read_from_where_it_stands(cli, bank, new_name, file):
    with file("a 0.5\nb 1.5\n").open("rb", buffering=0) as rest:
        rest.readline()
        cli(f"import {(name := new_name())} -", stdin=rest)
    assert [key for keys, _ in bank.table(name).scan() for key in keys] == ["b"]


def test_on_a_terminal_the_commands_ask_first_and_print_no_rows(cli, bank, new_name, file):
    name = new_name()
    unit_table(bank, name).assign([1], [[5]])
    path = file("1 0.5\n")
    keyboard, screen = pty.openpty()
    try:
        os.write(keyboard, b"n\nn\ny\n")
        assert "is kept" in cli(f"import {name} in.txt", status=1, stdin=screen)
        assert "is kept" in cli(f"export {name} in.txt", status=1, stdin=screen)
        assert (column(bank.table(name), [1]), path.read_text()) == ([5], "1 0.5\n")
        assert "1 stored row?" in cli(f"import {name} in.txt", stdin=screen)
        assert "terminal" in cli(f"export {name} {os.ttyname(screen)} --format csv", status=1)
    finally:
        os.close(keyboard)
        os.close(screen)
    assert column(bank.table(name), [1]) == [0.5]


def test_an_export_that_runs_out_of_room_keeps_the_old_file(cli, make_table, file):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    table = make_table(100, rows=100)
    for name in ("t.npy", "t.npz"):
        path = file("old", name)
        assert "File too large" in cli(
            f"export {table.name} {name}", status=1, preexec_fn=limit_files
        )
        assert path.read_text() == "old"


def test_a_killed_export_leaves_no_older_keys_beside_its_values(make_table, server, tmp_path):
    table, values, keys = make_table(keys="string"), tmp_path / "t.npy", tmp_path / "keys.txt"
    table.assign(["old"], [[1]])
    table.export(values, keys_file=keys)
    table.delete(["old"])
    table.assign(["new"], [[2]])
    command = [path_of("rowbank"), "export", table.name, values, f"--keys-file={keys}"]
    environment = {"ROWBANK_SERVER": server, "ROWBANK_TEST_KILL_AT": "export.file:1"}
    killed = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL)
    assert killed.returncode == -signal.SIGKILL
    assert np.load(values).tolist() == [[2]]
    assert not keys.exists()
