// Reading rows: deduplicate, fetch each distinct row once, then expand or pool.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "client/engine/cluster.h"
#include "client/engine/fetch.h"
#include "client/engine/remote_table.h"
#include "core/buffer.h"
#include "rowbank/slices.h"

namespace rowbank::client {

// What a pooled lookup saves for its backward pass. A PooledLookup is a handle to one.
struct PooledState {
  std::shared_ptr<const RemoteTable> table;
  std::shared_ptr<const Plan> plan;
  std::vector<int64_t> offsets;
  std::vector<float> weights;
  PoolMode mode;
  Buffer rows;  // One for each distinct id.

  Bags bags() const { return {offsets, weights, mode}; }
};

// One table's share of a lookup. The fields are those of the public TableLookup.
struct LookupInput {
  std::shared_ptr<RemoteTable> table;
  std::span<const int64_t> ids;
  std::span<float> out;
  std::optional<Bags> bags = {};
  std::shared_ptr<const PooledState>* saved = nullptr;
  const Keys* keys = nullptr;
  // The rows of the same ids, if they have been fetched ahead. The lookup takes them over.
  std::shared_ptr<FetchedRows> fetched = {};
};

// Serves all dense tables in one round trip, and each sparse variable separately.
absl::Status Lookup(const Cluster& cluster, std::span<const LookupInput> inputs,
                    const net::CallContext& context, const UnsyncedPoints& unsynced = {});

}  // namespace rowbank::client
