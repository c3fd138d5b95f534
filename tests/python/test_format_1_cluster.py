"""Format 1 of a cluster on etcd: its members' directories, each with the state that etcd had.

fixtures/format-1-cluster.tar.gz was made once, by running this file, and is never made again. Its
two servers were killed with the last push in their logs alone, before a reboot.
"""

import shutil
import tempfile
import time
from pathlib import Path

import rowbank
from replicated import ReplicatedCluster
from support import run, unit_table
from test_format_1 import pack

FIXTURE = Path(__file__).with_name("fixtures") / "format-1-cluster.tar.gz"
IDS = range(50)


def test_the_members_restore_their_etcd_and_go_on_at_other_addresses(tmp_path, capfd):
    run(["tar", "--extract", "--gzip", "--file", FIXTURE, "--directory", tmp_path])
    with ReplicatedCluster(tmp_path, servers=0) as cluster:
        for _ in range(2):
            cluster.add("--restore-etcd")
        assert [s["copies"] for s in cluster.json("cluster", "rebalance")["servers"]] == [6, 6]
        assert capfd.readouterr().err.count("may lack its last writes") == 2
        cluster.servers[0].kill()
        with rowbank.connect(cluster.servers[1].address) as bank:
            assert bank.table("t").lookup(IDS).tolist() == [[-3]] * len(IDS)
            bank.restore("first")
            assert bank.table("t").lookup(IDS).tolist() == [[-1]] * len(IDS)


def make_fixture(folder):
    with ReplicatedCluster(folder, servers=2) as cluster:
        with rowbank.connect(cluster.servers[0].address) as bank:
            table = unit_table(bank)
            table.push(IDS, [[1]] * len(IDS))
            bank.snapshot("first")
            table.push(IDS, [[2]] * len(IDS))
        time.sleep(1)  # For both to have saved the last state.
    shutil.rmtree(folder / "etcd")
    pack(folder, FIXTURE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        make_fixture(Path(temporary))
