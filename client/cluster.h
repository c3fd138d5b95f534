// A client's view of a cluster: where its shards are, and its catalog.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/channels.h"
#include "client/remote_table.h"
#include "rowbank/bank.h"

namespace rowbank::v1 {
class CatalogEntry;
}  // namespace rowbank::v1

namespace rowbank::client {

// A table with its counts as of now.
struct FoundTable {
  std::shared_ptr<RemoteTable> table;
  TableInfo info;
  bool existed = true;  // False if this call created it.
};

// Thread-safe.
class Cluster {
 public:
  static absl::StatusOr<std::unique_ptr<Cluster>> Connect(std::string_view address,
                                                          const Patience& patience);

  const ShardMap& map() const { return map_; }
  const Channels& channels() const { return channels_; }

  absl::StatusOr<FoundTable> CreateTable(const TableSpec& spec, bool reset,
                                         const Patience& patience);
  // With no names, finds every table.
  absl::StatusOr<std::vector<FoundTable>> FindTables(std::span<const std::string> names,
                                                     const Patience& patience);
  absl::StatusOr<FoundTable> FindTable(std::string_view name, const Patience& patience);
  absl::Status DropTable(std::string_view name, const Patience& patience);

  absl::Status Scan(const RemoteTable& table,
                    const std::function<absl::Status(const RowBatch&)>& visit,
                    const Patience& patience) const;

 private:
  Cluster(ShardMap map, Channels channels) : map_(std::move(map)), channels_(std::move(channels)) {}

  // The server of shard 0, which decides about tables.
  int decider() const { return map_.owners[0]; }
  absl::StatusOr<std::vector<FoundTable>> AskCatalog(std::span<const std::string> names,
                                                     const Patience& patience);
  absl::StatusOr<FoundTable> Adopt(const v1::CatalogEntry& entry);
  absl::Status Count(std::span<FoundTable> tables, const Patience& patience) const;

  const ShardMap map_;
  const Channels channels_;
  absl::Mutex mutex_;
  absl::flat_hash_map<uint32_t, std::weak_ptr<RemoteTable>> tables_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::client
