// Reading rows: deduplicate, fetch each distinct row once, then expand or pool.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "client/engine/cluster.h"
#include "client/engine/remote_table.h"
#include "core/buffer.h"
#include "rowbank/pooled_lookup.h"
#include "rowbank/slices.h"

namespace rowbank::client {

// A TableLookup that does not hold its connection open.
struct LookupInput {
  std::shared_ptr<RemoteTable> table;
  std::span<const int64_t> ids;
  std::span<float> out;
  std::optional<Bags> bags = {};
  PooledLookup* saved = nullptr;
  const Keys* keys = nullptr;
};

absl::Status Lookup(const Cluster& cluster, std::span<const LookupInput> inputs,
                    const net::CallContext& context);

// What is behind a PooledLookup.
struct PooledState {
  std::shared_ptr<const RemoteTable> table;
  std::shared_ptr<const Plan> plan;
  std::vector<int64_t> offsets;
  std::vector<float> weights;
  PoolMode mode;
  Buffer rows;  // One for each distinct id.

  Bags bags() const { return {offsets, weights, mode}; }
};

}  // namespace rowbank::client
