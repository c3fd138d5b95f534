// What the restores of a snapshot and of a backup share.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/engine/cluster.h"
#include "client/engine/staged_tables.h"
#include "rowbank/snapshot.h"

namespace rowbank::client {

// The index in `tables` of each name or, with no names, all indexes. `source` is what has the
// tables, such as "snapshot 'best'", for the error that names those that it lacks.
absl::StatusOr<std::vector<size_t>> ChooseTables(std::span<const TableInfo> tables,
                                                 std::span<const std::string> names,
                                                 const std::string& source);

// Makes a draft for each table that is to be restored, and publishes them once they are full. If
// it is destroyed before that, nothing has changed. For one thread.
class Restoration {
 public:
  struct Target {
    size_t index;  // Among the source's tables.
    TableInfo source;
    std::shared_ptr<RemoteTable> draft;
  };

  // `source` is as for ChooseTables.
  Restoration(Cluster& cluster, std::string source)
      : cluster_(cluster), source_(std::move(source)), drafts_(cluster) {}

  absl::Status Begin(std::span<const TableInfo> tables, const RestoreOptions& options,
                     const net::CallContext& context);
  const std::vector<Target>& targets() const { return targets_; }
  int64_t rows() const;
  // Gives every shard the target's step, as each page of rows does.
  absl::Status SetStep(const Target& target, const net::CallContext& context) const;

  // DataLoss if a draft has not come to hold as many rows as its source has.
  absl::StatusOr<std::vector<FoundTable>> Publish(const net::CallContext& context);

 private:
  Cluster& cluster_;
  const std::string source_;
  StagedTables drafts_;
  std::vector<Target> targets_;
};

}  // namespace rowbank::client
