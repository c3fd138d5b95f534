"""What an operator sees of a cluster on etcd, and does to it."""

import json
import re
import subprocess
import urllib.request

import pytest

import rowbank
from replicated import ReplicatedCluster, free_address
from rowbank._programs import path_of
from support import ROOT, run, unit_table, wait_until


@pytest.fixture
def cluster(tmp_path):
    with ReplicatedCluster(tmp_path, servers=2) as cluster:
        yield cluster


def fetch(address, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}{path}") as reply:
        return reply.read().decode()


def test_the_cli_shows_drains_and_rebalances(cluster):
    first, second = cluster.servers
    text = run(cluster.command("cluster", "status")).stdout
    assert "6 shards, 2 copies of each, 0 moves to make" in text
    assert re.search(rf"^{first.address} +up +3 +6$", text, re.M)
    assert len(re.findall(r"^ +\d +127\S+ +127\S+ +\d+ +0 *$", text, re.M)) == 6

    for words, status, cause in [
        (["drain", first.address], 1, "add a server first"),
        (["drain", "127.0.0.1:1"], 1, "has no server '127.0.0.1:1'"),
        (["drain", "first"], 2, "HOST:PORT"),
        (["rebalance", "--replicas=8"], 2, "--replicas"),
    ]:
        done = subprocess.run(cluster.command("cluster", *words), capture_output=True, text=True)
        assert (done.returncode, cause in done.stderr) == (status, True), done.stderr

    def copies(*words):
        return [server["copies"] for server in cluster.json("cluster", *words)["servers"]]

    assert copies("rebalance", "--replicas=1") == [3, 3]
    assert "can be stopped" in run(cluster.command("cluster", "drain", first.address)).stdout
    assert copies("status") == [0, 6]
    assert "up, drained" in run(cluster.command("cluster", "status")).stdout
    copies("drain", first.address, "--cancel")
    assert copies("rebalance") == [3, 3]

    first.kill()
    wait_until(lambda: not cluster.json("cluster", "status")["servers"][0]["up"])
    assert run(cluster.command("cluster", "status")).stdout.count("not serving") == 3
    done = subprocess.run(cluster.command("cluster", "rebalance"), capture_output=True, text=True)
    assert f"cannot move until {first.address} is up again" in done.stderr
    assert second.process.poll() is None


def test_a_lone_server_has_a_status_too_but_cannot_be_drained(server):
    command = [path_of("rowbank"), "cluster", "status", "--json", f"--server={server}"]
    status = json.loads(run(command).stdout)
    assert [shard["primary"] for shard in status["shards"]] == [server] * 4
    command[2:4] = ["drain", server]
    assert "--etcd" in subprocess.run(command, capture_output=True, text=True).stderr


def test_metrics_and_the_status_page_follow_the_members(cluster):
    http = free_address()
    cluster.add(f"--http={http}")
    with rowbank.connect(cluster.servers[0].address) as bank:
        unit_table(bank).push(range(100), [[1]] * 100)

    def metric(name):
        return sum(map(float, re.findall(rf"^{name}\b\S* (\S+)", fetch(http, "/metrics"), re.M)))

    def activity():
        return json.loads(fetch(http, "/api/activity"))

    assert len(activity()["servers"]) == 3
    cluster.add()
    cluster.json("cluster", "rebalance")
    wait_until(lambda: len(activity()["servers"]) == 4)
    wait_until(lambda: [table["rows_stored"] for table in activity()["tables"]] == [100])
    assert metric("rowbank_shard_primary") in (1, 2)
    assert metric("rowbank_cluster_shards_short_of_copies") == 0
    cluster.servers[0].kill()
    wait_until(lambda: metric("rowbank_cluster_servers_down") == 1)
    assert metric("rowbank_cluster_shards_short_of_copies") == 3
    assert metric("rowbank_cluster_shards_down") == 0
    assert metric("rowbank_etcd_up") == 1
    cluster.etcd.kill()
    wait_until(lambda: metric("rowbank_etcd_up") == 0)
    page = (ROOT / "docs/reference/metrics.md").read_text().split("## In a replicated cluster")[1]
    served = set(re.findall(r"^# TYPE (\S+)", fetch(http, "/metrics"), re.M))
    assert {"rowbank_etcd_up"} < set(re.findall(r"`(rowbank_[a-z_]+)", page)) <= served
