"""What Rowbank is measured against."""

import shutil
import subprocess
import sys

import tomllib

from harness import ROOT, Failure, Unavailable
from harness.contender import NATIVE, Contender
from harness.oracle import Optimizer
from harness.processes import free_addresses
from harness.shape import ACCUMULATOR, EPS, LR

# Left alone, glibc gives a step's large tensors back to the system and faults them in again, and
# puts a table on small pages. Rowbank's trainer gets no such help.
TUNED_MALLOC = {
    "GLIBC_TUNABLES": "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=0x1000000000"
    ":glibc.malloc.hugetlb=1:glibc.malloc.arena_max=1:glibc.malloc.top_pad=0x4000000"
}
_LOOPBACK_ONLY = ROOT / "build" / "bench" / "librowbank_loopback_only.so"
_FBGEMM_VENV = ROOT / ".cache" / "venv-fbgemm"


class PyTorch(Contender):
    def __init__(self, steps: int, tuned: bool = True, model_seconds: float = 0) -> None:
        if tuned:
            super().__init__("pytorch", "PyTorch in process, Adagrad", steps, "adagrad")
        else:
            super().__init__("pytorch-untuned", "PyTorch, malloc as installed", steps, "adagrad")
        self._environment = TUNED_MALLOC if tuned else {}
        self._options = {"model_seconds": model_seconds}

    def _launch(self) -> None:
        self._start_worker("in_pytorch:PyTorch", self._options, self._environment)


class Fbgemm(Contender):
    """Each release of FBGEMM loads under one release of PyTorch, so it has its own environment."""

    def __init__(self, steps: int, may_install: bool, optimizer: Optimizer = "rowwise") -> None:
        rule = "row-wise" if optimizer == "rowwise" else "Adagrad"
        super().__init__("fbgemm", f"FBGEMM in process, one thread, {rule}", steps, optimizer)
        self._may_install = may_install

    def _launch(self) -> None:
        self._install()
        options = {"rowwise": self.optimizer == "rowwise"}
        # The wheel's row-wise backward pass otherwise sums with a scalar reference kernel.
        environment = {**TUNED_MALLOC, "FBGEMM_FORCE_AUTOVEC": "1"}
        self._start_worker("in_fbgemm:Fbgemm", options, environment, _FBGEMM_VENV / "bin/python")

    def _install(self) -> None:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())
        wanted = project["dependency-groups"]["fbgemm"]
        stamp = _FBGEMM_VENV / "installed"
        if stamp.exists() and stamp.read_text().split() == wanted:
            return
        if not self._may_install:
            raise Unavailable("it is not installed, and --quick does not install it")
        print(f"Installing FBGEMM in {_FBGEMM_VENV}", file=sys.stderr)
        pip = [str(_FBGEMM_VENV / "bin" / "pip"), "--quiet", "--disable-pip-version-check"]
        for command in (
            [sys.executable, "-m", "venv", str(_FBGEMM_VENV)],
            [*pip, "install", "--no-compile", *wanted],
        ):
            run = subprocess.run(command, capture_output=True, text=True, check=False)
            if run.returncode != 0:
                cause = run.stderr.strip().rpartition("\n")[2]
                raise Unavailable(f"it does not install: {cause}")
        stamp.write_text("\n".join(wanted))


class TensorFlow(Contender):
    def __init__(self, steps: int) -> None:
        super().__init__("tensorflow", "TensorFlow's server, Adagrad", steps, "adagrad")

    def _launch(self) -> None:
        # The loader only warns of a missing library.
        if not _LOOPBACK_ONLY.exists():
            raise Failure(f"{_LOOPBACK_ONLY} is missing; bench/run builds it")
        environment = {**TUNED_MALLOC, "LD_PRELOAD": _LOOPBACK_ONLY.name}
        # LD_PRELOAD cannot hold a path with a space.
        environment["LD_LIBRARY_PATH"] = str(_LOOPBACK_ONLY.parent)
        addresses = free_addresses(2)
        command = [sys.executable, "-m", "harness.trainers.in_tensorflow", *addresses]
        self._start_server(command, environment)
        self._start_worker("in_tensorflow:TensorFlow", {"addresses": addresses}, environment)


class Redis(Contender):
    """It keeps no log and writes no snapshot, which is its fastest."""

    def __init__(self, steps: int) -> None:
        super().__init__("redis", "Redis, row-wise", steps, "rowwise")

    def _launch(self) -> None:
        if shutil.which("redis-server") is None:
            raise Unavailable("redis-server is not installed")
        (address,) = free_addresses(1)
        host, port = address.split(":")
        flags = ["--bind", host, "--port", port, "--dir", str(self.stage.directory)]
        flags += ["--save", "", "--appendonly", "no", "--disable-thp", "no"]
        server = self._start_server(["redis-server", *flags], {"MALLOC_CONF": "thp:always"})
        while "Ready to accept connections" not in server.read_line():
            pass
        self._start_worker("in_redis:Redis", {"address": address}, TUNED_MALLOC)


class RocksDb(Contender):
    def __init__(self, steps: int) -> None:
        super().__init__("rocksdb", "Plain RocksDB in process, row-wise", steps, "rowwise")

    def _launch(self) -> None:
        directory = str(self.stage.directory / self.name)
        options = {"directory": directory, "lr": LR, "accumulator": ACCUMULATOR, "eps": EPS}
        self._start_worker("rocksdb", options, TUNED_MALLOC)


class Echo(Contender):
    def __init__(self, steps: int, zero_copy: bool = False) -> None:
        if zero_copy:
            super().__init__("echo-zero-copy", "The echo without protobuf's copies", steps, None)
        else:
            super().__init__("echo", "Empty gRPC echo", steps, None)
        self._zero_copy = zero_copy

    def _launch(self) -> None:
        flags = [f"--dim={self.stage.shape.dim}", *["--zero-copy"] * self._zero_copy]
        address = self._start_server([NATIVE, "serve-echo", *flags]).await_address()
        self._start_worker("echo", {"address": address, "zero_copy": self._zero_copy})
