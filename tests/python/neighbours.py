"""Usage: neighbours.py DIRECTORY NAME...

Imports and uses the named packages in that order, then uses each again.
"""

import importlib
import sys
import tempfile


def use_rowbank(rowbank):
    with rowbank.local(tempfile.mkdtemp(dir=sys.argv[1]), shards=2) as owner:
        # A name, unlike a number, goes through gRPC's resolver.
        bank = rowbank.connect(owner.address.replace("127.0.0.1", "localhost"))
        table = bank.create_table("t", 8, optimizer=rowbank.SGD(lr=1), init=rowbank.Zeros())
        table.push_async(range(5000), [[1] * 8] * 5000).result()
        assert (table.lookup(range(5000)) == -1).all()
        try:
            bank.table("missing")
        except rowbank.NotFoundError:
            return
        raise AssertionError("a missing table was opened")


def use_torch(torch):
    x = torch.ones(3, requires_grad=True)
    (x @ x).backward()
    assert x.grad.tolist() == [2, 2, 2]


def use_tensorflow(tf):
    # Both go through TensorFlow's own protobuf.
    assert tf.function(lambda x: x + x, autograph=False)(tf.ones(1)).numpy() == 2
    assert tf.io.parse_tensor(tf.io.serialize_tensor(7), tf.int32).numpy() == 7


def use_grpc(grpc):
    from concurrent.futures import ThreadPoolExecutor

    from grpc_health.v1 import health, health_pb2, health_pb2_grpc

    server = grpc.server(ThreadPoolExecutor(1))
    health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 60)
    assert reply.status == reply.SERVING
    server.stop(None).wait()


if __name__ == "__main__":
    for name in sys.argv[2:] * 2:
        globals()[f"use_{name}"](importlib.import_module(name))
    print("done")
