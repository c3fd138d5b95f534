"""Rowbank as a contender."""

from typing import Any

import numpy as np

import rowbank
from harness.cluster import Cluster
from harness.contender import Contender, Figures
from harness.oracle import Optimizer
from harness.processes import start_etcd
from harness.shape import ACCUMULATOR, EPS, LR

LEAST_CHECKPOINTS = 2
# Rounding a row at every update adds up like a random walk; rounding on the wire does not.
_TOLERANCE_OF_ROWS = {"float16": 4e-3, "bfloat16": 3e-2}
_TOLERANCE_OF_WIRE = {"float16": 3e-4, "bfloat16": 2e-3}


class Rowbank(Contender):
    def __init__(
        self,
        name: str,
        label: str,
        steps: int,
        optimizer: Optimizer,
        *,
        memory: int,
        flags: list[str],
        servers: int = 1,
        copies: int = 0,
        native: bool = False,
        dtype: str = "float32",
        **trainer: Any,
    ) -> None:
        """Several servers share the memory and the log that one would have. With `copies` they
        are on an etcd of their own, and have so many times as much.

        With `native`, the C++ client takes the steps. `trainer` has further options for
        trainers/in_rowbank.py.
        """
        super().__init__(name, label, steps, optimizer)
        self.memory = memory
        self.flags = [f"--memory={memory}", *flags]
        self._server_count = servers
        self._copies = copies
        self._native = native
        self._dtype = dtype
        self._trainer = trainer
        of_wire = _TOLERANCE_OF_WIRE.get(trainer.get("wire_dtype", ""), self.tolerance)
        self.tolerance = _TOLERANCE_OF_ROWS.get(dtype, of_wire)
        self._checkpoints: Any = 0  # Of each shard, in the timed rounds.
        self._disk_bytes = 0

    def _launch(self) -> None:
        shape = self.stage.shape
        if (count := self._server_count) > 1:
            lone = self._start_cluster(f"{self.name}-lone", 1)
            log_size = sum(shard.log_capacity for shard in lone.shards())
            lone.kill()
            share = max(self._copies, 1) / count
            self.flags += [f"--memory={int(self.memory * share)}"]
            self.flags += [f"--log-size={int(log_size * share)}"]
        if self._copies:
            etcd, address = start_etcd(self.stage.directory / f"{self.name}-etcd")
            self.stage.cleanup.callback(etcd.kill)
            self.flags += [f"--etcd={address}", f"--replicas={self._copies}"]
        self.cluster = self._start_cluster(self.name, count)
        self.servers = [*self.cluster.processes]

        address = self.cluster.addresses[0]
        self._bank = self.stage.cleanup.enter_context(rowbank.connect(address))
        kind = rowbank.Adagrad if self.optimizer == "adagrad" else rowbank.RowwiseAdagrad
        optimizer = kind(lr=LR, initial_accumulator_value=ACCUMULATOR, eps=EPS)
        self._tables = [
            self._bank.create_table(
                f"t{i}", shape.dim, rows=shape.rows, optimizer=optimizer, dtype=self._dtype
            )
            for i in range(shape.tables)
        ]
        options: dict[str, Any] = {
            "address": address,
            "tables": [table.name for table in self._tables],
        }
        options |= self._trainer
        self._start_worker("rowbank" if self._native else "in_rowbank:Rowbank", options)

    def ready(self) -> None:
        for table in self._tables:
            for ids, block in self.stage.arrays.initial_blocks(self.stage.shape.rows):
                table.assign(ids, block)
        super().ready()

    def play(self) -> None:
        before = self._checkpoints_so_far()
        super().play()
        # Steps of a few ids would need minutes to fill the logs. For them, the checkpoint that ends
        # a round, and is charged to it, counts too.
        after = self._checkpoints_so_far() if self._native else self._at_last_step
        self._checkpoints += after - before

    def wants_another_round(self) -> bool:
        return bool(np.min(self._checkpoints) < LEAST_CHECKPOINTS)

    def figures(self) -> Figures:
        figures, totals, shape = super().figures(), self.totals, self.stage.shape
        values = shape.dim * (4 if self._dtype == "float32" else 2)
        state = 4 * (shape.dim if self.optimizer == "adagrad" else 1)
        return figures | {
            "server_flags": self.cluster.flags,
            "servers": self._server_count,
            "memory_budget": self.memory,
            "table_bytes": shape.tables * shape.rows * (values + state),
            "disk_bytes": self._disk_bytes,
            "checkpoints": int(np.min(self._checkpoints)),
            "enough_checkpoints": not self.wants_another_round(),
            "cache_hit_rate": totals["hits"] / (totals["hits"] + totals["misses"]),
            "requests": totals["requests"] / figures["steps"],
            "bytes_to_servers": totals["received"] / figures["steps"],
            "bytes_from_servers": totals["sent"] / figures["steps"],
        }

    def _start_cluster(self, folder: str, servers: int) -> Cluster:
        cluster = Cluster(self.stage.directory / folder, servers)
        cluster.directory.mkdir()
        self.stage.cleanup.callback(cluster.kill)
        cluster.start(self.flags)
        return cluster

    def _checkpoints_so_far(self) -> Any:
        return np.array([shard.checkpoints for shard in self.cluster.shards()])

    def _after_steps(self) -> None:
        shards = self.cluster.shards()
        self._at_last_step = np.array([shard.checkpoints for shard in shards])
        on_disk = sum(shard.database_bytes + shard.log_capacity for shard in shards)
        self._disk_bytes = max(self._disk_bytes, on_disk)

    def _settle(self) -> None:
        super()._settle()
        self.cluster.settle()

    def _counters(self) -> dict[str, float]:
        statuses = self.cluster.statuses()
        shards = [shard for status in statuses for shard in status.shards]
        return super()._counters() | {
            "requests": sum(status.requests for status in statuses),
            "received": sum(status.bytes_received for status in statuses),
            "sent": sum(status.bytes_sent for status in statuses),
            "hits": sum(shard.cache_hits for shard in shards),
            "misses": sum(shard.cache_misses for shard in shards),
        }
