// The steps that restoring a snapshot and restoring a backup have in common.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/engine/cluster.h"
#include "client/ops/staged_tables.h"
#include "rowbank/snapshot.h"

namespace rowbank::client {

// Returns the index in `tables` of each name or, with no names, all indexes. The error for a
// missing table begins with `source`, which is a phrase such as "snapshot 'best'".
absl::StatusOr<std::vector<size_t>> ChooseTables(std::span<const TableInfo> tables,
                                                 std::span<const std::string> names,
                                                 const std::string& source);

// Stages a table for each one that is to be restored. The caller fills the targets, and then calls
// Publish. If it is destroyed before that, nothing has changed. Only one thread may use it.
class Restoration {
 public:
  struct Target {
    size_t index;  // Among the source's tables.
    TableInfo source;
    std::shared_ptr<RemoteTable> staged;
  };

  // `source` names the snapshot or the backup in errors.
  Restoration(Cluster& cluster, std::string source)
      : cluster_(cluster), source_(std::move(source)), staging_(cluster) {}

  absl::Status Begin(std::span<const TableInfo> tables, const RestoreOptions& options,
                     const net::CallContext& context);
  const std::vector<Target>& targets() const { return targets_; }
  int64_t rows() const;
  // Sets the target's step on every shard, including those that have received no rows.
  absl::Status SetStep(const Target& target, const net::CallContext& context) const;

  // Returns DataLoss if a staged table does not have as many rows as its source.
  absl::StatusOr<std::vector<FoundTable>> Publish(const net::CallContext& context);

 private:
  absl::Status KeepReplaced(const net::CallContext& context) const;

  Cluster& cluster_;
  const std::string source_;
  StagedTables staging_;
  std::vector<Target> targets_;
  bool undoable_ = false;
};

}  // namespace rowbank::client
