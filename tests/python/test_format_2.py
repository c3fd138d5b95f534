"""A data directory whose log holds gradients, which every later build must replay to the same bits.

fixtures/format-2.tar.gz was made once, by running this file, and is never made again. Its tables
are those of format 1. The database has their first step, and the log the gradients of two more. A
replay checks its rows against the log's checksums, so any change to the arithmetic fails here.
"""

import struct
import tempfile
import time
from pathlib import Path

import pytest

import rowbank
import test_format_1 as format_1
from support import Server, run

FIXTURE = Path(__file__).with_name("fixtures") / "format-2.tar.gz"
UPDATE = 4


@pytest.fixture(autouse=True)
def _more_rows(monkeypatch):
    use_more_rows(monkeypatch.setattr)


def use_more_rows(set_attribute):
    """A shard logs the rows of a push that is too small to gain by its gradients."""
    ids = format_1.np.arange(5, 85)
    set_attribute(format_1, "IDS", ids)
    set_attribute(format_1, "FAR_IDS", ids * -(2**50))
    tables = {
        name: (rule, optimizer, spec and {key: 85 if key == "rows" else spec[key] for key in spec})
        for name, (rule, optimizer, spec) in format_1.TABLES.items()
    }
    set_attribute(format_1, "TABLES", tables)


def operations_in(log):
    """Goes through the records of a log that has not wrapped, by docs/internals/formats.md."""
    record = 4096
    while record < len(log):
        entry, record = record + 40, record + struct.unpack_from("<I", log, record + 8)[0]
        while entry < record:
            size, _, operation = struct.unpack_from("<IBB", log, entry + 16)
            yield operation
            entry += 24 + -(-size // 8) * 8


def test_the_log_of_gradients_replays_with_any_optimizer(tmp_path):
    run(["tar", "--extract", "--gzip", "--file", FIXTURE, "--directory", tmp_path])
    log = (tmp_path / "data/shard-0000/redo").read_bytes()
    assert struct.unpack_from("<I", log, 16) == (2,)
    assert list(operations_in(log)).count(UPDATE) == 2 * len(format_1.TABLES)
    with rowbank.local(tmp_path / "data", memory="128MiB") as bank:
        format_1.assert_goes_on_from(bank, 3)


def make_fixture(folder):
    use_more_rows(setattr)
    with rowbank.local(folder / "data", shards=1) as bank:
        format_1.create_tables(bank)
        format_1.take_step(bank, 1)
    server = Server(folder / "data", shards=1)
    with rowbank.connect(server.address) as bank:
        bank.table("sparse").to_coo()  # The first read of a pattern makes a checkpoint.
        time.sleep(2)  # Meanwhile the shard is read into its cache.
        format_1.take_step(bank, 2)
        format_1.take_step(bank, 3)
    server.kill()
    format_1.pack(folder, FIXTURE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make_fixture(Path(temporary))
