"""Real ranks under torchrun, and three servers for them."""

import contextlib
import os
import subprocess
import sys

from support import ROOT, peer_servers


def three_servers(folder):
    return peer_servers(folder, 3, shards=6)


def environment_for_ranks():
    folders = [str(ROOT / folder) for folder in ("tests/python", "bench", "examples")]
    path = os.pathsep.join(filter(None, [*folders, os.environ.get("PYTHONPATH")]))
    return {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": path}


@contextlib.contextmanager
def torchrun(environment, log, *program, ranks=4):
    """Starts the ranks, whose output goes to the file `log`."""
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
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
