"""A step of the servers' wall clock deletes no snapshot."""

import contextlib
import struct
import time
from pathlib import Path

import pytest

import rowbank
from support import peer_servers, run, unit_table

DAY = 86_400


@pytest.fixture
def shift(tmp_path):
    (tmp_path / "shift").write_bytes(bytes(8))
    with open(tmp_path / "shift", "r+b", buffering=0) as file:
        yield file


@pytest.fixture
def servers(tmp_path, shift, monkeypatch):
    library = tmp_path / "stepped_clock.so"
    run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("stepped_clock.c")])
    with contextlib.ExitStack() as stack:
        with monkeypatch.context() as patch:
            patch.setenv("LD_PRELOAD", str(library))
            patch.setenv("CLOCK_SHIFT", shift.name)
            servers = stack.enter_context(peer_servers(tmp_path, 2))
        yield servers


def test_a_step_forward_spares_an_undo_and_an_exports_snapshot(servers, shift, tmp_path):
    with rowbank.connect(servers[0].address) as bank:
        unit_table(bank, rows=2).assign([0], [[1]])
        bank.snapshot("s")
        table, kept = bank.restore("s")["t"], []

        def step(done, total):
            if not kept:
                shift.write(struct.pack("q", 2 * DAY))
                time.sleep(4)  # Abseil's clock follows within two, and the cleaner runs every one.
                kept.extend(name.partition("-")[0] for name in bank.snapshots())

        table.export(tmp_path / "t.npy", progress=step)
        assert kept == ["s", "undo", "export"]
