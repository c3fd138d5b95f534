// Answers the requests of inspection.proto by combining the replies of the shards.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "rowbank/snapshot.h"
#include "rowbank/v1/inspection.pb.h"

namespace rowbank::client {

// Each method validates its request and answers it for `table`, ignoring the table name in the
// request. Thread-safe. The cluster must outlive it.
struct Inspector {
  absl::StatusOr<v1::InspectRowsResponse> Rows(const v1::InspectRowsRequest& request) const;
  absl::StatusOr<v1::TableStats> Stats(const v1::GetTableStatsRequest& request) const;
  absl::StatusOr<v1::FindNearestResponse> Nearest(const v1::FindNearestRequest& request) const;

  const Cluster& cluster;
  FoundTable table;  // Only Stats and `progress` need its counts.
  net::CallContext context;
  // A call fails once the rows or the keys that it has fetched exceed this size.
  size_t max_bytes = SIZE_MAX;
  ProgressCallback progress = {};
};

}  // namespace rowbank::client
