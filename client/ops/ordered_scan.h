// A dense table's rows in the order of their ids, whatever the shards.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/engine/cluster.h"
#include "rowbank/keys.h"

namespace rowbank::client {

// Some rows, in memory of their own.
struct OwnedRows {
  RowBatch view() const { return {ids, values, keys.empty() ? nullptr : &keys}; }

  std::vector<int64_t> ids;
  std::vector<float> values;
  Keys keys;
};

// As Cluster::Scan, which evicts nothing from the caches. With `every_row`, the rows of a bounded
// table that are not stored come too, as a lookup gives them. `visit` may swap its rows for others.
absl::Status ScanInOrder(const Cluster& cluster, const RemoteTable& table, bool every_row,
                         absl::FunctionRef<absl::Status(OwnedRows&)> visit,
                         const net::CallContext& context);

}  // namespace rowbank::client
