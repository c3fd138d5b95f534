// Reading a sparse variable: its pattern, and the values in it. Errors name the table.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "client/engine/remote_table.h"
#include "client/engine/sparse_rows.h"
#include "client/engine/unsynced_points.h"
#include "rowbank/sparse.h"

namespace rowbank::client {

// The rows that a list of ids names, with their lengths and perhaps their columns.
struct Selection {
  static constexpr uint32_t kEmptyRow = UINT32_MAX;

  size_t LengthOf(uint32_t slot) const { return slot == kEmptyRow ? 0 : rows->lengths[slot]; }
  std::span<const int32_t> ColumnsOf(uint32_t slot) const {
    if (slot == kEmptyRow) return {};
    return std::span(*columns).subspan(rows->starts[slot], rows->lengths[slot]);
  }
  // Counts the entries of a row once for each time that the list names it.
  size_t ListedEntries() const;

  std::shared_ptr<const RowSet> rows;
  std::vector<uint32_t> slots;  // For each id of the list, its index in `rows`, or kEmptyRow.
  std::shared_ptr<const std::vector<int32_t>> columns;  // May be null unless they were asked for.
};

enum class Needs { kLengths, kColumns };

// Finds the rows in the cached pattern, or else asks the shards for them. Once such requests have
// cost as much as the whole pattern would, it loads that, if cluster.keeps_patterns().
absl::StatusOr<Selection> Select(const Cluster& cluster, RemoteTable& table,
                                 std::span<const int64_t> ids, Needs needs,
                                 const net::CallContext& context);

// Returns the whole pattern, and caches it in `table`.
absl::StatusOr<std::shared_ptr<const KnownPattern>> LoadPattern(const Cluster& cluster,
                                                                RemoteTable& table,
                                                                const net::CallContext& context);

// Hands `visit` the ids and lengths of the rows that have entries, page by page.
using PatternVisitor =
    std::function<absl::Status(std::span<const int64_t>, std::span<const uint32_t>)>;
absl::Status ScanPattern(const Cluster& cluster, const RemoteTable& table,
                         const PatternVisitor& visit, const net::CallContext& context);

// Hands `visit` all entries, some whole rows at a time, with their packed columns and values. It
// keeps no pattern, and leaves the servers' caches as they are.
using EntryVisitor =
    std::function<absl::Status(const RowSet&, std::span<const int32_t>, std::span<const float>)>;
absl::Status ScanEntries(const Cluster& cluster, const RemoteTable& table,
                         const EntryVisitor& visit, const net::CallContext& context);

// Bags are pooled from dense rows. Returns ResourceExhausted if `ids` of those would be too large.
absl::Status CheckPoolable(const RemoteTable& table, size_t ids);

// These three return wire::LostWritesError if a shard lacks one of the `unsynced` writes.

// `out` has room for every value, in CSR order.
absl::Status ReadAllValues(const Cluster& cluster, RemoteTable& table, std::span<float> out,
                           const net::CallContext& context, const UnsyncedPoints& unsynced = {});
absl::StatusOr<CsrRows> ReadCsr(const Cluster& cluster, RemoteTable& table,
                                std::span<const int64_t> ids, const net::CallContext& context,
                                const UnsyncedPoints& unsynced = {});
// Writes a row of dim floats for each id to `out`.
absl::Status ReadAsDense(const Cluster& cluster, RemoteTable& table, std::span<const int64_t> ids,
                         std::span<float> out, const net::CallContext& context,
                         const UnsyncedPoints& unsynced);

}  // namespace rowbank::client
