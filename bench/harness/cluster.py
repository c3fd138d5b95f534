"""Rowbank's servers, and what they say about themselves."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from harness import Failure
from harness.processes import BIN, TIMEOUT, Server, free_addresses


class Cluster:
    def __init__(self, directory: Path, servers: int) -> None:
        self.directory = directory
        self.addresses = free_addresses(servers)
        self.processes: list[Server] = []
        self._channels: list[Any] = []

    def start(self, flags: list[str]) -> None:
        """Returns once every server serves."""
        # Of a flag that is given twice, the last counts.
        self.flags = list({flag.partition("=")[0]: flag for flag in flags}.values())
        for index in range(len(self.addresses)):
            self.processes.append(self._launch(index))
        for process in self.processes:
            options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
            self._channels.append(grpc.insecure_channel(process.await_address(), options))
        if self._is_on_etcd():
            rebalance = [str(BIN / "rowbank"), "cluster", "rebalance", "--server"]
            subprocess.run([*rebalance, self.addresses[0]], check=True, capture_output=True, env={})
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(self._channels[0]))
        status = pool.FindMessageTypeByName("rowbank.v1.ServerStatus")
        self._parse_status = message_factory.GetMessageClass(status).FromString

    def kill(self) -> None:
        """Ends every server as kill -9 does."""
        while self.processes:
            self.processes.pop().kill()
        while self._channels:
            self._channels.pop().close()

    def restart(self, index: int) -> None:
        """Kills one server, and returns once it serves again."""
        self.processes[index].kill()
        self.processes[index] = self._launch(index)
        self.processes[index].await_address()

    def statuses(self) -> list[Any]:
        """Each server's ServerStatus."""
        return [self._parse_status(self._call(channel, "GetStatus")) for channel in self._channels]

    def shards(self) -> list[Any]:
        """Each shard's ShardStatus."""
        return [shard for status in self.statuses() for shard in status.shards]

    def settle(self) -> None:
        """Returns once the servers owe no checkpoint, sync or compaction."""
        with ThreadPoolExecutor(len(self._channels)) as pool:
            list(pool.map(lambda channel: self._call(channel, "Checkpoint"), self._channels))
        deadline = time.monotonic() + TIMEOUT
        # Twice, since a compaction may pass to a shard that has just been asked.
        while self._busy() or self._busy():
            if time.monotonic() > deadline:
                raise Failure(f"rowbank-server is still busy after {TIMEOUT} s")
            time.sleep(0.01)

    def _launch(self, index: int) -> Server:
        is_fixed = len(self.addresses) > 1 and not self._is_on_etcd()
        peers = [f"--peers={','.join(self.addresses)}"] if is_fixed else []
        return Server(self.directory / str(index), [*self.flags, *peers], self.addresses[index])

    def _is_on_etcd(self) -> bool:
        return any(flag.startswith("--etcd=") for flag in self.flags)

    def _busy(self) -> bool:
        return any(s.log_bytes or s.checkpointing or s.compacting for s in self.shards())

    @staticmethod
    def _call(channel: Any, method: str) -> bytes:
        try:
            return bytes(channel.unary_unary(f"/rowbank.v1.Server/{method}")(b"", TIMEOUT))
        except grpc.RpcError as error:
            raise Failure(f"rowbank-server failed {method}: {error.details()}") from None
