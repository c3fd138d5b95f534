"""A write that was cut short is whole once its program has ended, however it left its Bank."""

import subprocess

import numpy as np
import pytest

import rowbank
from support import peer_servers, python_command, run, unit_table

# Each write needs several messages for either server, and so cannot get out all at once.
ROWS, DIM = 40_000, 128
PROGRAM = f"""
    import gc, signal, sys, threading, numpy as np, rowbank
    ids, ones = np.arange({ROWS}), np.ones(({ROWS}, {DIM}), np.float32)
    table = rowbank.connect(sys.argv[1]).table(sys.argv[2])
    table.lookup(ids[:100])
    print(flush=True)
    input()
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with peer_servers(tmp_path_factory.mktemp("exit"), 2) as servers:
        yield servers


@pytest.fixture
def table(servers, new_name):
    with rowbank.connect(servers[0].address) as bank:
        yield unit_table(bank, new_name(), DIM)


def values_in(table):
    return np.unique(table.lookup(np.arange(ROWS))[:, 0]).tolist()


@pytest.mark.parametrize(
    ("write", "ending", "value"),
    [
        ("table.push(ids, ones)", "raise", -1),
        ("table.scatter_add(ids, ones)", "pass", 1),
        ("table.assign(ids, ones)", "del table; gc.collect()", 1),
    ],
)
def test_a_write_that_ctrl_c_interrupts_is_finished_at_exit(servers, table, write, ending, value):
    code = f"""{PROGRAM}
    threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
    try:
        {write}
    except KeyboardInterrupt:
        print("interrupted", flush=True)
        {ending}
    """
    command = python_command(code, servers[0].address, table.name)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as program:
        program.stdout.readline()
        servers[1].freeze()
        try:
            print(file=program.stdin, flush=True)
            assert program.stdout.readline() == "interrupted\n"
        finally:
            servers[1].thaw()
        assert "failed" not in program.stderr.read()
    assert values_in(table) == [value]


def test_the_exit_lets_a_daemon_thread_finish_its_push(servers, table):
    code = f"""{PROGRAM}
    def train():
        while True:
            table.push(ids, ones)
    threading.Thread(target=train, daemon=True).start()
    while not table.describe().step:
        pass
    """
    assert run(python_command(code, servers[0].address, table.name), input="\n").stderr == ""
    assert len(values_in(table)) == 1


def test_a_forked_worker_finishes_its_pushes(servers, table):
    code = f"""
        import multiprocessing, sys, numpy as np, rowbank

        def work():
            table = rowbank.connect(sys.argv[1]).table(sys.argv[2])
            for _ in range(3):
                table.push_async(np.arange({ROWS}), np.ones(({ROWS}, {DIM}), np.float32))

        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    run(python_command(code, servers[0].address, table.name))
    assert values_in(table) == [-3]
