// The calls of shards.proto that go to this server's own shards.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/buffer.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/node/local_shards.h"
#include "server/node/table_meters.h"
#include "server/rows/rows.h"

namespace rowbank::server {

// One part of a write, decoded from its message.
struct DecodedPart {
  Shard& shard;
  PartData data;
  Buffer values = {};  // It owns data.values, unless the caller does.
};

// What the handlers of dense and sparse rows share. The shards must outlive it. Thread-safe.
class ShardService {
 public:
  ShardService(LocalShards& shards, uint64_t cluster_id, bool sync);

  // Returns FailedPrecondition unless a request with this id is meant for this cluster.
  absl::Status CheckCluster(uint64_t cluster_id) const;

  // Hands each part of a write to its shard, and returns the encoded reply. It calls `decode` once
  // with the index of each part, in order and on the calling thread.
  absl::StatusOr<grpc::ByteBuffer> Dispatch(const v1::WritePartsRequest& request,
                                            absl::FunctionRef<DecodedPart(int)> decode) const;

  TableMeters& meters() const { return meters_; }

 private:
  LocalShards& shards_;
  const uint64_t cluster_id_;
  const bool writes_wait_;  // A write waits for a sync or for other replicas.
  mutable TableMeters meters_;
};

}  // namespace rowbank::server
