"""A client that has only grpcio and stubs generated from the .proto file."""

import sys
import textwrap

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from support import ROOT, run, run_with_rowbank_from

TRAINER = """
    import sys, uuid
    import grpc
    import numpy as np
    from rowbank.v1 import rowbank_pb2 as pb, rowbank_pb2_grpc

    address, name = sys.argv[1:]
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    stub = rowbank_pb2_grpc.RowbankStub(channel)
    spec = {"name": name, "dim": 2, "optimizer": {"sgd": {"lr": 0.25}}, "init": {"zeros": {}}}
    stub.CreateTable(pb.CreateTableRequest(spec=spec))

    ids = np.arange(50)
    target = np.stack([ids, -ids], 1)
    client = str(uuid.uuid4())
    for step in range(1, 4):
        lookup = pb.LookupRequest(tables=[{"table": name, "ids": ids.tolist()}], as_bytes=True)
        rows = np.frombuffer(stub.Lookup(lookup).tables[0].values_bytes, "<f4").reshape(-1, 2)
        gradient = (2 * (rows - target)).astype("<f4").tobytes()
        push = pb.PushRequest(
            tables=[{"table": name, "indices": ids.tolist(), "values_bytes": gradient}],
            write_id={"client": client, "sequence": step},
        )
        stub.Push(push)
        stub.Push(push)  # As a retry would.

    try:
        stub.Lookup(pb.LookupRequest(tables=[{"table": "missing", "ids": [1]}]))
    except grpc.RpcError as error:
        print(error.code().name)
"""


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server, [("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


def test_generated_stubs_are_enough_to_train(tmp_path, server, bank, new_name):
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}"]
    run([*protoc, *outputs, "rowbank/v1/rowbank.proto"])
    (tmp_path / "rowbank/__init__.py").touch()  # So that the stubs hide the installed package.
    name = new_name()
    trainer = run_with_rowbank_from(tmp_path, "-c", textwrap.dedent(TRAINER), server, name)
    assert trainer.stdout == "NOT_FOUND\n"
    # Each of the three steps halves the distance to the target.
    assert bank.table(name).lookup([8, 48]).tolist() == [[7, -7], [42, -42]]


def test_health_answers(channel):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 60)
    assert reply.status == reply.SERVING


def test_reflection_describes_the_service(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "rowbank.v1.Rowbank" in database.get_services()
    (service,) = database.FindFileContainingSymbol("rowbank.v1.Rowbank").service
    assert {"CreateTable", "Lookup", "Push"} <= {method.name for method in service.method}
