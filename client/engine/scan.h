// Scans, which read every stored row of a table, shard by shard.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "proto/rpcs.h"
#include "rowbank/call.h"
#include "rowbank/keys.h"

namespace rowbank::client {

// Some rows of one shard, in the order of their ids. An empty page is the end of the shard.
struct ScanPage {
  // Takes over the payload of `reply`, in which each row has an id and `value_bytes` of values.
  // Keeps about `max_bytes` at most, but at least one row, and points `request` at the next row.
  static absl::StatusOr<ScanPage> Take(const RemoteTable& table, size_t value_bytes,
                                       v1::ScanShardRequest& request, v1::ScanShardResponse& reply,
                                       size_t max_bytes = SIZE_MAX);

  std::span<const int64_t> ids() const {
    return {reinterpret_cast<const int64_t*>(payload.data()), rows};
  }
  template <typename T>
  std::span<const T> values() const {
    const size_t start = rows * sizeof(int64_t);
    return {reinterpret_cast<const T*>(&payload[start]), (payload.size() - start) / sizeof(T)};
  }

  size_t rows = 0;
  std::string payload;  // The ids, and then the values.
  Keys keys;            // Empty unless the table has string keys.
};

// Calls `method` for every page of every shard, and passes the page to `visit`. No request is in
// flight while `visit` runs, so it may block or make other calls.
absl::Status ScanPages(const Cluster& cluster,
                       wire::Rpc<v1::ScanShardRequest, v1::ScanShardResponse> method,
                       const RemoteTable& table, size_t value_bytes,
                       absl::FunctionRef<absl::Status(const ScanPage&)> visit,
                       const net::CallContext& context, bool as_stored = false);

// Implements Table::Scan.
// With `as_stored`, a batch's values are the bytes of whole rows, as core/row_layout.h has them.
absl::Status ScanRows(const Cluster& cluster, const RemoteTable& table,
                      const std::function<absl::Status(const RowBatch&)>& visit,
                      const net::CallContext& context, bool as_stored = false);

}  // namespace rowbank::client
