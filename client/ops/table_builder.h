// Builds a table from parts of others, and then makes it appear in one step.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "client/ops/staged_tables.h"
#include "rowbank/keys.h"
#include "rowbank/v1/snapshot_shards.pb.h"

namespace rowbank::client {

// Call Begin, then fill staged() by any of the other methods or by ordinary writes, and then call
// Publish. If the builder is destroyed before that, nothing has changed. One thread may use it at a
// time. The cluster must outlive it.
class TableBuilder {
 public:
  explicit TableBuilder(Cluster& cluster) : cluster_(cluster), staging_(cluster) {}

  // The new table is to take the place of `replaced`, to which writes wait from now on. If that is
  // null, its name must be free.
  absl::Status Begin(TableSpec spec, const RemoteTable* replaced, bool temporary,
                     const net::CallContext& context);
  const std::shared_ptr<RemoteTable>& staged() const { return staged_; }

  // Copies a portion of each row of a live table or a snapshot's, and returns that table's step.
  absl::StatusOr<int64_t> Copy(const RemoteTable& source, v1::RowPortion portion,
                               const net::CallContext& context);
  // Takes all but the values from `rows`, which has a stored row for each of the distinct `ids`. A
  // table of string keys needs their `keys`.
  absl::Status LoadState(std::span<const int64_t> ids, const Keys* keys, std::string_view rows,
                         const net::CallContext& context);

  absl::StatusOr<FoundTable> Publish(int64_t step, const net::CallContext& context);

 private:
  absl::Status Hold(const RemoteTable& table, const net::CallContext& context);
  absl::StatusOr<int64_t> CopyFrom(const std::string& snapshot, const RemoteTable& source,
                                   v1::RowPortion portion, const net::CallContext& context);

  Cluster& cluster_;
  StagedTables staging_;
  std::shared_ptr<RemoteTable> staged_;
  bool temporary_ = false;
};

}  // namespace rowbank::client
