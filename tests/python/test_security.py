"""A cluster with TLS and tokens, as Python, the CLI and HTTP clients meet it."""

import base64
import contextlib
import http.client
import json
import pickle
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import sys
import textwrap
import threading
import time

import pytest

import rowbank
from replicated import free_address
from rowbank._credentials import ANONYMOUS, Credentials
from rowbank._programs import path_of
from support import ROOT, Server, run, run_python, unit_table, wait_until
from watched import SecureCluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SecureCluster(tmp_path_factory.mktemp("secure"), 2, "--tls-require-client-cert") as own:
        yield own


def tls_of(cluster):
    names = {"tls_ca": "ca.pem", "tls_cert": "client.pem", "tls_key": "client.key"}
    return {argument: cluster.files / name for argument, name in names.items()}


def connect(cluster, role):
    return rowbank.connect(cluster.address, token=cluster.token(role), **tls_of(cluster))


def set_variables(monkeypatch, cluster, role):
    for name, path in {**tls_of(cluster), "token_file": cluster.files / f"{role}.token"}.items():
        monkeypatch.setenv(f"ROWBANK_{name.upper()}", str(path))


def get(cluster, path, authorization=None, files=None, certificate=True):
    files = files or cluster.files
    context = ssl.create_default_context(cafile=files / "ca.pem")
    if certificate:
        context.load_cert_chain(files / "client.pem", files / "client.key")
    connection = http.client.HTTPSConnection(cluster.servers[0].http, timeout=60, context=context)
    try:
        headers = {"Authorization": authorization} if authorization else {}
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        reply.text = reply.read().decode()
        return reply
    finally:
        connection.close()


def test_refusals_are_permission_errors(cluster, new_name):
    with pytest.raises(rowbank.UnauthenticatedError, match="takes only TLS"):
        rowbank.connect(cluster.address)
    with pytest.raises(rowbank.UnauthenticatedError, match="a token is required"):
        rowbank.connect(cluster.address, **tls_of(cluster))
    with connect(cluster, "train") as trainer, connect(cluster, "read") as reader:
        table = reader.table(unit_table(trainer, new_name()).name)
        with pytest.raises(rowbank.PermissionDeniedError, match="the train role") as caught:
            table.push([1], [[1]])
    assert isinstance(caught.value, PermissionError)
    assert caught.value.outcome is rowbank.WriteOutcome.NOT_APPLIED


@pytest.mark.parametrize(
    "arguments",
    [
        {"token": b"hush"},
        {"token": "hush hush"},
        {"token": "hushé"},
        {"token": "hush", "token_file": "hush"},
        {"token_file": "hush"},
        {"tls_cert": "hush", "tls_key": "hush"},
        {"tls": False, "tls_ca": "hush"},
        {"tls": "hush"},
    ],
)
def test_a_wrong_argument_is_refused_and_not_shown(cluster, arguments):
    with pytest.raises(rowbank.InvalidArgumentError) as caught:
        rowbank.connect(cluster.address, **arguments)
    assert "hush" not in str(caught.value)


def test_an_argument_comes_before_its_variable(cluster, monkeypatch, new_name):
    set_variables(monkeypatch, cluster, "read")
    with rowbank.connect(cluster.address) as bank, pytest.raises(rowbank.PermissionDeniedError):
        unit_table(bank, new_name())
    with rowbank.connect(cluster.address, token=cluster.token("train")) as bank:
        unit_table(bank, new_name())


def test_a_local_server_ignores_the_variables(cluster, monkeypatch, tmp_path):
    set_variables(monkeypatch, cluster, "read")
    code = """
        import json, sys, rowbank
        rowbank.Table._from_reference(json.loads(sys.argv[1])).push([1], [[1]])
    """
    with rowbank.local(tmp_path, memory="128MiB", shards=1) as bank:
        table = unit_table(bank)
        run_python(code, json.dumps(table._reference()))
        assert table.lookup([1]).tolist() == [[-1]]


def test_a_saved_handle_has_no_token_and_takes_its_loaders(cluster, monkeypatch, new_name):
    code = """
        import pickle, sys, rowbank
        try:
            print(pickle.loads(bytes.fromhex(sys.argv[1])).lookup([1]))
        except rowbank.UnauthenticatedError as error:
            print(error)
    """
    with connect(cluster, "train") as bank:
        table = unit_table(bank, new_name())
        table.push([1], [[2]])
        saved, config = pickle.dumps(table), json.dumps(table._reference())
        shown = saved + pickle.dumps(bank) + (config + repr(vars(bank))).encode()
    assert cluster.token("train").encode() not in shown
    assert str(cluster.files) not in config
    assert "No token or certificate was sent" in run_python(code, saved.hex()).stdout
    monkeypatch.setenv("ROWBANK_TOKEN", cluster.token("read"))
    monkeypatch.setenv("ROWBANK_SERVER", cluster.address)
    assert run_python(code, saved.hex()).stdout == "[[-2.]]\n"


def test_a_spawned_worker_gets_the_token(cluster, tmp_path, new_name):
    script = tmp_path / "script.py"
    code = """
        import multiprocessing, pathlib, sys, rowbank

        def push(table):
            table.push([1], [[1]])

        if __name__ == "__main__":
            address, name, files = sys.argv[1], sys.argv[2], pathlib.Path(sys.argv[3])
            bank = rowbank.connect(
                address,
                tls_ca=files / "ca.pem",
                tls_cert=files / "client.pem",
                tls_key=files / "client.key",
                token=(files / "train.token").read_text(),
            )
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.map(push, [bank.table(name)] * 3)
    """
    script.write_text(textwrap.dedent(code))
    with connect(cluster, "train") as bank:
        table = unit_table(bank, new_name())
        run([sys.executable, script, cluster.address, table.name, cluster.files])
        assert table.lookup([1]).tolist() == [[-3]]


def test_the_cli_takes_the_variables(cluster, monkeypatch, new_name):
    name = new_name()
    assert "takes only TLS" in cluster.cli("tables", status=1)
    set_variables(monkeypatch, cluster, "admin")
    cluster.cli("create", name, "--dim=2")
    assert cluster.json("verify")["problems"] == []
    set_variables(monkeypatch, cluster, "read")
    assert len(cluster.json("ping")["servers"]) == 2
    assert cluster.json("top", "--count=1", "--interval=50ms")["total"]["shards"] == 4
    assert "the owner role" in cluster.cli("drop", name, "--yes", status=1)
    assert "the admin role" in cluster.cli("verify", status=1)


def test_every_page_needs_a_token(cluster, new_name):
    token = cluster.token("read")
    with connect(cluster, "train") as bank:
        table = unit_table(bank, new_name())
        table.assign(range(20), [[1]] * 20)
    login = "Basic " + base64.b64encode(f"anyone:{token}".encode()).decode()
    row = f"/api/row?table={table.name}&key=1"
    for path in ("/", "/common.js", "/metrics", "/api/activity", row, "/missing"):
        for wrong in (None, f"Bearer {token[:-1]}", token):
            reply = get(cluster, path, wrong)
            assert reply.status == 401
            assert reply.getheader("WWW-Authenticate").startswith("Basic ")
        for right in (f"Bearer {token}", login):
            assert get(cluster, path, right).status == (404 if path == "/missing" else 200)
    assert json.loads(get(cluster, "/api/activity", login).text)["total"]["shards"] == 4
    assert not any(token[:-1] in server.log.read_text() for server in cluster.servers)


def test_the_page_takes_only_tls_with_a_certificate(cluster):
    bearer = f"Bearer {cluster.token('read')}"
    plain = cluster.servers[0].request("/metrics", headers={"Authorization": bearer})
    assert (plain.status, "https://" in plain.text) == (400, True)
    with pytest.raises(ssl.SSLError, match="CERTIFICATE_REQUIRED"):
        get(cluster, "/metrics", bearer, certificate=False)


def test_a_server_waits_for_a_peer_whose_proxy_closes_connections(tmp_path):
    own, peer = free_address(), free_address()
    peers = [f"--peers={own},{peer}"]
    host, port = peer.split(":")
    with contextlib.ExitStack() as servers:
        with socket.create_server((host, int(port))) as proxy:
            proxy.settimeout(30)
            first = Server(tmp_path / "first", flags=peers, address=own, wait=False)
            servers.callback(first.kill)
            for _ in range(8):
                with proxy.accept()[0] as connection:
                    connection.recv(1)
        servers.callback(Server(tmp_path / "second", flags=peers, address=peer).kill)
        first.await_ready()
        with rowbank.connect(own) as bank:
            assert bank.tables() == {}


@pytest.mark.parametrize("secure", [False, True])
def test_a_new_client_waits_for_the_server_behind_a_proxy(cluster, server, secure):
    host, port = (cluster.address if secure else server).split(":")
    arguments = {"token": cluster.token("read"), **tls_of(cluster)} if secure else {}
    up_at = time.monotonic() + 2

    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            if time.monotonic() < up_at:
                self.request.recv(1)
                return
            with socket.create_connection((host, port)) as behind, contextlib.suppress(OSError):
                other = {self.request: behind, behind: self.request}
                while ready := select.select(list(other), [], [], 5)[0]:
                    if not (data := ready[0].recv(65536)):
                        return
                    other[ready[0]].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            with rowbank.connect(f"127.0.0.1:{proxy.server_address[1]}", **arguments) as bank:
                assert time.monotonic() >= up_at
                assert isinstance(bank.tables(), dict)
        finally:
            proxy.shutdown()


def test_a_connection_that_closes_once_is_not_taken_for_a_fault_of_tls():
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def die():
            with listener, listener.accept()[0] as connection:
                connection.recv(1)

        address = f"127.0.0.1:{listener.getsockname()[1]}"
        server = threading.Thread(target=die)
        server.start()
        with pytest.raises(rowbank.Error, match="was unavailable for 2s"):
            rowbank.connect(address, 2)
        server.join()


def test_the_page_follows_a_new_authority(tmp_path):
    with SecureCluster(tmp_path, 1, "--tls-require-client-cert") as own:
        assert get(own, "/").status == 401
        old = shutil.copytree(own.files, tmp_path / "old")
        (own.files / "ca.pem").unlink()
        run([ROOT / "scripts/credentials", own.files])

        def has_all_new_files():  # They are replaced one by one, so it may reload more than once.
            with contextlib.suppress(ssl.SSLError):
                return get(own, "/", f"Bearer {own.token('read')}").status == 200

        wait_until(has_all_new_files, seconds=20)
        assert "reloaded the TLS files" in own.servers[0].log.read_text()
        shutil.copy(own.files / "ca.pem", old)
        with pytest.raises(ssl.SSLError, match="UNKNOWN_CA|DECRYPT_ERROR"):
            get(own, "/", files=old)


def test_a_saved_handle_cannot_turn_off_the_tls_that_guards_the_loaders_token():
    saved = pickle.dumps(Credentials(tls=False))
    assert pickle.loads(saved).overrides() == {}
    assert pickle.loads(pickle.dumps(ANONYMOUS)) == ANONYMOUS


@pytest.mark.parametrize("client", ["cli", "python"])
def test_a_client_that_gives_up_on_a_connection_exits_cleanly(cluster, monkeypatch, client):
    set_variables(monkeypatch, cluster, "read")
    address = free_address()
    code = f"import ssl, rowbank; rowbank.connect('{address}', 1)"
    cli = [path_of("rowbank"), "ping", f"--server={address}", "--timeout=1s"]
    command = cli if client == "cli" else [sys.executable, "-c", code]
    for _ in range(3):
        processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(8)]
        assert [process.wait() for process in processes] == [1] * 8


def test_a_trainers_token_trains_saves_and_loads_a_converted_model(cluster, new_name):
    import torch

    import rowbank.torch as rb
    from torch_tests.helpers import Plain, assert_identical, fit, numbers_of, through_file

    with connect(cluster, "train") as bank:
        model = rb.convert(Plain(), bank, prefix=new_name())
        before = numbers_of(model)
        with pytest.raises(rowbank.PermissionDeniedError, match=r"embedding'.*convert\(optimizer="):
            fit(model, torch.optim.Adam(model.parameters()), [0])
        assert_identical(numbers_of(model), before)

        model = Plain()
        optimizer = torch.optim.Adam(model.parameters())
        rb.convert(model, bank, prefix=new_name(), optimizer=optimizer)
        fit(model, optimizer, [0])
        best, saved = numbers_of(model), through_file([model.state_dict(), optimizer.state_dict()])
        fit(model, optimizer, [1])
        model.load_state_dict(saved[0])
        assert_identical(numbers_of(model), best)
        assert model.embedding.table.describe().step == 2
