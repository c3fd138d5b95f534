"""A step of the wall clock moves no timeout, in a server or in a client."""

import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import rowbank
from replicated import ReplicatedCluster, free_address
from rowbank._programs import path_of
from support import Server, run, unit_table


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("clock") / "stepped_clock.so"
    run(["cc", "-shared", "-fPIC", "-o", built, Path(__file__).with_name("stepped_clock.c")])
    return built


@pytest.fixture(params=[-600, 600], ids=["back", "forward"])
def step(request, library, tmp_path, monkeypatch):
    """Gives a function that steps the clock of the programs that the test has started."""
    with open(tmp_path / "shift", "wb", buffering=0) as shift:
        shift.write(bytes(8))
        monkeypatch.setenv("LD_PRELOAD", str(library))
        monkeypatch.setenv("CLOCK_SHIFT", shift.name)
        shift.seek(0)
        yield lambda: shift.write(struct.pack("q", request.param))


def test_servers_keep_their_leases_and_fail_over(step, tmp_path):
    ids, ones = np.arange(100), np.ones((100, 1), np.float32)
    with (
        ReplicatedCluster(tmp_path / "cluster") as cluster,
        rowbank.connect(cluster.servers[1].address, timeout=30) as bank,
    ):
        table = unit_table(bank)
        table.push(ids, ones)
        step()
        time.sleep(2.5)  # Leases that were not renewed have run out by then.
        assert (table.lookup(ids) == -1).all()
        cluster.servers[0].freeze()  # Only timeouts tell the others of this.
        table.push(ids, ones)
        assert (table.lookup(ids) == -2).all()


def test_a_client_goes_on_waiting_for_its_server_and_finds_it(step, tmp_path):
    address = free_address()
    with subprocess.Popen(
        [path_of("rowbank"), "ping", "--timeout=25s", "--server", address]
    ) as ping:
        server = None
        try:
            time.sleep(1)
            step()
            time.sleep(2.5)  # Abseil's clock takes up to two seconds to follow.
            server = Server(tmp_path / "server", address=address)
            assert ping.wait(30) == 0
        finally:
            ping.kill()
            if server:
                server.kill()
