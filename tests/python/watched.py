"""Servers with --http, for the tests that look into them."""

import http.client
import json
import re
import subprocess
from urllib.parse import urlencode

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from prometheus_client.parser import text_string_to_metric_families

import rowbank
from harness.processes import free_addresses
from rowbank._programs import path_of
from rowbank._server import ServerProcess
from support import ROOT, run


class WatchedServer:
    """A server whose log goes to a file. Making one does not wait until it is ready."""

    def __init__(self, directory, address, flags=(), environment=None):
        self.directory, self.address, self.flags = directory, address, flags
        self.log = directory.with_suffix(".log")
        self.environment = {"ROWBANK_HTTP": "127.0.0.1:0", **(environment or {})}
        self.launch()

    def launch(self):
        with self.log.open("w") as log:
            options = {"address": self.address, "environment": self.environment, "stderr": log}
            self._server = ServerProcess(self.directory, self.flags, **options)
        self.process = self._server.process

    def await_ready(self):
        try:
            self._server.wait_until_ready(240)
        except rowbank.Error as error:
            raise AssertionError(self.log.read_text()) from error

    @property
    def http(self):
        return re.search(r"https?://(\S+)/", self.log.read_text())[1]

    def kill(self):
        self._server.kill()

    def request(self, path, method="GET", headers=None, **parameters):
        """The reply, with its `text`."""
        connection = http.client.HTTPConnection(self.http, timeout=60)
        try:
            query = "?" + urlencode(parameters) if parameters else ""
            connection.request(method, path + query, headers=headers or {})
            reply = connection.getresponse()
            reply.text = reply.read().decode()
            return reply
        finally:
            connection.close()

    def samples(self):
        families = text_string_to_metric_families(self.request("/metrics").text)
        return [sample for family in families for sample in family.samples]


class WatchedCluster:
    def __init__(self, directory, servers, *flags, shards=4, environment=None):
        addresses = free_addresses(servers)
        flags = [f"--shards={shards}", "--memory=256MiB", f"--peers={','.join(addresses)}", *flags]
        self.address = addresses[0]
        self.servers = [
            WatchedServer(directory / str(i), address, flags, environment)
            for i, address in enumerate(addresses)
        ]

    def __enter__(self):
        for server in self.servers:
            server.await_ready()
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.kill()

    def metrics(self):
        """Gives a function that adds up the samples of one name that have some labels."""
        samples = [sample for server in self.servers for sample in server.samples()]

        def total(name, **labels):
            found = [s for s in samples if s.name == name and labels.items() <= s.labels.items()]
            assert found, (name, labels)
            return sum(sample.value for sample in found)

        return total

    def cli(self, *words, status=0):
        command = [path_of("rowbank"), f"--server={self.address}", *map(str, words)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done
        return done.stdout + done.stderr

    def json(self, *words):
        return json.loads(self.cli("--json", *words))

    def call(self, method, server=-1, **fields):
        """As a plain gRPC client, with protobuf's JSON for both messages."""
        address = self.servers[server].address
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
            service, name = method.split("/")
            found = pool.FindServiceByName(f"rowbank.v1.{service}").methods_by_name[name]
            request = message_factory.GetMessageClass(found.input_type)()
            sent = json_format.ParseDict(fields, request).SerializeToString()
            reply = channel.unary_unary(f"/rowbank.v1.{method}")(sent, 60)
            parsed = message_factory.GetMessageClass(found.output_type).FromString(reply)
            return json_format.MessageToDict(parsed, preserving_proto_field_name=True)


class SecureCluster(WatchedCluster):
    """With TLS and tokens. `files` is what scripts/credentials has made."""

    def __init__(self, directory, servers, *flags):
        self.files = directory / "credentials"
        run([ROOT / "scripts/credentials", self.files])
        names = {"TLS_CERT": "server.pem", "TLS_KEY": "server.key", "TLS_CA": "ca.pem"}
        environment = {f"ROWBANK_{key}": str(self.files / name) for key, name in names.items()}
        tokens = f"--tokens={self.files / 'tokens'}"
        super().__init__(directory, servers, tokens, *flags, environment=environment)

    def token(self, role):
        return (self.files / f"{role}.token").read_text().strip()
