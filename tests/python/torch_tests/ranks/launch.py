"""Real ranks under torchrun, and three servers for them."""

import contextlib
import os
import socket
import subprocess
import sys

from rowbank._programs import path_of
from support import ROOT, Server


class Peer(Server):
    """One server of a cluster. It answers only once all have started."""

    def __init__(self, directory, address, peers):
        self.directory, self.address, self.peers = directory, address, peers
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [
                path_of("rowbank-server"),
                f"--listen={self.address}",
                f"--peers={','.join(self.peers)}",
                f"--data={self.directory}",
                "--shards=6",
                "--memory=256MiB",
                "--exit-with-parent",
            ],
            stdout=subprocess.PIPE,
        )


@contextlib.contextmanager
def three_servers(folder):
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        addresses = [f"127.0.0.1:{port.getsockname()[1]}" for port in ports]
    servers = [Peer(folder / f"server{i}", one, addresses) for i, one in enumerate(addresses)]
    try:
        for server in servers:
            assert server.process.stdout.readline().startswith(b"listening on ")
        yield servers
    finally:
        for server in servers:
            server.kill()


def environment_for_ranks(folder):
    environment = {
        **os.environ,
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONPATH": os.pathsep.join([str(ROOT / "tests/python"), str(ROOT / "examples")]),
    }
    # Without bytecode, each rank would spend longer compiling PyTorch than running.
    if environment.pop("PYTHONDONTWRITEBYTECODE", None):
        environment.setdefault("PYTHONPYCACHEPREFIX", str(folder / "bytecode"))
        imports = "import rowbank.torch, support, torch.distributed.run"
        subprocess.run([sys.executable, "-c", imports], env=environment, check=True)
    return environment


@contextlib.contextmanager
def torchrun(environment, log, *program):
    """Starts four ranks, whose output goes to the file `log`."""
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=4"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, *loopback, *map(str, program)],
            env=environment,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        yield process
    finally:
        process.terminate()  # It takes its ranks with it.
        process.wait()
