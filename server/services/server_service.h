// The calls of server.proto.
#pragma once

#include <chrono>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/node/local_shards.h"
#include "server/node/table_meters.h"
#include "server/rpc/traffic.h"

namespace rowbank::v1 {
class ServerStatus;
}  // namespace rowbank::v1

namespace rowbank::server {

// What is fixed when a server starts.
struct Launch {
  uint64_t memory_budget = 0;
  absl::Time time = absl::Now();
  std::chrono::steady_clock::time_point steady_time = std::chrono::steady_clock::now();
};

v1::ServerStatus GetStatus(const Launch& launch, LocalShards& shards, const Traffic& traffic,
                           TableMeters& meters);
absl::StatusOr<grpc::ByteBuffer> Checkpoint(LocalShards& shards);

}  // namespace rowbank::server
