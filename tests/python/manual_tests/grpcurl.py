"""Stands in for one unary call of `grpcurl -plaintext`, which Debian does not package."""

import argparse

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

parser = argparse.ArgumentParser()
parser.add_argument("-plaintext", action="store_true", required=True)
parser.add_argument("-d", dest="request", default="{}")
parser.add_argument("address")
parser.add_argument("method")
arguments = parser.parse_args()

with grpc.insecure_channel(arguments.address) as channel:
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    service, name = arguments.method.split("/")
    method = pool.FindServiceByName(service).methods_by_name[name]
    request, reply = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    call = channel.unary_unary(f"/{arguments.method}", request.SerializeToString, reply.FromString)
    print(json_format.MessageToJson(call(json_format.Parse(arguments.request, request()), 30)))
