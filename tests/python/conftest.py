"""Fixtures for all Python tests: one real server, and tables that no other test uses."""

import interpreter_settings  # noqa: F401

# isort: split
import fcntl
import gc
import importlib
import itertools
import os
import signal
import zlib
from pathlib import Path

import pytest

import rowbank
from support import ROOT, Server, run, wait_until

# These files take longest. They start first, so that all workers end at about the same time.
_SLOW_FILES = [
    "test_packaging.py",
    "manual_tests/test_examples.py",
    "torch_tests/test_trainers.py",
    "keras_tests/test_resuming.py",
    "torch_tests/test_ranks.py",
    "keras_tests/test_sparse_examples.py",
    "keras_tests/test_convert.py",
    "bench_tests/test_heats.py",
    "torch_tests/test_sparse_examples.py",
    "torch_tests/test_examples.py",
    "keras_tests/test_optimizers.py",
    "torch_tests/test_convert.py",
    "torch_tests/test_model.py",
    "torch_tests/test_precision.py",
]
# scripts/test unpacks Debian's r-cran-dslabs under the first.
_DSLABS = [
    root / "usr/lib/R/site-library/dslabs/data" for root in (ROOT / ".cache/dslabs", Path("/"))
]
_table_numbers = itertools.count()

# A shell's background job ignores SIGINT, and so would the children that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports the frameworks, which makes bytecode and a million lasting objects."""
    gc.disable()
    with open(__file__) as lock:
        # Workers take turns, so that only the first compiles the frameworks.
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            return (yield)
        finally:
            gc.freeze()  # Otherwise each full collection walks them all.
            gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # Otherwise Triton reports its objects as leaked.


def pytest_collection_modifyitems(items):
    places = {Path(__file__).parent / name: place for place, name in enumerate(_SLOW_FILES)}
    items.sort(key=lambda item: places.get(item.path, len(places)))


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The address of a server that lasts for the whole run. Each worker has its own."""
    with rowbank.local(tmp_path_factory.mktemp("server"), memory="512MiB", shards=4) as owner:
        yield owner.address


@pytest.fixture(scope="session")
def watched(tmp_path_factory):
    """Two servers with --http, for the whole run."""
    from watched import WatchedCluster  # Only then is grpcio loaded.

    with WatchedCluster(tmp_path_factory.mktemp("watched"), 2) as cluster:
        yield cluster


@pytest.fixture
def own_server(tmp_path):
    """A server for one test to freeze, kill and restart."""
    server = Server(tmp_path / "own_server")
    yield server
    server.kill()


@pytest.fixture
def bank(server):
    """A connection of the test's own to the shared server."""
    with rowbank.connect(server) as connection:
        yield connection


@pytest.fixture
def new_name():
    """Makes table names that are unique within the run."""
    return lambda prefix="table": f"{prefix}_{next(_table_numbers)}"


@pytest.fixture
def new_namespace(new_name):
    """Makes the name of a namespace on the server at an address, and removes that after the test.

    While one is left on a shared server, `top` and `backup` give later tests other output.
    """
    made = {}

    def make(address):
        name = new_name("namespace")
        made[name] = address
        return name

    yield make
    for name, address in made.items():
        with rowbank.connect(address, namespace=name) as bank:
            bank.set_quota()
            for table, info in bank.tables().items():
                if info.frozen:
                    bank.table(table).alter(frozen=False)
            bank.drop_tables("*", snapshots=True)
            wait_until(lambda bank=bank, name=name: name not in bank.namespaces())


@pytest.fixture
def make_table(bank, new_name):
    """Like create_table, without the name. By default: one column, zeros, and SGD at rate 1."""

    def make(dim=1, **options):
        options.setdefault("optimizer", rowbank.SGD(lr=1.0))
        options.setdefault("init", rowbank.Zeros())
        return bank.create_table(new_name(), dim, **options)

    return make


@pytest.fixture
def load(bank, new_name):
    """Like import_table, without the name."""
    return lambda path, **options: bank.import_table(new_name(), path, **options)


@pytest.fixture
def limit():
    """Sets rowbank.max_tensor_bytes() for one test."""
    yield rowbank.set_max_tensor_bytes
    rowbank.set_max_tensor_bytes(None)


@pytest.fixture(params=["inline", "by_snapshot"])
def any_size(request, limit):
    """Runs a test with tables that a checkpoint holds, and with ones too large for that."""
    limit(None if request.param == "inline" else 0)
    return request.param


@pytest.fixture(scope="session")
def test_data():
    """The folder of real data."""
    if not os.environ.get("ROWBANK_TEST_DATA"):
        pytest.skip("ROWBANK_TEST_DATA is not set")
    return Path(os.environ["ROWBANK_TEST_DATA"]).resolve()


@pytest.fixture
def movielens():
    """100,004 real ratings, from R's lazy-load database: an index, and compressed objects."""
    folder = next((folder for folder in _DSLABS if folder.is_dir()), None)
    if folder is None:
        pytest.skip("Debian's r-cran-dslabs is neither installed nor unpacked by scripts/test")
    rdata = pytest.importorskip("rdata")
    start, size = rdata.read_rds(folder / "Rdata.rdx")["variables"]["movielens"]
    data = zlib.decompress((folder / "Rdata.rdb").read_bytes()[start + 4 : start + size])
    parsed = rdata.parser.parse_data(data, extension=".rds")
    return rdata.conversion.convert(parsed, default_encoding="utf-8")


@pytest.fixture
def example(monkeypatch):
    """Imports a program of examples/."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module


@pytest.fixture
def sparse_example(monkeypatch):
    """Imports a program of examples/sparse/."""
    monkeypatch.syspath_prepend(ROOT / "examples/sparse")
    return importlib.import_module


@pytest.fixture
def output_of(monkeypatch, capsys):
    """Runs a program's main() in this process, which has the frameworks loaded."""

    def run(program, *arguments):
        monkeypatch.setattr("sys.argv", [program.__file__, *map(str, arguments)])
        program.main()
        return capsys.readouterr().out

    return run


@pytest.fixture
def saved(archive, tmp_path):
    """The folder of what an earlier release saved. A test file names its `archive`."""
    run(["tar", "--no-same-owner", "-xf", ROOT / "tests/python/fixtures" / archive], cwd=tmp_path)
    return tmp_path


@pytest.fixture
def old_bank(saved):
    with rowbank.local(saved / "data", memory="128MiB") as bank:
        yield bank
