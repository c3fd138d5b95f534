import gc
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rowbank
from support import python_command, run_python, servers_in, unit_table, wait_until

SMALL = {"shards": 2, "memory": "256MiB"}
OWNER = """
    import sys, time, rowbank
    bank = rowbank.local(sys.argv[1], shards=2)
    table = bank.create_table("t", 1, optimizer=rowbank.SGD(lr=1), init=rowbank.Zeros())
    table.push([1], [[1]])
    try:
        print("ready", flush=True)
        time.sleep(120)
    except KeyboardInterrupt:
        time.sleep(0.5)
        table.push([1], [[1]])
"""


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "data"
    yield directory
    assert servers_in(directory) == []


def row_one(directory):
    with rowbank.local(directory) as bank:
        return bank.table("t").lookup(1).item()


def test_rows_outlast_the_server(directory):
    with rowbank.local(directory, **SMALL) as bank:
        unit_table(bank).push_async([1], [[1]])
        assert bank.address.startswith("127.0.0.1:")
    assert servers_in(directory) == []
    assert row_one(directory) == -1


def test_a_path_is_only_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "--a b;$(c)/é"
    with rowbank.local(name, **SMALL):
        assert any((tmp_path / name).iterdir())


def test_options_reach_the_server_and_the_environment_does_not(directory, monkeypatch):
    monkeypatch.setenv("ROWBANK_MEMORY", "nonsense")
    with rowbank.local(directory, shards=3, sync=False):
        (server,) = servers_in(directory)
        assert {"--shards=3", "--no-sync"} <= set(
            Path(f"/proc/{server}/cmdline").read_text().split("\0")
        )
    with pytest.raises(rowbank.Error, match="3 shards"):
        rowbank.local(directory, shards=4)


@pytest.mark.parametrize("memory", ["lots", 1000])
def test_a_bad_option_gives_the_servers_own_message(directory, memory):
    with pytest.raises(rowbank.Error, match=r"could not start.*\n.*memory"):
        rowbank.local(directory, memory=memory)


def test_a_file_in_the_directorys_place_gives_the_servers_own_message(directory):
    directory.write_text("mine")
    with pytest.raises(rowbank.FailedPreconditionError, match=r"could not start.*\n.*directory"):
        rowbank.local(directory)
    assert directory.read_text() == "mine"


@pytest.mark.parametrize("path", ["", 7, "a\0b"], ids=repr)
def test_a_bad_path_is_refused(path):
    with pytest.raises(rowbank.InvalidArgumentError, match="path"):
        rowbank.local(path)


def test_one_process_shares_a_directorys_server(directory):
    with rowbank.local(directory, **SMALL) as first:
        with rowbank.local(f"{directory}/.") as second:
            assert second.address == first.address
        assert first.tables() == {}
        with pytest.raises(rowbank.FailedPreconditionError, match="other options"):
            rowbank.local(directory, sync=False)


def test_another_process_is_refused_the_directory(directory):
    code = """
        import sys, rowbank
        try:
            rowbank.local(sys.argv[1])
        except rowbank.FailedPreconditionError as error:
            print(error)
    """
    with rowbank.local(directory, **SMALL):
        assert "another" in run_python(code, directory).stdout.lower()


def test_the_server_runs_until_its_last_table_is_collected(directory):
    table = unit_table(rowbank.local(directory, **SMALL))
    gc.collect()
    assert table.lookup(1).tolist() == [0]
    del table
    gc.collect()
    assert servers_in(directory) == []


def test_a_server_that_dies_is_reported_and_can_be_started_again(directory, caplog):
    with rowbank.local(directory, **SMALL) as bank:
        unit_table(bank).push([1], [[1]])
        os.kill(*servers_in(directory), signal.SIGKILL)
        wait_until(lambda: "killed by signal 9" in caplog.text)
        assert row_one(directory) == -1


def test_the_server_outlives_the_thread_that_started_it(directory):
    with ThreadPoolExecutor(1) as pool:
        bank = pool.submit(rowbank.local, directory, timeout=5, **SMALL).result()
    with bank:
        table = unit_table(bank)
        for _ in range(200):
            table.push([1], [[1]])
        assert table.lookup(1).tolist() == [-200]


def test_a_program_that_never_closes_stops_its_server_after_its_pushes(directory):
    code = """
        import sys, rowbank
        bank = rowbank.local(sys.argv[1], shards=2)
        table = bank.create_table("t", 1, optimizer=rowbank.SGD(lr=1), init=rowbank.Zeros())
        for _ in range(30):
            table.push_async([1], [[1]])
    """
    assert run_python(code, directory).stderr == ""
    assert servers_in(directory) == []
    assert row_one(directory) == -30


@pytest.mark.parametrize(("sent", "row"), [(signal.SIGKILL, -1), (signal.SIGINT, -2)])
def test_the_server_survives_ctrl_c_and_ends_with_its_owner(directory, sent, row):
    command = python_command(OWNER, directory)
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as owner:
        assert owner.stdout.readline() == b"ready\n"
        os.killpg(owner.pid, sent)
    assert row_one(directory) == row


def test_the_server_of_a_killed_owner_ends(directory):
    with subprocess.Popen(python_command(OWNER, directory), stdout=subprocess.PIPE) as owner:
        assert owner.stdout.readline() == b"ready\n"
        assert servers_in(directory)
        owner.kill()
    wait_until(lambda: not servers_in(directory))


def test_a_forked_child_that_closes_or_exits_leaves_the_server_running(directory):
    code = """
        import os, sys, rowbank
        bank = rowbank.local(sys.argv[1], shards=2, timeout=10)
        table = bank.create_table("t", 1)
        prefetch = table.lookup_async([1])
        for close in (False, True):
            if os.fork() == 0:
                if close:
                    bank.close()
                sys.exit(0)
            assert os.wait()[1] == 0
            table.push([1], [[1]])
        print(table.describe().step)
    """
    assert run_python(code, directory).stdout == "2\n"


@pytest.mark.parametrize("ending", ["bank.close()", "pass", "raise SystemExit"])
def test_without_a_path_the_directory_is_temporary(tmp_path, ending):
    code = f"""
        import os, rowbank
        bank, other = rowbank.local(memory="128MiB"), rowbank.local(memory="128MiB")
        bank.create_table("t", 1)
        print(len(os.listdir(os.environ["TMPDIR"])), other.tables())
        {ending}
    """
    assert run_python(code, env=os.environ | {"TMPDIR": str(tmp_path)}).stdout == "2 {}\n"
    assert list(tmp_path.iterdir()) == []
