"""Whatever reads a whole table gets it as it was at one moment, while others go on writing."""

import concurrent.futures
import contextlib
import subprocess
import threading

import numpy as np
import pytest
import scipy.io

import rowbank
from confined import Confined, kept_full, private_tmpfs
from rowbank._table_reads import TableReads
from support import python_command, run, unit_table, wait_until
from watched import SecureCluster

ROWS = 20_000
IDS = np.arange(ROWS)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SecureCluster(tmp_path_factory.mktemp("moment"), 2) as own:
        yield own


@pytest.fixture
def connect(cluster, monkeypatch):
    monkeypatch.setenv("ROWBANK_TLS_CA", str(cluster.files / "ca.pem"))
    monkeypatch.setenv("ROWBANK_TOKEN", cluster.token("read"))
    with contextlib.ExitStack() as banks:
        yield lambda role: banks.enter_context(
            rowbank.connect(cluster.address, token=cluster.token(role))
        )


def make_column(bank, name, is_sparse):
    if not is_sparse:
        return unit_table(bank, name, rows=ROWS)
    entries = IDS, np.zeros(ROWS, int), np.zeros(ROWS)
    return bank.create_sparse(name, entries, shape=(ROWS, 1), optimizer=rowbank.SGD(lr=1))


@contextlib.contextmanager
def counting_up(table):
    """Adds one to every row, again and again."""
    stop = threading.Event()

    def work():
        while not stop.is_set():
            table.scatter_add(IDS, np.ones((ROWS, 1)))

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        try:
            wait_until(lambda: table.lookup(0) > 1)
            yield
        finally:
            stop.set()
        working.result()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_readers_export_and_array_have_one_moment(
    cluster, connect, new_name, tmp_path, is_sparse
):
    table = make_column(connect("train"), new_name(), is_sparse)
    reader, path = connect("read"), tmp_path / "t.mtx"
    seen = reader.table(table.name)

    def exported():
        matrix = scipy.io.mmread(path)
        return matrix.data if is_sparse else matrix

    with counting_up(table):
        for _ in range(2):
            seen.export(path)
            assert len(np.unique(exported())) == 1
            cluster.cli("export", table.name, path)
            assert len(np.unique(exported())) == 1
        for _ in range(8):
            assert len(np.unique(seen.to_dense())) == 1
    assert reader.snapshots() == {}


def test_a_state_dict_and_a_local_copy_have_one_moment(connect, new_name):
    import rowbank.torch as rb

    table = unit_table(connect("train"), new_name())
    layer = rb.Embedding(connect("train").table(table.name))
    with counting_up(table):
        for _ in range(2):
            assert len(layer.state_dict()["weight"].unique()) == 1
            assert len(rb.to_local(layer).weight.unique()) == 1


def test_an_array_of_a_table_at_rest_takes_no_snapshot(cluster, connect, new_name):
    def snapshots_taken():
        return cluster.servers[0].log.read_text().count("took snapshot")

    table = make_column(connect("train"), new_name(), False)
    table.push(IDS, np.ones((ROWS, 1)))
    before = snapshots_taken()
    assert (table.to_dense() == -1).all()
    assert snapshots_taken() == before
    table.bank.snapshot(name := new_name())
    connect("admin").delete_snapshot(name)
    assert snapshots_taken() == before + 1


def test_an_export_that_fails_leaves_no_snapshot(connect, new_name, tmp_path):
    table = make_column(connect("train"), new_name(), False)
    during = []

    def stop(done, total):
        during.extend(table.bank.snapshots().values())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        table.export(tmp_path / "t.npy", progress=stop)
    assert during[0].temporary
    assert table.bank.snapshots() == {}


def test_a_table_on_a_full_disk_is_still_exported(tmp_path):
    code = """
        import contextlib, itertools, subprocess, sys, numpy as np, rowbank
        disk, path = sys.argv[1:]
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "none", disk], check=True)
        with rowbank.local(f"{disk}/data", memory="128MiB", shards=2) as bank:
            table = bank.create_table("t", 1, rows=3)
            table.assign([0, 1, 2], [[1], [2], [3]])
            with open(f"{disk}/filler", "wb", buffering=0) as filler:
                with contextlib.suppress(OSError):
                    while True:
                        filler.write(bytes(1 << 20))
            with contextlib.suppress(rowbank.ResourceExhaustedError):
                for name in itertools.count():
                    bank.snapshot(str(name))
            table.export(path)
            print(np.load(path).tolist(), table.to_dense().tolist())
    """
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("this user cannot mount a file system")
    (tmp_path / "disk").mkdir()
    command = python_command(code, tmp_path / "disk", tmp_path / "t.npy")
    assert run([*unshare, *command]).stdout == "[[1.0], [2.0], [3.0]] [[1.0], [2.0], [3.0]]\n"


def test_a_read_that_begins_on_a_full_disk_notices_a_write(tmp_path, monkeypatch):
    (data := tmp_path / "data").mkdir()
    with (
        private_tmpfs(data, "64m") as (enter, disk),
        Confined(enter, data, "--memory=128MiB", "--shards=2") as server,
        rowbank.connect(server.address) as bank,
        contextlib.ExitStack() as filling,
    ):
        table = unit_table(bank, rows=2)
        filling.enter_context(kept_full(disk))
        wait_until(lambda: "the disk is full" in server.log())

        def read_around_a_write(kept):
            first = kept.lookup([0])
            filling.close()
            wait_until(lambda: "the disk has room again" in server.log())
            table.assign([0, 1], [[1], [1]])
            return np.concatenate([first, kept.lookup([1])])

        monkeypatch.setattr(TableReads, "_look_up_all", read_around_a_write)
        assert table.to_dense().tolist() == [[1], [1]]
