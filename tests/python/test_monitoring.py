"""/metrics, `top`, the HTTP server's manners and the log."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import threading
import time

import grpc
import numpy as np
import pytest
import scipy.sparse

import rowbank
from harness.processes import free_addresses
from rowbank._programs import path_of
from support import ROOT, unit_table, wait_until
from watched import WatchedCluster, WatchedServer

IDS = np.arange(4000)
ONES = np.ones((len(IDS), 1), "f4")
ODD_NAMES = ['a "b" \\n \\', "} 1 # HELP", "<b>é\u2028\u202e日本", "x" * 255]


@pytest.fixture
def bank(watched):
    with rowbank.connect(watched.address) as connection:
        yield connection


@pytest.fixture(scope="module")
def promtool():
    found = shutil.which("promtool") or shutil.which(ROOT / ".cache/prometheus/usr/bin/promtool")
    if not found:
        pytest.skip("there is no promtool; scripts/test unpacks Debian's")
    return found


@contextlib.contextmanager
def training(table):
    """Another thread looks up and pushes all of IDS, with gradients of norm 2."""
    stop = threading.Event()

    def train():
        for _ in range(10_000):
            table.lookup(IDS)
            table.push(IDS, 2 * ONES)
            if stop.wait(0.01):
                return

    thread = threading.Thread(target=train)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def staleness(watched, table):
    """The count and the mean, on the first server."""
    own = {
        s.name: s.value for s in watched.servers[0].samples() if s.labels == {"table": table.name}
    }
    count, total = (own[f"rowbank_table_gradient_staleness_steps_{x}"] for x in ("count", "sum"))
    return count, total


def test_promtool_accepts_the_metrics_whatever_the_tables_names(watched, bank, promtool):
    for name in ODD_NAMES:
        table = unit_table(bank, name)
        table.push(IDS, table.lookup(IDS) + 1)
    with pytest.raises(KeyError):
        bank.table("missing")
    for server in watched.servers:
        reply = server.request("/metrics")
        assert reply.getheader("Content-Type").startswith("text/plain; version=0.0.4")
        check = subprocess.run(
            [promtool, "check", "metrics"], input=reply.text.encode(), capture_output=True
        )
        assert (check.returncode, check.stdout, check.stderr) == (0, b"", b"")
    total = watched.metrics()
    assert [total("rowbank_table_rows", table=name) for name in ODD_NAMES] == [len(IDS)] * 4
    assert total("rowbank_requests_total", method="Shards/FindTables", code="NOT_FOUND") > 0
    for name in ODD_NAMES:
        bank.drop_table(name)
    assert 'HELP"' not in watched.servers[1].request("/metrics").text


def test_the_manual_lists_exactly_the_metrics(watched, make_table, new_namespace):
    make_table()
    namespace = new_namespace(watched.address)
    watched.cli("namespace", "quota", namespace, "--bytes=1GiB", "--tables=1", "--snapshots=1")
    page = (ROOT / "docs/reference/metrics.md").read_text().split("## In a replicated cluster")[0]
    served = re.findall(r"^# TYPE (\S+)", watched.servers[0].request("/metrics").text, re.MULTILINE)
    assert set(re.findall(r"\b(?:rowbank|process)_[a-z_]+", page)) == set(served)


def test_the_counts_follow_the_calls(watched, bank, make_table, new_name):
    before = watched.metrics()
    table = make_table(rows=len(IDS))
    w = bank.create_sparse(new_name(), scipy.sparse.eye_array(300))
    for _ in range(3):
        table.lookup(np.tile(IDS, 2))
        table.push(IDS, ONES)
        w.push(IDS[:300], np.ones((300, 300)))
    table.assign(IDS[:10], ONES[:10])
    w.lookup(IDS[:7])
    for server in range(2):
        watched.call("Server/Checkpoint", server)
    total = watched.metrics()

    def gain(name, **labels):
        return total(name, **labels) - before(name, **labels)

    def of(variable):
        names = ["rows", "rows_read_total", "rows_written_total", "pushes_total", "step"]
        return [total(f"rowbank_table_{name}", table=variable.name) for name in names]

    assert of(table) == [4000, 12_000, 12_010, 2 * 3, 2 * 3]
    assert of(w) == [300, 7, 900, 2 * 3, 2 * 3]
    writes = total("rowbank_requests_total", method="Shards/WriteParts")
    assert (
        writes == total("rowbank_request_duration_seconds_count", method="Shards/WriteParts") >= 8
    )
    assert 0 < total("rowbank_request_duration_seconds_sum", method="Shards/WriteParts") < 600
    assert gain("rowbank_log_written_bytes_total") > 12_000 * 20
    assert gain("rowbank_cache_hits_total") >= 24_000
    assert gain("rowbank_checkpoints_total") >= 4
    assert gain("rowbank_checkpoint_seconds_total") > 0
    assert total("rowbank_memory_budget_bytes") == 512 << 20 > total("rowbank_cache_bytes") > 0
    assert total("process_resident_memory_bytes") > 20 << 20
    assert time.time() - 3600 < total("process_start_time_seconds") / 2 < time.time()


def test_compactions_are_counted(watched, make_table):
    table = make_table()
    for _ in range(24):
        table.assign(IDS, ONES)
        watched.call("Server/Checkpoint")
    wait_until(lambda: watched.metrics()("rowbank_compactions_total") > 0)
    assert watched.metrics()("rowbank_compaction_written_bytes_total") > 1000 * 20


def test_gradient_norms_are_a_fair_sample(watched, bank, make_table, new_name):
    small, large = make_table(2), make_table(3)
    gradients = np.where(IDS[:, None] < 1000, [0.3, 0.4], [30, 40])
    lengths = np.where(IDS % 2, 4, 400)[:500]
    w = bank.create_sparse(new_name(), scipy.sparse.csr_array(1.0 * (IDS[:400] < lengths[:, None])))
    for _ in range(30):
        bank.push({small: (IDS, gradients), large: (IDS, np.tile([100, 200, 200], (4000, 1)))})
        w.push(IDS[:500], np.ones((500, 400)))
    small.assign(IDS, np.full((4000, 2), 1e4))
    total = watched.metrics()

    def share(table, bound):
        name = "rowbank_table_gradient_norm"
        count = total(f"{name}_count", table=table.name)
        return total(f"{name}_bucket", table=table.name, le=bound) / count

    assert total("rowbank_table_gradient_norm_count", table=small.name) == pytest.approx(
        30 * 4000 / 128, rel=0.2
    )
    assert [share(small, le) for le in ("0.3", "1", "30", "100")] == pytest.approx(
        [0, 0.25, 0.25, 1], abs=0.08
    )
    assert (share(large, "100"), share(large, "300")) == (0, 1)
    assert (share(w, "1"), share(w, "30")) == (0, 1)
    assert 0.2 < share(w, "3") == share(w, "10") < 0.8


def test_staleness_is_the_pushes_between_a_lookup_and_its_push(watched, make_table):
    table = make_table(300)  # A call takes several messages to each server.
    zeros = np.zeros((len(IDS), 300), "f4")
    table.push(IDS, zeros)
    assert staleness(watched, table) == (0, 0)
    table.push(IDS, table.lookup(IDS))
    assert staleness(watched, table) == (1, 0)

    for ahead in range(3):  # A pipeline: 0, 1 and 2.
        table.lookup(IDS + ahead)
    for ahead in range(3):
        table.push(IDS + ahead, zeros)
    assert staleness(watched, table) == (4, 3)

    with contextlib.ExitStack() as stack:
        banks = [stack.enter_context(rowbank.connect(watched.address)) for _ in range(4)]
        trainers = [bank.table(table.name) for bank in banks]
        for step, expected in [(None, (8, 3 + 0 + 1 + 2 + 3)), (100, (12, 9)), (101, (16, 9))]:
            for trainer in trainers:
                trainer.lookup(IDS[:200])
            for rank, trainer in enumerate(trainers):  # With a step, they are shares of it.
                trainer.push(IDS[rank:200:4], zeros[:50], step=step)
            assert staleness(watched, table) == expected


def test_top_shows_the_rates_of_the_whole_cluster(watched, make_table):
    table = make_table()
    with training(table):
        lines = watched.cli("top", "--json", "--count=2", "--interval=700ms").splitlines()
        text = watched.cli("top", "--count=1", "--interval=500ms")
    first, sample = map(json.loads, lines)
    assert 0.5 < sample["time"] - first["time"] < 30
    total = sample["total"]
    assert [server["address"] for server in sample["servers"]] == [
        s.address for s in watched.servers
    ]
    assert (total["shards"], total["memory_budget"], total["cache_hit_ratio"]) == (4, 512 << 20, 1)
    assert 0 < total["lookup_latency"]["p50_ms"] <= total["lookup_latency"]["p99_ms"]
    before, own = (next(t for t in s["tables"] if t["name"] == table.name) for s in (first, sample))
    assert (own["rows_stored"], own["gradient_norm"], own["staleness"]) == (4000, 2, 0)
    steps = (own["step"] - before["step"]) / (sample["time"] - first["time"])
    assert own["pushes_per_second"] == pytest.approx(steps, rel=0.4)
    assert own["rows_written_per_second"] == pytest.approx(4000 * steps, rel=0.4)
    assert total["writes_per_second"] == pytest.approx(2 * steps, rel=0.4)
    assert total["rows_read_per_second"] == pytest.approx(own["rows_read_per_second"])
    assert re.search(r"Lookups +[\d.]+[kM] rows/s in [\d.]+ calls/s; p50 [\d.]+ ms", text)
    assert re.search(rf"STALE\n{table.name} +4,000 .* 2 +0.0\n", text)
    assert "\x1b" not in text


def test_top_names_the_namespaces_once_there_is_another(watched, make_table, new_namespace):
    own = make_table().name
    with rowbank.connect(watched.address, namespace=new_namespace(watched.address)) as bank:
        unit_table(bank, "theirs")
        text = watched.cli("top", "--count=1", "--interval=50ms")
        lines = [line.split()[:2] for line in text[text.index("NAMESPACE") :].splitlines()]
        assert lines[0] == ["NAMESPACE", "TABLE"]
        assert ["default", own] in lines
        assert [bank.namespace, "theirs"] in lines


def test_top_redraws_a_terminal_until_ctrl_c(watched):
    keyboard, screen = pty.openpty()
    command = [path_of("rowbank"), "top", f"--server={watched.address}", "--interval=50ms"]
    with subprocess.Popen(command, stdout=screen) as top:
        os.close(screen)
        shown = b""
        while shown.count(b"\x1b[H") < 3:
            shown += os.read(keyboard, 1 << 16)
        top.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):
            while os.read(keyboard, 1 << 16):
                pass
    os.close(keyboard)
    assert (top.returncode, shown.count(b"SERVER") >= 2) == (0, True)


def test_top_goes_on_through_a_servers_restart(tmp_path):
    with WatchedCluster(tmp_path, 2) as cluster, rowbank.connect(cluster.address) as bank:
        unit_table(bank).push(IDS, ONES)
        other = cluster.servers[1]
        options = ["--json", "--interval=100ms", "--timeout=1s", "--count=600"]
        command = [path_of("rowbank"), "top", f"--server={cluster.address}", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as top:
            samples = (json.loads(line) for line in top.stdout)
            next(samples)
            other.kill()
            down = next(s for s in samples if "error" in s["servers"][1])
            other.launch()
            back = next(s for s in samples if "error" not in s["servers"][1])
            top.terminate()
        assert other.address in down["servers"][1]["error"]
        assert 0 < down["tables"][0]["rows_stored"] < back["tables"][0]["rows_stored"] == 4000
        assert back["servers"][1]["load"]["rows_written_per_second"] == 0


@pytest.mark.parametrize(
    ("path", "method", "headers", "status"),
    [
        ("/", "GET", {"Host": "localhost:9000", "Sec-Fetch-Site": "cross-site"}, 200),
        ("/metrics", "HEAD", {"Host": "[::1]"}, 200),
        ("/api/activity", "GET", {"Sec-Fetch-Site": "same-origin"}, 200),
        ("/api/activity", "GET", {"Sec-Fetch-Site": "cross-site"}, 403),
        ("/api/activity", "GET", {"Host": "rebound.example:7421"}, 403),
        ("/metrics", "GET", {"Host": "127.0.0.1.example"}, 403),
        ("/", "GET", {"Host": "localhost.example"}, 403),
        ("/metrics", "POST", {}, 405),
        ("/", "DELETE", {}, 405),
        ("/../0/rowbank.json", "GET", {}, 404),
        ("/api/stats", "GET", {}, 400),
        ("/api/stats?table=%3Cb%3E%ff", "GET", {}, 404),
        ("/api/row?table=missing&key=1", "GET", {}, 404),
    ],
)
def test_the_server_only_reads_and_only_for_its_own_page(watched, path, method, headers, status):
    reply = watched.servers[0].request(path, method, headers)
    assert reply.status == status, reply.text
    assert reply.getheader("Content-Security-Policy").startswith("default-src 'none'")
    assert reply.getheader("Access-Control-Allow-Origin") is None
    assert status == 200 or reply.getheader("Content-Type").startswith("text/plain")


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /metrics HTTP/1.0\n\n", 200),
        (b"POST / HTTP/1.1\r\nContent-Length: 3000000\r\n\r\n" + bytes(3_000_000), 405),
        (b"hello\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nA: b\r\n " + b"c" * 9000 + b"\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nA: " + b"c" * 65_500 + b"\r\n\r\n", 200),
        (b"GET / HTTP/1.1\r\nA: " + b"c" * 65_540 + b"\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 101 + b"\r\n", 400),
    ],
    ids=["typed", "body", "not HTTP", "folded", "long", "too long", "many headers"],
)
def test_an_odd_request_gets_its_answer(watched, sent, status):
    host, port = watched.servers[0].http.split(":")
    with socket.create_connection((host, int(port)), 60) as client, client.makefile("rb") as reply:
        client.sendall(sent)
        assert reply.read().startswith(b"HTTP/1.1 %d" % status)


def test_the_longest_key_fits_in_a_url(watched, make_table):
    table, key = make_table(keys="string"), b"\xff" * 16_384
    table.assign([key], np.full((1, table.dim), 7))
    reply = watched.servers[0].request("/api/row", table=table.name, key=key)
    assert (reply.status, json.loads(reply.text)["rows"][0]["values"][0]) == (200, 7)


def test_a_silent_client_does_not_delay_a_shutdown(tmp_path):
    with WatchedCluster(tmp_path, 1) as cluster:
        server = cluster.servers[0]
        host, port = server.http.split(":")
        with socket.create_connection((host, int(port))):
            assert server.request("/").status == 200
            server.process.terminate()
            assert server.process.wait(4) == 0  # The client has 5 s to send its request.


def test_slow_clients_hold_up_nothing_and_are_dropped(watched, make_table):
    server = watched.servers[0]
    table = make_table(65_536, optimizer=rowbank.Adam(), init=rowbank.Normal())
    host, port = server.http.split(":")
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(socket.socket()) for _ in range(40)]
        for i, client in enumerate(slow):
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.connect((host, int(port)))
            unread = f"GET /api/row?table={table.name}&key=1 HTTP/1.0\r\n\r\n".encode()
            client.sendall(unread if i < 2 else b"GET /metrics HTTP/1.1\r\nHo")
        assert server.request("/metrics").status == 200
        with pytest.raises(BlockingIOError):  # So that was not for want of them.
            slow[2].recv(1, socket.MSG_DONTWAIT)
        table.push([1], np.ones((1, table.dim)))
        slow[2].settimeout(60)
        assert not slow[2].recv(100).startswith(b"HTTP/1.1 200")


def test_a_server_that_waits_for_its_peers_says_so_and_a_taken_port_is_refused(tmp_path):
    addresses = free_addresses(2)
    flags = [f"--peers={','.join(addresses)}", "--shards=2", "--memory=128MiB"]
    waiting = WatchedServer(tmp_path / "a", addresses[0], flags)
    try:
        wait_until(lambda: "made 1 of 2 shards" in waiting.log.read_text())
        wait_until(lambda: "waiting to meet" in waiting.request("/metrics").text)
        assert waiting.request("/api/activity").status == 503
        for http, status, cause in [(waiting.http, 1, "already in use"), ("7421", 2, "--http")]:
            second = WatchedServer(tmp_path / "b", addresses[1], [*flags, f"--http={http}"])
            assert (second.process.wait(60), cause in second.log.read_text()) == (status, True)
            second.kill()
        waiting.process.terminate()
        assert waiting.process.wait(60) == 0
    finally:
        waiting.kill()


def test_the_log_has_one_line_for_each_event(tmp_path):
    folder = tmp_path / "two\nlines\x1b[2J"
    folder.mkdir()
    with WatchedCluster(folder, 1, environment={"GRPC_VERBOSITY": "debug"}) as cluster:
        with rowbank.connect(cluster.address) as bank:
            unit_table(bank, ODD_NAMES[2])
        with grpc.insecure_channel(cluster.address, [("grpc.enable_http_proxy", 0)]) as channel:
            describe = channel.unary_unary("/rowbank.v1.Rowbank/DescribeTable")
            with pytest.raises(grpc.RpcError):
                describe(b"\x0a\x02\xff\n", 60)  # Its name is not UTF-8.
        cluster.servers[0].request("/%0Aforged", headers={"Host": "other.example"})
        cluster.servers[0].process.terminate()
        assert cluster.servers[0].process.wait(60) == 0
    log = cluster.servers[0].log.read_text()
    for line in log.splitlines():
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z (info|warning): [^\x00-\x1f\u202e]+", line)
    for expected in ("gRPC: ", "protobuf: ", r"two\x0alines\x1b[2J", r"é\u2028\u202e日本"):
        assert expected in log
