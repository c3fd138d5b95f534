// An exact search of a table for many queries, which combines the best rows of every shard.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "proto/search_protocol.h"
#include "rowbank/snapshot.h"

namespace rowbank::client {

struct SearchInput {
  std::span<const float> queries;
  int top;
  v1::Metric metric;
  std::span<const std::vector<int64_t>> exclude;  // None, or a list for each query.
};

// Validates the input, and returns each query's rows, best first. The requests that are in flight
// together take about `max_bytes` at most. Only `progress` needs the table's counts.
absl::StatusOr<std::vector<std::vector<wire::ScoredRow>>> SearchTable(
    const Cluster& cluster, const FoundTable& table, const SearchInput& input, size_t max_bytes,
    const ProgressCallback& progress, const net::CallContext& context);

}  // namespace rowbank::client
