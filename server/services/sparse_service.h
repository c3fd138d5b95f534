// The calls of sparse_shards.proto.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/node/local_shards.h"
#include "server/services/shard_service.h"

namespace rowbank::server {

// As ShardService, for sparse variables. It is cheap to make, and thread-safe.
class SparseService {
 public:
  // `takes_long_rows` says whether the call was admitted with the memory for one.
  SparseService(LocalShards& shards, const ShardService& dense, size_t max_row_entries,
                bool takes_long_rows)
      : shards_(shards),
        dense_(dense),
        max_row_entries_(max_row_entries),
        takes_long_rows_(takes_long_rows) {}

  absl::StatusOr<grpc::ByteBuffer> Read(const grpc::ByteBuffer& bytes) const;
  absl::StatusOr<grpc::ByteBuffer> Write(grpc::ByteBuffer bytes) const;
  absl::StatusOr<grpc::ByteBuffer> ScanPattern(const grpc::ByteBuffer& bytes) const;
  absl::StatusOr<grpc::ByteBuffer> FillDraft(grpc::ByteBuffer bytes) const;
  absl::StatusOr<grpc::ByteBuffer> Prune(const grpc::ByteBuffer& bytes) const;

 private:
  absl::Status CheckRowFits(const v1::TableRef& table, size_t length) const;

  LocalShards& shards_;
  const ShardService& dense_;
  const size_t max_row_entries_;
  const bool takes_long_rows_;
};

}  // namespace rowbank::server
