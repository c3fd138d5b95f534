"""A data directory and a backup of format 1, which every later build must open.

fixtures/format-1.tar.gz was made once, by running this file, and is never made again: a later
format gets a file of its own. Its tables took two steps before the snapshot and the backup, and a
third that only the log holds. The expected rows are worked out from docs/reference/optimizers.md.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pytest

import rowbank
from support import Server, run

FIXTURE = Path(__file__).with_name("fixtures") / "format-1.tar.gz"
IDS = np.array([1, 2, 3, 5, 8])
FAR_IDS = np.array([-(2**63), -1, 0, 7, 2**63 - 1])
START = 0.5
# Rows 1 and 2 of the sparse variable: the second is stored in several chunks.
PATTERN = np.array([1] * 2 + [2] * 2100), np.array([0, 2**30, *range(2100)])


def sgd(w, g, t, state):
    state["v"] = 0.5 * state.get("v", 0) + g
    return w - 0.25 * state["v"]


def adagrad(w, g, t, state, reduce=lambda squares: squares):
    state["s"] = state.get("s", 0) + reduce(g * g)
    return w - 0.25 / (1 + 0.5 * (t - 1)) * g / np.sqrt(state["s"])


def adam(w, g, t, state, reduce=lambda squares: squares):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * g
    state["v"] = 0.999 * state.get("v", 0) + 0.001 * reduce(g * g)
    return w - 0.25 * state["m"] / (1 - 0.9**t) / np.sqrt(state["v"] / (1 - 0.999**t))


def ftrl(w, g, t, state):
    before = state.get("n", 0.1)
    state["n"] = before + g * g
    state["z"] = state.get("z", 0) + g - (np.sqrt(state["n"]) - np.sqrt(before)) * w / 0.25
    return -state["z"] / (np.sqrt(state["n"]) / 0.25)


def rowwise(rule):
    return lambda *given: rule(*given, reduce=lambda squares: squares.mean(1, keepdims=True))


MOMENTUM = rowbank.SGD(lr=0.25, momentum=0.5)  # Its results here are exact in 16 bits.
# By name: the rule, the optimizer, and the rest of the spec.
TABLES = {
    "sgd": (sgd, MOMENTUM, {"rows": 9, "padding_id": 0}),
    "adagrad": (adagrad, rowbank.Adagrad(lr=0.25, lr_decay=0.5), {}),
    "rowwise adagrad": (rowwise(adagrad), rowbank.RowwiseAdagrad(lr=0.25, lr_decay=0.5), {}),
    "adam": (adam, rowbank.Adam(lr=0.25), {}),
    "rowwise adam": (rowwise(adam), rowbank.RowwiseAdam(lr=0.25), {}),
    "ftrl": (ftrl, rowbank.Ftrl(lr=0.25), {}),
    "float16": (sgd, MOMENTUM, {"dtype": "float16", "rows": 9}),
    "bfloat16": (sgd, MOMENTUM, {"dtype": "bfloat16"}),
    "sparse": (adam, rowbank.Adam(lr=0.25), None),
}


def gradient(name, step):
    shape = (len(PATTERN[0]),) if name == "sparse" else (len(IDS), 3)
    return ((np.arange(np.prod(shape)) + step) % 4 * 2 - 3.0).reshape(shape)


def ids_of(table):
    return FAR_IDS if table.rows is None else IDS


def take_step(bank, step):
    for name in TABLES:
        table, values = bank.table(name), gradient(name, step)
        given = rowbank.PatternValues(values) if name == "sparse" else (ids_of(table), values)
        bank.push({table: given})


def assert_at_step(bank, steps):
    assert set(bank.tables()) == {*TABLES}
    for name, (rule, optimizer, _) in TABLES.items():
        expected, state = START, {}
        for step in range(1, steps + 1):
            expected = rule(expected, gradient(name, step), step, state)
        table = bank.table(name)
        if name == "sparse":
            *pattern, actual = table.to_coo()
            np.testing.assert_array_equal(pattern, PATTERN)
        else:
            actual = table.lookup(ids_of(table))
            assert table.lookup([4]).tolist() == [[START] * 3]
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=name)
        assert (table.describe().step, table.optimizer) == (steps, optimizer)
        assert len(table) == (2 if name == "sparse" else len(IDS))


def assert_goes_on_from(bank, steps):
    """One more step shows the optimizers' state."""
    assert_at_step(bank, steps)
    take_step(bank, steps + 1)
    assert_at_step(bank, steps + 1)


@pytest.fixture
def unpacked(tmp_path):
    run(["tar", "--extract", "--gzip", "--file", FIXTURE, "--directory", tmp_path])
    return tmp_path


def test_the_data_directory_opens_with_its_log_and_its_snapshot(unpacked):
    with rowbank.local(unpacked / "data", memory="128MiB") as bank:
        assert_goes_on_from(bank, 3)
        bank.restore("after two steps")
        assert_goes_on_from(bank, 2)
    # By this, 0.1.0 refuses it.
    assert json.loads((unpacked / "data/rowbank.json").read_text())["format"] == 2


def test_the_backup_loads_into_another_number_of_shards(unpacked):
    with rowbank.local(unpacked / "other", memory="128MiB", shards=3) as bank:
        bank.restore_backup(unpacked / "backup")
        assert_goes_on_from(bank, 2)


def test_this_build_trains_the_same_bits(unpacked):
    def bits_in(bank):
        *dense, sparse = map(bank.table, TABLES)
        rows = [table.lookup(ids_of(table)) for table in dense]
        return [one.tobytes() for one in (*rows, sparse.values())]

    with rowbank.local(unpacked / "data", memory="128MiB") as old, rowbank.local() as new:
        create_tables(new)
        for step in (1, 2, 3):
            take_step(new, step)
        assert bits_in(new) == bits_in(old)


def create_tables(bank):
    for name, (_, optimizer, spec) in TABLES.items():
        options = {"optimizer": optimizer, "init": rowbank.Constant(START)}
        if spec is None:
            bank.create_sparse(name, PATTERN, shape=(4, 2**30 + 1), **options)
        else:
            bank.create_table(name, 3, **options, **spec)


def make_fixture(folder):
    server = Server(folder / "data")
    with rowbank.connect(server.address) as bank:
        create_tables(bank)
        take_step(bank, 1)
        take_step(bank, 2)
        bank.snapshot("after two steps")
        bank.backup(folder / "backup", snapshot="after two steps")
        take_step(bank, 3)
    server.kill()
    pack(folder, FIXTURE)


def pack(folder, fixture):
    def kept(member):
        member.uname = member.gname = ""
        return None if Path(member.name).name.startswith(("reserve", "LOG")) else member

    with tarfile.open(fixture, "x:gz") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=kept)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make_fixture(Path(temporary))
