// The calls of server.proto. Any thread may make them.
#pragma once

#include "server/local_shards.h"
#include "server/rpc/method.h"
#include "server/rpc/traffic.h"

namespace rowbank::server {

absl::StatusOr<grpc::ByteBuffer> GetStatus(const LocalShards& shards, const Traffic& traffic);

// Waits for the disk, so it needs a pool.
absl::StatusOr<grpc::ByteBuffer> Checkpoint(LocalShards& shards);

}  // namespace rowbank::server
