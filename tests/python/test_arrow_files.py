"""Parquet and Arrow files of pyarrow, pandas and Polars in Rowbank, and Rowbank's in those."""

import gzip
import json
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import rowbank
from float_bits import any_floats, assert_holds
from rowbank._programs import path_of
from support import python_command, wait_until

IDS = [-(2**63), -1, 0, 7, 2**53 + 1, 2**63 - 1]
WORDS = ["", "007", "café", "a\0b", "two\nlines", " 日本 "]
VALUES = any_floats(6)
FIXED = pa.FixedSizeListArray.from_arrays(VALUES.ravel(), 5)


@pytest.fixture
def parquet(tmp_path):
    def write(columns, name="t.parquet", **options):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / name, **options)
        return tmp_path / name

    return write


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=4)


def vectors_of(table):
    if "embedding" in table.column_names:
        return np.array(table["embedding"].to_pylist(), "f4")
    return np.column_stack([table[f"v{i}"] for i in range(table.num_columns - 1)])


@pytest.mark.parametrize("ending", ["parquet", "arrow"])
@pytest.mark.parametrize(
    ("keys", "vectors", "kind"),
    [
        (IDS, None, pa.list_(pa.float32(), 5)),
        (WORDS, "list", pa.list_(pa.float32())),
        (["1", "2", "3", "4", "5", "6"], "columns", pa.float32()),
    ],
)
def test_a_table_makes_the_round_trip_bit_for_bit(
    make_table, load, tmp_path, ending, keys, vectors, kind
):
    table = make_table(5, keys="integer" if keys is IDS else "string")
    table.assign(keys, VALUES)
    result = table.export(path := tmp_path / f"t.{ending}", vectors=vectors)
    assert (result.format, result.rows, result.bytes) == (ending, 6, path.stat().st_size)
    theirs = (pq.read_table if ending == "parquet" else pyarrow.feather.read_table)(path)
    assert theirs.schema.types[1] == kind
    assert_holds(table, theirs[0].to_pylist(), vectors_of(theirs))
    assert (pl.read_parquet if ending == "parquet" else pl.read_ipc)(path).height == 6
    again = load(path.rename(tmp_path / "no-ending"))
    assert again.keys == table.keys
    assert_holds(again, keys, VALUES)


def test_half_floats_keep_their_type_and_an_empty_table_its_dim(make_table, load, tmp_path):
    table = make_table(3, dtype="float16")
    table.export(path := tmp_path / "t.parquet")
    assert (len(again := load(path)), again.dim, again.dtype) == (0, 3, "float16")
    table.export(path, vectors="list")
    with pytest.raises(ValueError, match="has no rows.* dim="):
        load(path)
    assert load(path, dim=3).dim == 3
    table.assign([4], values := np.float16([[0.1, -6e-8, 65504]]))
    table.export(path, tensor="vector")
    assert pq.read_schema(path).field("vector").type == pa.list_(pa.float16(), 3)
    assert_holds(load(path), [4], values)


def test_every_kind_of_column_and_file_is_read(load, tmp_path):
    lists = VALUES.tolist()
    write_feather, write_parquet = pyarrow.feather.write_feather, pq.write_table
    tokens = [uuid.UUID(int=i) for i in range(6)]
    for write, keys, column, vectors in [
        (write_parquet, IDS, pa.array(IDS), pa.array(lists, pa.large_list(pa.float64()))),
        (write_parquet, IDS, pa.array(np.array(IDS).view("u8")), FIXED),
        (write_parquet, IDS, pa.array(np.array(IDS).view("u8")).cast(pa.decimal128(20, 0)), FIXED),
        (write_parquet, range(6), pa.array(np.arange(6.0)), FIXED),
        (write_parquet, WORDS, pa.array(WORDS).dictionary_encode(), FIXED),
        (
            write_parquet,
            list(map(str, tokens)),
            pa.array([t.bytes for t in tokens], pa.uuid()),
            FIXED,
        ),
        (write_feather, WORDS, pa.array(WORDS, pa.string_view()), FIXED),
        (write_feather, [b"\xff", *WORDS[1:]], pa.array([b"\xff", *WORDS[1:]], pa.binary()), FIXED),
        (write_stream, IDS, pa.array(IDS), pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES)),
        (write_stream, IDS, pa.array(IDS), pa.array(lists, pa.list_view(pa.float32()))),
    ]:
        other = {"title": WORDS, "rating": np.arange(6) / 4, "meta": [{"a": 1}] * 6}
        write(pa.table({"item_id": column, "vector": vectors} | other), tmp_path / "t")
        assert_holds(load(tmp_path / "t"), list(keys), VALUES)


def test_what_pandas_and_polars_write_keeps_its_keys(load, tmp_path):
    path, rows = tmp_path / "t.parquet", pd.Series(list(VALUES))
    wide = pd.DataFrame(VALUES, columns=list("01234"))
    for keys, frame in [
        (WORDS, pd.DataFrame({"word": WORDS, "embedding": rows})),
        (WORDS, wide.set_axis(WORDS)),
        (IDS, wide.set_axis(pd.Index(IDS, name="sku"))),
        (range(100, 118, 3), wide.set_axis(range(100, 118, 3))),
        (IDS[::-1], wide.set_axis(range(5, -1, -1)).assign(user_id=IDS[::-1])),
    ]:
        frame.to_parquet(path)
        assert_holds(load(path), list(keys), VALUES)
    pq.write_table(pa.table(wide.set_axis(range(100, 106)))[:4], path)
    with pytest.raises(ValueError, match="index no longer fits"):
        load(path)
    wide.to_parquet(path)
    assert load(path).rows == 6
    (tmp_path / "keys").write_text("a\nb\nc\nd\ne\nf\n")
    assert_holds(load(path, keys_file=tmp_path / "keys"), list("abcdef"), VALUES)
    frame = pl.DataFrame({"word": pl.Series(WORDS, dtype=pl.Categorical), "vector": VALUES})
    for write in (frame.write_parquet, frame.write_ipc, frame.write_ipc_stream):
        write(path)
        assert_holds(load(path), WORDS, VALUES)


def test_columns_that_could_make_two_tables_are_refused(load, parquet):
    path = parquet({"id": IDS, "count": range(10, 16), "e1": VALUES[:, 1], "e0": VALUES[:, 0]})
    with pytest.raises(
        ValueError, match=r"(?s)values='e0,e1': the key '-92\d+' and 2 values.*'count-e0'"
    ):
        load(path)
    assert_holds(load(path, values="e*"), IDS, VALUES[:, :2])
    path = parquet({"id": IDS, "word": WORDS, "a": FIXED, "b": FIXED})
    with pytest.raises(ValueError, match="key_column='word', values='b'"):
        load(path)
    assert_holds(load(path, key_column=2, values=["b", 3]), WORDS, np.hstack([VALUES, VALUES]))


def test_a_fault_names_its_row_and_column(bank, new_name, parquet):
    ids = [1, 2, 3]
    for columns, cause in [
        ({"id": [1, None, 3], "v": [[0.5]] * 3}, "row 1 of the column 'id' is null"),
        ({"id": ids, "v": [[0.5], [0.5], None]}, "row 2 of the column 'v' is null"),
        ({"id": ids, "v": [[0.5, 1], [0.5, None], [0.5, 1]]}, "row 1 of the column 'v' has a null"),
        ({"id": ids, "v": [[0.5, 1], [0.5], [0.5, 1, 2]]}, "row 1 .* length of 1, and not 2"),
        (
            {"id": ids, "v": [[0.5], [np.nan], [0.5]]},
            r"row 1 \(id 2\): the value at index 0 is NaN",
        ),
        ({"id": ids, "v": [0.5, 1e300, 0.5]}, "row 1 .* too large for float32"),
        ({"id": [1, 2, 1], "v": [[0.5]] * 3}, "row 2 repeats the id 1 of row 0"),
        ({"id": [1.0, 2.5, 3.0], "v": [[0.5]] * 3}, "row 1: the key 2.5 is not an exact integer"),
        ({"id": [True, False, True], "v": [[0.5]] * 3}, "'id' is of bool"),
        ({"id": ids, "v": ["text"] * 3}, "no column has numbers"),
        ({}, "there are no columns"),
        ({"user_id": [1, np.nan, 3], "v": [[0.5, 1]] * 3}, "with key_column='user_id'"),
        *(
            ({"id": ids, "rating": [0.5] * 3, "v": [hidden] * 3}, "'v' is of .* values=")
            for hidden in ({"values": [0.5]}, [[0.5, 1.5]], bytes(8), "[0.5, 1.5]")
        ),
    ]:
        with pytest.raises(rowbank.InvalidArgumentError, match=cause):
            bank.import_table(name := new_name(), parquet(columns, row_group_size=2))
        assert name not in bank.tables()


def test_a_damaged_file_is_refused(bank, make_table, tmp_path):
    table = make_table(5)
    table.assign(IDS, VALUES)
    table.export(path := tmp_path / "t.parquet")
    whole = path.read_bytes()
    write_stream(pa.table({"id": IDS, "v": FIXED}), tmp_path / "t.arrow")
    stream = (tmp_path / "t.arrow").read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(VALUES[3].tobytes())] ^= 1
    for damaged in (whole[:-9], whole[:40], flipped, stream[:-8], stream[:-60] + stream[-8:]):
        path.write_bytes(damaged)
        with pytest.raises(rowbank.InvalidArgumentError, match="cut short"):
            bank.import_table("t", path, dry_run=True)
    for joined in (whole * 2, stream * 2):
        path.write_bytes(joined)
        with pytest.raises(rowbank.InvalidArgumentError, match="several files joined"):
            bank.import_table("t", path, dry_run=True)


def test_a_directory_of_parts_is_one_table(load, parquet, tmp_path, caplog):
    for i, number in enumerate([9, 10, 11]):
        parquet({"v": FIXED[2 * i : 2 * i + 2]}, f"plain/part-{number}.snappy.parquet")
        parquet({"id": IDS[2 * i : 2 * i + 2], "v": FIXED[2 * i : 2 * i + 2]}, f"hive/n={i}/0")
    with pytest.raises(ValueError, match="do not give the rows an order: key_column='none'"):
        load(tmp_path / "plain")
    for number in range(9):
        parquet({"v": FIXED[:0]}, f"plain/part-{number}.parquet")
    write_stream(pa.table({"v": FIXED}), tmp_path / "plain/cache-1f2e.arrow")
    for name in ("_SUCCESS", ".part-2.crc", "README.md"):
        (tmp_path / "plain" / name).write_text("")
    assert_holds(load(tmp_path / "plain"), list(range(6)), VALUES)
    assert "left out 'README.md'," in caplog.text
    assert_holds(load(tmp_path / "hive"), IDS, VALUES)
    with pytest.raises(ValueError, match="partitioned by 'id'"):
        load(parquet({"title": WORDS, "v": FIXED}, "by_key/id=7/0").parents[1])
    parquet({"id": [1], "v": np.float16([0.5])}, "mixed/0")
    mixed = load(parquet({"id": [2], "v": np.float32([1000.3])}, "mixed/1").parent)
    assert_holds(mixed, [1, 2], [[0.5], [1000.3]])

    for columns, cause in [
        ({"v": [[0.5]]}, "part-12.parquet: row 6 of the column 'v' has a length of 1, and not 5"),
        ({"v": FIXED, "id": IDS}, "part-12.parquet: it differs from part-9.* in the column 'id'"),
    ]:
        parquet(columns, "plain/part-12.parquet")
        with pytest.raises(ValueError, match=cause):
            load(tmp_path / "plain")
    (tmp_path / "plain/part-12.parquet").write_text("")
    with pytest.raises(ValueError, match="part-12.parquet: the file is neither"):
        load(tmp_path / "plain")
    with pytest.raises(ValueError, match="only 1 of the 2 parts"):
        load(parquet({"v": FIXED}, "hub/train-00000-of-00002.parquet").parent)
    (tmp_path / "hive/_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta"):
        load(tmp_path / "hive")


def test_an_export_to_parts_replaces_only_earlier_parts(make_table, load, tmp_path):
    table = make_table(5, keys="string")
    table.assign(WORDS, VALUES)
    folder = tmp_path / "t.parquet"
    for part_rows, sizes in [(2, [2, 2, 2]), (4, [4, 2])]:
        result = table.export(f"{folder}/", format="parquet", part_rows=part_rows)
        parts = sorted(folder.iterdir())
        assert [pq.read_metadata(part).num_rows for part in parts] == sizes
        assert result.bytes == sum(part.stat().st_size for part in parts)
    assert pd.read_parquet(folder).shape == (6, 2)
    table.assign(["caf\udce9"], VALUES[:1])
    with pytest.raises(ValueError, match=r"cannot hold the key 'caf\\xe9'"):
        table.export(folder, part_rows=1)
    assert_holds(load(folder), WORDS, VALUES)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="'notes.txt', which is not a part"):
        table.export(folder, part_rows=1)
    with pytest.raises(ValueError, match="are for Parquet and Arrow"):
        table.export(tmp_path / "t.csv", part_rows=1)
    assert os.listdir(tmp_path) == ["t.parquet"]


def test_an_export_removes_what_a_dead_one_left_and_not_a_live_ones(make_table, server, tmp_path):
    code = """
        import sys, rowbank

        def wait(done, total):
            print(flush=True)
            sys.stdin.read()

        table = rowbank.connect(sys.argv[1]).table(sys.argv[2])
        table.export(sys.argv[3], format="parquet", part_rows=2, progress=wait)
    """
    table = make_table(5, keys="string")
    table.assign(WORDS, VALUES)

    def start(name):
        command = python_command(code, server, table.name, tmp_path / name)
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    with start("live") as live, start("dead") as dead:
        assert live.stdout.readline() == dead.stdout.readline() == b"\n"
        dead.kill()
        dead.wait()
        assert len(list(tmp_path.glob(".rowbank-*.part"))) == 2
        table.export(tmp_path / "next", format="parquet", part_rows=2)
        assert len(list(tmp_path.glob(".rowbank-*.part"))) == 1
        live.communicate()
    assert sorted(os.listdir(tmp_path)) == ["live", "next"]
    assert pd.read_parquet(tmp_path / "live").shape == (6, 2)


def test_another_machines_hidden_output_is_removed_only_after_a_day(make_table, tmp_path):
    old, new = (tmp_path / f".rowbank-00000000-0000-{n:016x}.part" for n in (1, 2))
    for folder in old, new, tmp_path / ".rowbank-mine.part":
        folder.mkdir()
        (folder / "part-00000.parquet").touch()
        if folder != new:
            os.utime(folder, (0, 0))
    make_table().export(tmp_path / "t.csv")
    assert sorted(os.listdir(tmp_path)) == [new.name, ".rowbank-mine.part", "t.csv"]


# Prints the sum of the peaks of this process and of its children, which it asks as rows move.
PEAKS = """
    import os, sys, rowbank
    from pathlib import Path
    address, name, path, *options = sys.argv[1:]
    peaks = {}
    def look(done, total):
        tasks = Path("/proc/self/task").glob("*/children")
        for pid in [os.getpid(), *(pid for task in tasks for pid in task.read_text().split())]:
            peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    bank = rowbank.connect(address)
    if options:
        bank.table(name).export(path, progress=look)
    else:
        bank.import_table(name, path, progress=look, dry_run=True)
    print(len(peaks), sum(peaks.values()) >> 10)
"""


@pytest.mark.parametrize("shape", ["one row group", "columns", "one Arrow batch", "export"])
def test_a_large_file_moves_in_bounded_memory(bank, make_table, tmp_path, shape):
    rows, dim = 500_000, 200
    table, path = make_table(dim, rows=rows), tmp_path / "t.parquet"
    if shape != "export":
        values = np.random.default_rng(0).random((dim, rows), "f4")
        data = pa.table({"v": pa.FixedSizeListArray.from_arrays(values.ravel(), dim)})
        if shape == "columns":
            data = pa.table({f"v{i}": column for i, column in enumerate(values)})
        if shape == "one Arrow batch":
            pyarrow.feather.write_feather(data, path, "uncompressed", chunksize=rows)
        else:
            pq.write_table(data, path)
    command = python_command(
        PEAKS, bank.address, table.name, path, *["export"] * (shape == "export")
    )
    processes, mib = map(int, subprocess.check_output(command, timeout=200).split())
    assert path.stat().st_size > 380 << 20
    path.unlink()
    assert (processes, mib < 380) == (2, True), mib


def test_many_columns_of_a_large_row_group_keep_their_rows_together(load, parquet):
    values = np.random.default_rng(0).random((70, 200_000), "f4")
    columns = {f"v{i}": column for i, column in enumerate(values)}
    table = load(parquet(columns, use_dictionary=False), optimizer=rowbank.SGD())
    np.testing.assert_array_equal(table.to_dense(), values.T)
    table.bank.drop_table(table.name)


def test_an_import_fails_whole_if_its_worker_is_killed(bank, new_name, parquet):
    def kill_worker(done, total):
        for task in Path("/proc/self/task").glob("*/children"):
            for pid in task.read_text().split():
                if b"arrow_worker" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    os.kill(int(pid), signal.SIGKILL)
                    workers.append(pid)

    workers = []
    path = parquet({"v": pa.FixedSizeListArray.from_arrays(np.ones(6000 * 1000, "f4"), 1000)})
    with pytest.raises(rowbank.FailedPreconditionError, match="has ended: it got signal 9"):
        bank.import_table(name := new_name(), path, progress=kill_worker)
    assert name not in bank.tables()
    wait_until(lambda: not Path(f"/proc/{workers[0]}").exists())


def test_the_packages_command_takes_parquet_and_the_bare_one_says_how(
    bank, new_name, parquet, tmp_path, monkeypatch
):
    def run(program, line, **options):
        command = [*program, *line.split(), f"--server={bank.address}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, **options)

    ours = python_command("from rowbank._programs import cli; cli()")
    name, data = new_name(), parquet({"id": IDS, "v": FIXED}).read_bytes()
    done = run(ours, f"import {name} - --json --keep-changes 1h", input=gzip.compress(data))
    assert json.loads(done.stdout)["format"] == "parquet", done
    piped = run(ours, f"export {name} - --format parquet").stdout
    assert_holds(bank.table(name), IDS, vectors_of(pq.read_table(pa.BufferReader(piped))))
    assert run(ours, f"export {name} new.parquet --since start").returncode == 0
    assert pq.read_metadata(tmp_path / "new.parquet").num_rows == 6
    for line in ("import other t.parquet", "import other .", f"export {name} out.arrow"):
        done = run([path_of("rowbank")], line)
        assert (done.returncode, b"pip install 'rowbank[arrow]'" in done.stderr) == (1, True)
    assert not (tmp_path / "out.arrow").exists()

    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(rowbank.FailedPreconditionError, match=r"rowbank\[arrow\]"):
        bank.import_table(new_name(), tmp_path / "t.parquet")
