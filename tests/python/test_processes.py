"""Handles in other processes."""

import copy
import json
import pickle
import sys
import textwrap

import pytest

import rowbank
from support import run, run_python, unit_table


def run_script(tmp_path, code, *arguments):
    """Runs `code` from a file, which spawned workers need."""
    script = tmp_path / "script.py"
    script.write_text(textwrap.dedent(code))
    return run([sys.executable, script, *arguments]).stdout


def test_a_copy_of_a_handle_refers_to_the_same_rows(make_table):
    table = make_table(2, rows=5)
    through_json = rowbank.Table._from_reference(json.loads(json.dumps(table._reference())))
    for same in (copy.deepcopy(table), pickle.loads(pickle.dumps(table)), through_json):
        assert same == table
        assert (same.dim, same.rows, same.optimizer) == (2, 5, table.optimizer)
        same.push([1], [[1, 1]])
    assert table.lookup(1).tolist() == [-3, -3]


def test_an_unpickled_handle_to_a_reset_or_dropped_table_is_an_error(server, new_name):
    code = """
        import pickle, sys, rowbank
        try:
            pickle.loads(bytes.fromhex(sys.argv[1])).push([1], [[1]])
        except rowbank.NotFoundError as error:
            print(error.outcome.value, error)
    """
    name = new_name()
    with rowbank.connect(server) as bank:
        saved = pickle.dumps(unit_table(bank, name)).hex()
        new = unit_table(bank, name, reset=True)
        message = run_python(code, saved).stdout
        assert message.startswith(f"not applied table '{name}'")
        assert "reset" in message
        assert len(new) == 0
        bank.drop_table(name)
        assert name in run_python(code, saved).stdout


def test_an_unpickled_handle_finds_its_local_server_on_a_new_port(tmp_path):
    with rowbank.local(tmp_path, shards=2) as bank:
        table = unit_table(bank)
        table.push([1], [[1]])
        saved = pickle.dumps(table)
    with rowbank.local(tmp_path):
        assert pickle.loads(saved).lookup(1).tolist() == [-1]


def test_a_handle_from_a_newer_format_is_refused(make_table):
    with pytest.raises(rowbank.InvalidArgumentError, match="newer"):
        rowbank.Table._from_reference({**make_table()._reference(), "version": 3})


def test_closing_an_unpickled_bank_leaves_the_original_open(bank, make_table):
    table = make_table()
    for _ in range(2):
        with pickle.loads(pickle.dumps(bank)) as same:
            same.table(table.name).push([1], [[1]])
    assert table.lookup(1).tolist() == [-2]


def test_an_error_keeps_its_type_and_outcome_through_a_pickle(make_table):
    with pytest.raises(rowbank.Error) as raised:
        make_table(rows=1).push([1], [[1]])
    error = pickle.loads(pickle.dumps(raised.value))
    assert type(error) is rowbank.OutOfRangeError
    assert (str(error), error.outcome) == (str(raised.value), rowbank.WriteOutcome.NOT_APPLIED)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_workers_push_through_one_connection_each(tmp_path, server, make_table, method):
    code = """
        import multiprocessing, os, sys, rowbank

        banks = set()

        def work(table):
            table.push([1], [[1]])
            banks.add(table.bank)
            return len(banks)

        if __name__ == "__main__":
            table = rowbank.connect(sys.argv[1]).table(sys.argv[2])
            with multiprocessing.get_context(sys.argv[3]).Pool(2) as pool:
                print(max(pool.map(work, [table] * 20, chunksize=1)))
    """
    table = make_table()
    assert run_script(tmp_path, code, server, table.name, method) == "1\n"
    assert table.lookup(1).tolist() == [-20]


def test_forked_workers_fail_at_once_and_say_what_to_do(server, make_table):
    code = """
        import multiprocessing, sys, rowbank

        table = rowbank.connect(sys.argv[1]).table(sys.argv[2])
        prefetch = table.lookup_async([1])
        calls = [
            lambda _: table.lookup([1]),
            lambda _: table.push([1], [[1]]),
            lambda _: list(table.scan()),
            lambda _: prefetch.result(),
            lambda _: rowbank.connect(sys.argv[1]),
            lambda unpickled: unpickled.lookup([1]),
        ]

        def work(i, unpickled):
            calls[i](unpickled)

        with multiprocessing.get_context("fork").Pool(1) as pool:
            for i in range(len(calls)):
                try:
                    pool.apply(work, (i, table))
                except rowbank.FailedPreconditionError as error:
                    print("spawn" in str(error))
    """
    assert run_python(code, server, make_table().name).stdout == "True\n" * 6


def test_a_process_forked_before_any_connection_may_connect(server, make_table):
    code = """
        import os, sys, rowbank
        child = os.fork()
        rowbank.connect(sys.argv[1]).table(sys.argv[2]).push([1], [[1]])
        assert child == 0 or os.wait()[1] == 0
    """
    table = make_table()
    run_python(code, server, table.name)
    assert table.lookup(1).tolist() == [-2]


def test_a_data_loader_runs_to_its_end(tmp_path, server, make_table):
    code = """
        import sys, rowbank
        from torch.utils.data import DataLoader

        class Rows:
            def __init__(self, table, look_up):
                self.table, self.look_up = table, look_up

            def __len__(self):
                return 40

            def __getitem__(self, i):
                return self.table.lookup(i) if self.look_up else i

        def epoch(table, look_up, method, workers):
            rows = Rows(table, look_up)
            total = 0
            for batch in DataLoader(rows, 4, num_workers=workers, multiprocessing_context=method):
                table.push([99], [[1]])
                total += batch.sum().item()
            return total

        if __name__ == "__main__":
            table = rowbank.connect(sys.argv[1]).table(sys.argv[2])
            table.lookup([1])
            print(epoch(table, False, "fork", 4), epoch(table, True, "spawn", 1))
            try:
                epoch(table, True, "fork", 4)
            except rowbank.FailedPreconditionError as error:
                print('multiprocessing_context="spawn"' in str(error))
    """
    table = make_table(init=rowbank.Constant(2))
    assert run_script(tmp_path, code, server, table.name) == "780 80.0\nTrue\n"
    assert table.lookup(99).tolist() == [2 - 20]


def test_a_program_ends_cleanly_with_an_unfinished_scan(server, make_table):
    code = """
        import sys, time, rowbank
        unfinished = rowbank.connect(sys.argv[1]).table(sys.argv[2]).scan()
        next(unfinished)
        time.sleep(0.09)
    """
    table = make_table()
    table.push(range(100), [[1]] * 100)
    assert run_python(code, server, table.name).stderr == ""


def test_a_program_ends_cleanly_while_daemon_threads_are_in_calls(server, make_table):
    code = """
        import sys, threading, time, rowbank
        table = rowbank.connect(sys.argv[1]).table(sys.argv[2])

        def work(call):
            for _ in range(1_000_000):
                call()

        for call in (lambda: table.lookup([1]), lambda: table.lookup_async([1]).result()):
            threading.Thread(target=work, args=(call,), daemon=True).start()
        unfinished = table.scan()
        next(unfinished)
        time.sleep(0.1)
    """
    table = make_table()
    table.push(range(100), [[1]] * 100)
    for _ in range(3):
        assert run_python(code, server, table.name).stderr == ""
