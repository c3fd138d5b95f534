// The calls of replication.proto.
#pragma once

#include "absl/status/statusor.h"
#include "grpcpp/support/byte_buffer.h"

namespace rowbank::server {

class Member;

// Each decodes its request, and hands it to the member's replica of that shard.
absl::StatusOr<grpc::ByteBuffer> Greet(Member& member, const grpc::ByteBuffer& bytes);
absl::StatusOr<grpc::ByteBuffer> Renew(Member& member, const grpc::ByteBuffer& bytes);
absl::StatusOr<grpc::ByteBuffer> Append(Member& member, const grpc::ByteBuffer& bytes);
absl::StatusOr<grpc::ByteBuffer> MirrorSnapshots(Member& member, const grpc::ByteBuffer& bytes);
absl::StatusOr<grpc::ByteBuffer> Stage(Member& member, const grpc::ByteBuffer& bytes);
absl::StatusOr<grpc::ByteBuffer> Install(Member& member, const grpc::ByteBuffer& bytes);
absl::StatusOr<grpc::ByteBuffer> DescribeCopies(Member& member, const grpc::ByteBuffer& bytes);

}  // namespace rowbank::server
