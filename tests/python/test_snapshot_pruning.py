"""Pruning keeps every snapshot that a checkpoint may need, however that has been packed."""

import bz2
import ctypes
import gzip
import io
import lzma
import os
import random
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

import rowbank
import rowbank.torch as rb
from support import unit_table

NOISE = random.Random(0).randbytes(10_000)


@pytest.fixture(scope="module")
def bank():
    with rowbank.local(memory="128MiB", shards=1) as own:
        yield own


@pytest.fixture
def layer(bank, new_name, limit):
    """A layer whose checkpoints name snapshots."""
    limit(0)
    yield rb.Embedding(unit_table(bank, new_name(), rows=4))
    for name in bank.snapshots():
        bank.delete_snapshot(name)


@pytest.fixture
def unneeded(bank, layer):
    layer.state_dict()
    return list(bank.snapshots())


@pytest.fixture
def checkpoint(layer, unneeded):
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    return file.getvalue()


def zipped(data, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("run/data.pkl", NOISE, zipfile.ZIP_STORED)
        archive.writestr("run/model", data)
    return file.getvalue()


def tarred(data, form=tarfile.PAX_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=form) as archive:
        for name, content in {"log.gz": gzip.compress(NOISE), "run/" * 40 + "model": data}.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def repeated(pack, data, times):
    for _ in range(times):
        data = pack(data)
    return data


READABLE = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "zip": zipped,
    "tar.gz": lambda data: gzip.compress(tarred(data)),
    "gzip in tar": lambda data: tarred(gzip.compress(data), tarfile.GNU_FORMAT),
    "zip in tar.gz": lambda data: gzip.compress(tarred(zipped(data))),
    "gzip in zip": lambda data: zipped(gzip.compress(data), zipfile.ZIP_STORED),
    "two tars": lambda data: tarred(b"") + tarred(gzip.compress(data)),
    "across blocks": lambda data: gzip.compress(bytes(2**20 - 9 - data.index(b"state-")) + data),
}
UNREADABLE = {
    "packed with xz": lzma.compress,
    "packed with LZMA": lambda data: lzma.compress(data, lzma.FORMAT_ALONE),
    "packed with bzip2": bz2.compress,
    "packed with Zstandard": lambda data: pa.compress(data, "zstd", asbytes=True),
    "packed with LZ4": lambda data: pa.compress(data, "lz4", asbytes=True),
    "member 'run/run.*xz": lambda data: gzip.compress(tarred(lzma.compress(data))),
    "member 'run/model'.*zip archive": lambda data: zipped(data, zipfile.ZIP_LZMA),
    "gzip data is cut short": lambda data: gzip.compress(NOISE + data)[:9000],
    "zip archive is cut short": lambda data: zipped(data)[:-30],
    "tar archive is damaged": lambda data: tarred(b"") + NOISE + gzip.compress(data),
    "packed more than 8 times": lambda data: repeated(gzip.compress, data, 9),
}


@pytest.mark.parametrize("kind", READABLE)
def test_a_packed_checkpoint_keeps_its_snapshot(bank, checkpoint, unneeded, tmp_path, kind):
    (tmp_path / "old").write_bytes(READABLE[kind](checkpoint))
    assert bank.prune_snapshots(tmp_path, older_than=0) == unneeded
    assert len(bank.snapshots()) == 1


@pytest.mark.parametrize("cause", UNREADABLE)
def test_a_file_that_cannot_be_read_is_named_and_nothing_is_deleted(
    bank, checkpoint, tmp_path, cause
):
    (tmp_path / "old").write_bytes(UNREADABLE[cause](checkpoint))
    with pytest.raises(rowbank.FailedPreconditionError, match=f"{tmp_path}/old: .*{cause}"):
        bank.prune_snapshots(tmp_path, older_than=0)
    assert len(bank.snapshots()) == 2


def test_such_a_file_matters_only_if_a_snapshot_is_at_stake_and_can_be_left_out(
    bank, checkpoint, unneeded, tmp_path
):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/first.xz").write_bytes(lzma.compress(NOISE))
    (tmp_path / "last.pt").write_bytes(checkpoint)
    assert bank.prune_snapshots(tmp_path, older_than=0, exclude="logs") == unneeded
    assert bank.prune_snapshots(tmp_path, older_than=0) == []


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_what_a_run_usually_leaves_is_no_obstacle(bank, layer, unneeded, tmp_path):
    # These bytes begin as gzip and as zlib do.
    lookalikes = {"a": torch.tensor([0x088B1F, 5]), "b": torch.tensor([0x9C78, 5])}
    torch.save(lookalikes | layer.state_dict(), tmp_path / "model.pt")
    dcp.save(lookalikes | layer.state_dict(), checkpoint_id=tmp_path / "distributed")
    safetensors.torch.save_file(dict(layer.state_dict()), tmp_path / "model.safetensors")
    np.savez_compressed(tmp_path / "model.npz", **layer.state_dict())
    (tmp_path / "events.out.tfevents").write_bytes((0x178).to_bytes(8, "little") + NOISE)
    (tmp_path / "train.log.gz").write_bytes(gzip.compress(NOISE))
    (tmp_path / "empty").touch()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "latest").symlink_to(".")
    (tmp_path / "best").symlink_to("deleted.pt")
    assert bank.prune_snapshots(tmp_path, older_than=0) == unneeded
    assert len(bank.snapshots()) == 4


@pytest.mark.parametrize("closed", ["old", "old/model.pt"])
def test_nothing_is_deleted_for_want_of_permission(bank, checkpoint, closed):
    setfsuid = ctypes.CDLL(None).setfsuid
    setfsuid(60_001)  # Root may read anything. For any other user this does nothing.
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as runs:
            Path(runs, "old").mkdir()
            Path(runs, "old/model.pt").write_bytes(checkpoint)
            Path(runs, closed).chmod(0)
            with pytest.raises(rowbank.FailedPreconditionError, match=f"{closed}: Permission"):
                bank.prune_snapshots(runs, older_than=0)
    finally:
        setfsuid(os.geteuid())
    assert len(bank.snapshots()) == 2


def test_a_link_to_a_disk_that_is_away_is_not_taken_for_a_deleted_checkpoint(
    bank, checkpoint, unneeded, tmp_path
):
    runs, disk = tmp_path / "runs", tmp_path / "disk"
    runs.mkdir()
    (runs / "old").symlink_to(disk)
    with pytest.raises(rowbank.FailedPreconditionError, match=f"cannot reach {runs}/old"):
        bank.prune_snapshots(runs, older_than=0)
    disk.mkdir()
    (disk / "model.pt").write_bytes(checkpoint)
    assert bank.prune_snapshots(runs, older_than=0) == unneeded


def test_a_save_that_was_moved_or_archived_keeps_its_snapshot(bank, layer, tmp_path, monkeypatch):
    save, elsewhere = tmp_path / "runs/last", tmp_path / "elsewhere"
    name = rb.save(save, layer)
    elsewhere.mkdir()
    moved = shutil.move(save, elsewhere)
    with monkeypatch.context() as patch:
        patch.chdir(elsewhere)
        assert bank.prune_snapshots() == []
    assert bank.prune_snapshots(elsewhere) == []
    archive = shutil.make_archive(moved, "gztar", moved)
    shutil.rmtree(moved)
    assert bank.prune_snapshots(elsewhere) == []
    os.remove(archive)
    assert bank.prune_snapshots(elsewhere) == [name]


def test_a_save_whose_parents_were_renamed_keeps_its_snapshot(bank, layer, tmp_path):
    name = rb.save(tmp_path / "run/checkpoints/last", layer)
    (tmp_path / "run").rename(tmp_path / "best-run")
    assert bank.prune_snapshots() == []
    shutil.rmtree(tmp_path / "best-run")
    assert bank.prune_snapshots() == [name]
