"""A real cluster on a real etcd."""

import json
import shutil
import subprocess

from harness.processes import free_addresses
from rowbank._programs import path_of
from support import Server, run


def free_address():
    return free_addresses(1)[0]


class Member(Server):
    def __init__(self, directory, flags):
        super().__init__(directory, shards=6, flags=flags)

    def lose_disk(self):
        self.kill()
        shutil.rmtree(self.directory)


class ReplicatedCluster:
    """It starts with two copies of each shard, evenly spread."""

    def __init__(self, folder, servers=3, flags=()):
        folder.mkdir(exist_ok=True)
        self.folder, self.servers, self.flags = folder, [], flags
        self.etcd_address = free_address()
        clients, peers = f"http://{self.etcd_address}", f"http://{free_address()}"
        self.etcd = subprocess.Popen(
            [
                *("setpriv", "--pdeathsig=KILL", "etcd", f"--data-dir={folder / 'etcd'}"),
                *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
                *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
                f"--initial-cluster=default={peers}",
            ],
            stderr=subprocess.DEVNULL,
        )
        for _ in range(servers):
            self.add()
        if servers:
            self.json("cluster", "rebalance")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.kill()
        self.etcd.kill()
        self.etcd.wait()

    def add(self, *flags):
        directory = self.folder / f"server{len(self.servers)}"
        self.servers.append(Member(directory, [f"--etcd={self.etcd_address}", *self.flags, *flags]))
        return self.servers[-1]

    def command(self, *words):
        """Of the CLI, which asks the newest server."""
        return [path_of("rowbank"), *words, f"--server={self.servers[-1].address}"]

    def json(self, *words):
        return json.loads(run(self.command(*words, "--json")).stdout)

    def primary_of(self, shard):
        address = self.json("cluster", "status")["shards"][shard]["primary"]
        return next(server for server in self.servers if server.address == address)
