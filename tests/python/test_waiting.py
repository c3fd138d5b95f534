"""Calls to a server that does not answer."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rowbank
from support import ctrl_c_soon, unit_table, wait_until


@pytest.fixture
def patient(own_server):
    """A table whose calls would wait for longer than a test may take."""
    with rowbank.connect(own_server.address, timeout=3600) as bank:
        yield unit_table(bank)
        own_server.thaw()


def test_ctrl_c_stops_each_kind_of_read(own_server, patient):
    own_server.freeze()
    for call in (
        lambda: patient.lookup([1]),
        lambda: patient.lookup_async([1]).result(),
        lambda: len(patient),
        lambda: list(patient.scan()),
        patient.bank.tables,
        lambda: rowbank.connect(own_server.address, timeout=3600),
    ):
        with ctrl_c_soon():
            call()
    own_server.thaw()
    assert patient.lookup(1).tolist() == [0]


def test_a_push_stopped_by_ctrl_c_applies_once_at_the_next_flush(own_server, patient):
    own_server.freeze()
    with ctrl_c_soon():
        patient.push(range(10), [[1]] * 10)
    with ctrl_c_soon():
        patient.bank.flush()
    own_server.thaw()
    patient.bank.flush()
    assert patient.lookup(range(10)).tolist() == [[-1]] * 10


def test_ctrl_c_stops_the_wait_for_room_but_no_queued_push(own_server, patient):
    own_server.freeze()
    queued = []
    with ctrl_c_soon():
        queued.extend(patient.push_async([1], [[1]]) for _ in range(100))
    with ctrl_c_soon():
        queued[-1].result()
    with ctrl_c_soon():
        patient.push([1], [[1000]])
    own_server.thaw()
    patient.bank.flush()
    assert 8 <= len(queued) <= 9
    assert patient.lookup(1).tolist() == [-len(queued)]


def test_a_signal_handler_that_returns_lets_the_call_go_on(own_server, patient):
    previous = signal.signal(signal.SIGUSR1, lambda *_: own_server.thaw())
    own_server.freeze()
    threading.Timer(0.3, signal.raise_signal, [signal.SIGUSR1]).start()
    try:
        assert patient.lookup(1).tolist() == [0]
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_timeout_names_the_server_and_a_push_that_met_one_applies_once(own_server):
    with rowbank.connect(own_server.address, timeout=2) as bank:
        table = unit_table(bank, "slow")
        own_server.freeze()
        lookup = table.lookup_async([1])
        with pytest.raises(TimeoutError, match=own_server.address) as raised:
            table.push([1], [[1]])
        assert raised.value.outcome is rowbank.WriteOutcome.UNKNOWN
        assert "slow" in str(raised.value)
        with pytest.raises(rowbank.DeadlineExceededError, match=own_server.address):
            lookup.result()
        own_server.thaw()
        table.push([1], [[10]])
        assert table.lookup(1).tolist() == [-11]


def test_an_asynchronous_push_that_timed_out_is_completed_by_flush(own_server):
    with rowbank.connect(own_server.address, timeout=2) as bank:
        table = unit_table(bank)
        own_server.freeze()
        wait_until(table.push_async([1], [[1]]).done)
        own_server.thaw()
        bank.flush()
        assert table.lookup(1).tolist() == [-1]


def test_connecting_to_nothing_times_out_and_names_the_address(own_server):
    own_server.kill()
    with pytest.raises(rowbank.DeadlineExceededError, match=own_server.address):
        rowbank.connect(own_server.address, timeout=0.3)


def test_pushes_go_on_through_a_kill_and_count_once(own_server, patient):
    def restart():
        own_server.kill()
        own_server.start()

    with ThreadPoolExecutor(1) as pool:
        for i in range(100):
            if i == 30:
                own_server.freeze()
                restarted = pool.submit(restart)
            patient.push([1, 2, 3], [[1]] * 3)
        restarted.result()
    assert patient.lookup([1, 2, 3]).tolist() == [[-100]] * 3


def test_ctrl_c_during_close_gives_up_on_the_queued_pushes(own_server, patient):
    own_server.freeze()
    queued = [patient.push_async([1], [[1]]) for _ in range(3)]
    with ctrl_c_soon():
        patient.bank.close()
    wait_until(lambda: all(push.done() for push in queued))


def test_a_signal_handler_is_refused_a_write_that_would_wait_for_ever(own_server, patient):
    previous = signal.signal(signal.SIGUSR1, lambda *_: patient.bank.flush())
    own_server.freeze()
    threading.Timer(0.3, signal.raise_signal, [signal.SIGUSR1]).start()
    try:
        with pytest.raises(rowbank.FailedPreconditionError, match="signal handler"):
            patient.push([1], [[1]])
    finally:
        signal.signal(signal.SIGUSR1, previous)
    own_server.thaw()
    patient.bank.flush()
    assert patient.lookup(1).tolist() == [-1]


def test_a_scan_abandoned_while_its_server_is_away_ends_its_thread(own_server, patient):
    def scans():
        return [thread for thread in threading.enumerate() if thread.name == "rowbank-scan"]

    own_server.freeze()
    with ctrl_c_soon():
        list(patient.scan())
    wait_until(lambda: not scans(), seconds=20)
