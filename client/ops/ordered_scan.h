// Reads a dense table in the order of its ids, by merging the scans of all shards.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/engine/cluster.h"
#include "rowbank/keys.h"

namespace rowbank::client {

// A RowBatch that owns its memory.
struct OwnedRows {
  RowBatch view() const { return {ids, values, keys.empty() ? nullptr : &keys}; }

  std::vector<int64_t> ids;
  std::vector<float> values;
  Keys keys;
};

// Passes the stored rows to `visit` in batches, without evicting anything from the servers' caches.
// With `every_row`, the unwritten rows of a bounded table are included with their initial values.
// `visit` may keep a batch by swapping it with another.
absl::Status ScanInOrder(const Cluster& cluster, const RemoteTable& table, bool every_row,
                         absl::FunctionRef<absl::Status(OwnedRows&)> visit,
                         const net::CallContext& context);

}  // namespace rowbank::client
