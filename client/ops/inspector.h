// Answers the requests of inspection.proto by combining the replies of the shards.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "client/ops/search.h"
#include "rowbank/inspection.h"
#include "rowbank/snapshot.h"
#include "rowbank/v1/inspection.pb.h"

namespace rowbank::client {

// Each method validates its request and answers it for `table`, ignoring the table name in the
// request. Thread-safe. The cluster must outlive it.
struct Inspector {
  absl::StatusOr<v1::InspectRowsResponse> Rows(const v1::InspectRowsRequest& request) const;
  absl::StatusOr<v1::TableStats> Stats(const v1::GetTableStatsRequest& request) const;
  absl::StatusOr<v1::FindNearestResponse> Nearest(const v1::FindNearestRequest& request) const;
  absl::StatusOr<SearchResult> Search(const SearchInput& input) const;
  // Returns the ids of rows that are named as this table's are.
  absl::StatusOr<std::vector<int64_t>> IdsNamed(
      std::span<const int64_t> ids,
      const google::protobuf::RepeatedPtrField<std::string>& keys) const;

  const Cluster& cluster;
  FoundTable table;  // Only Stats and `progress` need its counts.
  net::CallContext context;
  // A call fails once the rows or the keys that it has fetched exceed this size.
  size_t max_bytes = SIZE_MAX;
  ProgressCallback progress = {};
};

// Returns one query's part of a result, as a message.
v1::FindNearestResponse NeighborsOf(const SearchResult& result, size_t query);

}  // namespace rowbank::client
