"""Real servers on a small disk, in a small container, or with few file descriptors."""

import contextlib
import re
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest

from rowbank._programs import path_of


class Confined:
    """A server that `wrapper`, the start of a command line, runs. It may refuse to start."""

    def __init__(self, wrapper, data, *flags):
        self.log_path = Path(f"{data}.log")
        command = [path_of("rowbank-server"), "--listen=127.0.0.1:0", f"--data={data}", *flags]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*wrapper, *command], stdout=subprocess.PIPE, stderr=log, text=True
            )
        self.address = self.process.stdout.readline().removeprefix("listening on ").strip()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def log(self):
        return self.log_path.read_text()

    def count(self, file, field):
        """A number of the process's in /proc."""
        text = Path(f"/proc/{self.process.pid}/{file}").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", text)[1])


@contextlib.contextmanager
def private_tmpfs(path, size):
    """Mounts a tmpfs in a new namespace. Gives a wrapper that enters it, and a way in from here."""
    script = 'mount -t tmpfs -o "size=$1" tmpfs "$0" && echo mounted && exec cat'
    command = ["unshare", "-Urm", "sh", "-c", script, path, size]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs")
        wrapper = ["nsenter", f"--target={holder.pid}", "-U", "-m", "--preserve-credentials"]
        yield wrapper, Path(f"/proc/{holder.pid}/root{path}")


@contextlib.contextmanager
def kept_full(disk):
    """Another writer takes whatever space comes free."""
    stop, full = threading.Event(), threading.Event()

    def fill():
        with (disk / "clutter").open("wb", buffering=0) as file:
            while not stop.is_set():
                try:
                    file.write(bytes(1 << 20))
                except OSError:
                    full.set()
                    stop.wait(0.001)

    writer = threading.Thread(target=fill)
    writer.start()
    try:
        assert full.wait(60)
        yield
    finally:
        stop.set()
        writer.join()
        (disk / "clutter").unlink()


def folder_in_memory():
    """Gives a folder for thousands of syncs."""
    roomy = Path("/dev/shm").is_dir() and shutil.disk_usage("/dev/shm").free > 1 << 30
    with tempfile.TemporaryDirectory(dir="/dev/shm" if roomy else None) as name:
        yield Path(name)


def bytes_under(folder, pattern="**/*"):
    """Counts a file with several links once."""
    sizes = {}
    for path in folder.glob(pattern):
        with contextlib.suppress(FileNotFoundError):
            about = path.stat()
            sizes[about.st_ino] = about.st_size
    return sum(sizes.values())
