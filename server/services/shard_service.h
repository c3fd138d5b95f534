// The calls of shards.proto that go to this server's own shards.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "grpcpp/support/byte_buffer.h"
#include "rowbank/v1/shards.pb.h"
#include "server/node/local_shards.h"
#include "server/node/table_meters.h"
#include "server/node/prefetcher.h"

namespace rowbank::server {

// Takes a request apart, checks that its pieces add up, and hands each to its shard. Thread-safe.
class ShardService {
 public:
  ShardService(LocalShards& shards, uint64_t cluster_id, bool sync);

  // FailedPrecondition unless a request with this id is meant for this cluster.
  absl::Status CheckCluster(uint64_t cluster_id) const;

  // Whether a write waits for a sync or for other copies.
  bool writes_wait() const { return writes_wait_; }
  TableMeters& meters() const { return meters_; }

  absl::StatusOr<grpc::ByteBuffer> ReadParts(const grpc::ByteBuffer& bytes) const;
  absl::StatusOr<grpc::ByteBuffer> PrefetchParts(const grpc::ByteBuffer& bytes,
                                                 Prefetcher& prefetcher) const;
  absl::StatusOr<grpc::ByteBuffer> WriteParts(grpc::ByteBuffer& bytes) const;
  absl::StatusOr<grpc::ByteBuffer> ScanShard(const grpc::ByteBuffer& bytes) const;
  absl::StatusOr<v1::SweepShardResponse> SweepShard(const v1::SweepShardRequest& request) const;
  absl::StatusOr<v1::CountRowsResponse> CountRows(const v1::CountRowsRequest& request) const;

 private:
  LocalShards& shards_;
  const uint64_t cluster_id_;
  const bool writes_wait_;
  mutable TableMeters meters_;
};

}  // namespace rowbank::server
