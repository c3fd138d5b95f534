"""How soon a killed server serves again."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import rowbank
from harness import Failure
from harness.contender import Figures
from harness.heat import Heat, say
from harness.ours import Rowbank

_MOST_ROUNDS = 200


class Restart(Heat):
    """Its one contender is Rowbank.

    A server checkpoints long before its log is full. So the one that is killed has a longer log,
    and is killed once that holds as much as the usual one can. The restart has the usual flags.
    """

    def run(self, directory: Path) -> dict[str, Figures]:
        (ours,) = self.contenders
        assert isinstance(ours, Rowbank)
        results = {}
        with self._set_up(directory) as draw:
            cluster = ours.cluster
            capacity = sum(shard.log_capacity for shard in cluster.shards())
            for name, label in (("cached", "as the kill left it"), ("uncached", "emptied")):
                say(f"filling the log, and restarting with the page cache {label}")
                cluster.kill()
                cluster.start([*ours.flags, f"--log-size={8 * capacity}"])
                log_bytes = _fill_log(ours, capacity, draw)
                cluster.kill()
                if name == "uncached":
                    _evict(cluster.directory)
                start = time.perf_counter()
                cluster.start(ours.flags)
                with rowbank.connect(cluster.addresses[0]) as bank:
                    bank.table("t0").lookup(ours.stage.arrays.batches[0, 0])
                results[name] = {
                    "label": f"The page cache {label}",
                    "restart_seconds": time.perf_counter() - start,
                    "log_bytes": log_bytes,
                    "log_capacity": capacity,
                    **ours.agreement(),
                }
                cluster.settle()
        return results


def _fill_log(ours: Rowbank, capacity: int, draw: Callable[[], None]) -> int:
    for _ in range(_MOST_ROUNDS):
        draw()
        ours.train(ours.steps)
        if (log_bytes := sum(shard.log_bytes for shard in ours.cluster.shards())) >= capacity:
            return int(log_bytes)
    raise Failure("checkpoints keep the log from filling")


def _evict(directory: Path) -> None:
    os.sync()
    for path in directory.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
