"""A script or a notebook's cell that is run again gets what it asks for, or an error."""

import os
import shutil
import subprocess
import time

import numpy as np
import pytest

import rowbank
from support import python_command, run_python, servers_in, unit_table

SMALL = {"shards": 2, "memory": "128MiB"}


def empty(directory):
    for path in directory.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.mark.parametrize(
    "remove", [shutil.rmtree, empty, lambda path: path.rename(path.with_name("moved"))]
)
def test_a_local_directory_that_was_removed_gets_a_new_server(tmp_path, remove):
    directory = tmp_path / "data"
    with rowbank.local(directory, **SMALL) as old:
        table = unit_table(old)
        table.push([1], [[1]])
        remove(directory)
        with rowbank.local(directory, **SMALL) as new:
            assert new.tables() == {}
            with pytest.raises(rowbank.FailedPreconditionError, match="data.* is gone"):
                table.push([1], [[1]])
            unit_table(new).push([2], [[1]])
            old.close()
            assert len(servers_in(directory)) == 1
    with rowbank.local(directory) as bank:
        assert bank.table("t").lookup([1, 2]).tolist() == [[0], [-1]]


def test_a_call_that_wants_syncing_never_shares_a_server_without_it(tmp_path):
    with rowbank.local(tmp_path, sync=False, **SMALL):
        with pytest.raises(rowbank.FailedPreconditionError, match="other options.*--no-sync"):
            rowbank.local(tmp_path)
        rowbank.local(tmp_path, sync=False).close()
    with pytest.raises(rowbank.InvalidTypeError, match="sync"):
        rowbank.local(tmp_path, sync=None)


@pytest.mark.parametrize("trained", [False, True])
def test_a_sparse_variable_refuses_other_initial_values(bank, new_name, trained):
    def create(values, **options):
        matrix = np.diag(values)
        return bank.create_sparse(name, matrix, optimizer=rowbank.SGD(lr=1), **options)

    name = new_name()
    variable = create([1, 2])
    if trained:
        variable.push(rowbank.PatternValues([4, 4]))
    present = variable.values().tolist()
    with pytest.raises(rowbank.AlreadyExistsError, match="created from other values"):
        create([10, 20])
    assert create([1, 2]) == create(present) == create([10, 20], resume=True) == variable
    assert variable.values().tolist() == present
    assert create([10, 20], reset=True).values().tolist() == [10, 20]


def test_a_sparse_variable_that_was_given_a_seed_refuses_other_values_too(bank, new_name):
    name = new_name()
    variable = bank.create_sparse(name, np.eye(2), seed=7)
    variable.assign(rowbank.PatternValues([3, 4]))
    with pytest.raises(rowbank.AlreadyExistsError, match="other values"):
        bank.create_sparse(name, 2 * np.eye(2), seed=7)
    assert bank.create_sparse(name, np.eye(2), seed=7) == variable
    assert bank.create_sparse(name, 2 * np.eye(2), seed=7, resume=True) == variable


@pytest.mark.parametrize("variable", ["RANK", "LOCAL_RANK"])
def test_without_a_process_group_the_first_rank_compares_its_values(
    bank, new_name, monkeypatch, variable
):
    name = new_name()
    earlier = bank.create_sparse(name, np.eye(2))
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv(variable, "0")
    with pytest.raises(rowbank.AlreadyExistsError, match="other values"):
        bank.create_sparse(name, 2 * np.eye(2))
    monkeypatch.setenv(variable, "1")
    assert bank.create_sparse(name, 2 * np.eye(2)) == earlier
    earlier.push(rowbank.PatternValues([1, 1]))
    assert bank.create_sparse(name, np.eye(2)) == earlier
    with pytest.raises(rowbank.AlreadyExistsError, match="other values"):
        bank.create_sparse(name, 2 * np.eye(2))


def test_without_a_process_group_an_early_rank_waits_for_the_first_ranks_values(
    bank, server, new_name, monkeypatch
):
    code = """
        import sys, numpy as np, rowbank
        bank = rowbank.connect(sys.argv[1])
        print(flush=True)
        print(bank.create_sparse(sys.argv[2], 2 * np.eye(2)).values().tolist())
    """
    monkeypatch.setenv("WORLD_SIZE", "2")
    command = python_command(code, server, name := new_name())
    with subprocess.Popen(command, env=os.environ | {"RANK": "1"}, stdout=subprocess.PIPE) as rank:
        rank.stdout.readline()
        time.sleep(0.3)
        assert bank.create_sparse(name, np.eye(2)).values().tolist() == [1, 1]
        assert rank.stdout.read() == b"[1.0, 1.0]\n"


def test_a_bank_keeps_no_table_that_has_no_handle_left():
    code = """
        import gc, numpy as np, rowbank

        def native_handles():
            gc.collect()
            found = gc.get_referents(*gc.get_objects())
            # The collector does not list a dict that holds only numbers and such handles.
            found += gc.get_referents(*(one for one in found if type(one) is dict))
            return len({id(one) for one in found if type(one) is rowbank._native.Table})

        bank = rowbank.local(memory="128MiB", shards=1)
        kept = bank.create_sparse("w", np.eye(2))
        bank.snapshot("s")
        for _ in range(3):
            bank.restore("s")["w"].values()
            bank.create_sparse("w", np.eye(2), reset=True).values()
            bank.table("w", snapshot="s").values()
            kept.reopen()
        print(native_handles(), kept.values())
    """
    assert run_python(code).stdout == "1 [1. 1.]\n"
