// The one call of the shard service that moves ids and no rows.
#include <cstdint>
#include <utility>
#include <vector>

#include "core/status.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "server/services/shard_service.h"

namespace rowbank::server {

absl::StatusOr<grpc::ByteBuffer> ShardService::PrefetchParts(const grpc::ByteBuffer& bytes,
                                                             Prefetcher& prefetcher) const {
  wire::PayloadReader reader;
  v1::ReadPartsRequest request;
  RB_RETURN_IF_ERROR(reader.Open(bytes, request));
  RB_RETURN_IF_ERROR(CheckCluster(request.cluster_id()));
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.tables_size()));
  if (reader.remaining() / sizeof(int64_t) * wire::kRowOverhead > wire::kMaxMessageWeight) {
    return wire::TooHeavyError("message", wire::kMaxMessageWeight);
  }
  const auto malformed = [] {
    return absl::InvalidArgumentError(
        "malformed message: its segments do not fit its tables and its payload");
  };
  for (const v1::Part& part : request.parts()) {
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, shards_.Find(part.shard()));
    for (const v1::Segment& segment : part.segments()) {
      const size_t size = segment.count() * sizeof(int64_t);
      if (segment.table() >= request.tables_size() || size > reader.remaining()) return malformed();
      std::vector<int64_t> ids(segment.count());
      reader.Read(ids.data(), size);
      const v1::TableRef& table = request.tables(static_cast<int>(segment.table()));
      RB_RETURN_IF_ERROR(prefetcher.Add(shard, table, std::move(ids)));
    }
  }
  if (reader.remaining() > 0) return malformed();
  return wire::Encode(v1::PrefetchResponse());
}

}  // namespace rowbank::server
