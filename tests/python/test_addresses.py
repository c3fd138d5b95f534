"""Which address a client dials, and which addresses get its secrets."""

import concurrent.futures
import json
import os
import pickle
import zipfile

import grpc
import pytest

import rowbank
from support import run_python, unit_table
from watched import SecureCluster

TOKEN = "a-token-that-must-stay-here"
LOADERS = {
    "pickle": "pickle.loads(bytes.fromhex(sys.argv[1]))",
    "config": "rowbank.Table._from_reference(json.loads(sys.argv[2]))",
}


class Stranger(grpc.GenericRpcHandler):
    """Notes the token of every call, and serves none."""

    def __init__(self):
        self.tokens = []

    def service(self, call):
        self.tokens.append(dict(call.invocation_metadata).get("authorization"))


@pytest.fixture
def stranger():
    handler = Stranger()
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1), [handler])
    handler.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield handler
    server.stop(0)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SecureCluster(tmp_path_factory.mktemp("secure"), 2, "--tls-require-client-cert") as own:
        yield own


def saved_forms(table, address=None):
    origin = table.bank._origin
    table.bank._origin = origin | {"address": address or origin["address"]}
    forms = pickle.dumps(table).hex(), json.dumps(table._reference())
    table.bank._origin = origin
    return forms


def look_up(loader, forms, variables, before="pass"):
    code = f"""
        import json, pickle, sys, rowbank
        {before}
        try:
            print({LOADERS[loader]}.lookup([1]))
        except rowbank.Error as error:
            print(error)
    """
    return run_python(code, *forms, env=os.environ | variables).stdout


def test_connect_takes_its_address_from_the_environment(server, stranger, monkeypatch):
    monkeypatch.setenv("ROWBANK_SERVER", server)
    assert rowbank._dialing.default_address() == server
    with rowbank.connect() as bank:
        assert bank.address == server
    monkeypatch.setenv("ROWBANK_SERVER", stranger.address)
    with rowbank.connect(server) as bank:
        assert bank.address == server


@pytest.mark.parametrize("loader", LOADERS)
def test_an_address_in_a_file_gets_no_token(server, stranger, new_name, tmp_path, loader):
    (tmp_path / "token").write_text(TOKEN)
    with rowbank.connect(server, 5, token_file=tmp_path / "token") as bank:
        forms = saved_forms(unit_table(bank, new_name()), stranger.address)
    look_up(loader, forms, {"ROWBANK_TOKEN": TOKEN, "ROWBANK_SERVER": server})
    assert set(stranger.tokens) == {None}


@pytest.mark.parametrize("loader", LOADERS)
def test_secrets_go_to_the_address_that_the_user_gave(cluster, new_name, monkeypatch, loader):
    names = {"TLS_CA": "ca.pem", "TLS_CERT": "client.pem", "TLS_KEY": "client.key"}
    for variable, name in (names | {"TOKEN_FILE": "train.token"}).items():
        monkeypatch.setenv(f"ROWBANK_{variable}", str(cluster.files / name))
    with rowbank.connect(cluster.address) as bank:
        forms = saved_forms(unit_table(bank, new_name()))
    refusal = look_up(loader, forms, {})
    assert "set ROWBANK_SERVER" in refusal
    assert "a token is required" not in refusal  # Without a certificate it never gets that far.
    for server in cluster.servers:
        assert look_up(loader, forms, {"ROWBANK_SERVER": server.address}) == "[[0.]]\n"
    earlier = f"rowbank.connect('{cluster.address}').close()"
    assert look_up(loader, forms, {}, earlier) == "[[0.]]\n"


def test_a_keras_file_sends_no_token(stranger, tmp_path, monkeypatch):
    import keras

    import rowbank.keras
    from rowbank import _connection

    with rowbank.local(memory="128MiB", shards=1) as host, rowbank.connect(host.address, 5) as bank:
        layer = rowbank.keras.Embedding(unit_table(bank))
        keras.Sequential([keras.Input((1,), dtype="int64"), layer]).save(tmp_path / "own.keras")
    with (
        zipfile.ZipFile(tmp_path / "own.keras") as own,
        zipfile.ZipFile(tmp_path / "foreign.keras", "w") as foreign,
    ):
        for name in own.namelist():
            foreign.writestr(
                name, own.read(name).replace(bank.address.encode(), stranger.address.encode())
            )
    monkeypatch.setenv("ROWBANK_TOKEN", TOKEN)
    monkeypatch.setattr(_connection, "_open", type(_connection._open)())  # Of other tests.
    with pytest.raises((rowbank.Error, TypeError), match=stranger.address):
        keras.saving.load_model(tmp_path / "foreign.keras")
    assert set(stranger.tokens) == {None}
