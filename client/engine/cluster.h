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
#include "client/engine/remote_table.h"
#include "net/channels.h"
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

// `status` with the table's name in front, unless it has that: errors of the catalog and the shards
// name their table, and those of the transport do not.
absl::Status About(std::string_view name, const absl::Status& status);

// Thread-safe.
class Cluster {
 public:
  static absl::StatusOr<std::unique_ptr<Cluster>> Connect(std::string_view address,
                                                          const net::Dialer& dialer,
                                                          const net::CallContext& context,
                                                          Dtype wire_dtype = Dtype::kFloat32);

  // As it was at the start. Its id and its number of shards never change.
  const ShardMap& map() const { return map_; }
  std::shared_ptr<const ShardMap> latest_map() const { return channels_.map(); }
  // Their destinations are the shards.
  const net::Channels& channels() const { return channels_; }
  Dtype wire_dtype() const { return wire_dtype_; }

  absl::StatusOr<FoundTable> CreateTable(const TableSpec& spec, bool reset,
                                         const net::CallContext& context);
  // With no names, finds every table.
  absl::StatusOr<std::vector<FoundTable>> FindTables(std::span<const std::string> names,
                                                     const net::CallContext& context);
  absl::StatusOr<FoundTable> FindTable(std::string_view name, const net::CallContext& context);
  absl::Status DropTable(std::string_view name, const net::CallContext& context);

  absl::Status Scan(const RemoteTable& table,
                    const std::function<absl::Status(const RowBatch&)>& visit,
                    const net::CallContext& context) const;

  // Calls `method`, which takes a v1::ScanShardRequest, for every page of every shard. A page has
  // `row_bytes` for each row, and starts with their ids. `keys`, if not null, receives its keys.
  using PageVisitor = std::function<absl::Status(std::span<const int64_t>, const Buffer&)>;
  absl::Status ScanPages(const char* method, const RemoteTable& table, size_t row_bytes,
                         const PageVisitor& visit, const net::CallContext& context,
                         Keys* keys = nullptr) const;

  // Whether it holds on to the patterns of sparse variables, which a server has no memory for. Turn
  // that off before any other call.
  bool keeps_patterns() const { return keeps_patterns_; }
  void KeepNoPatterns() { keeps_patterns_ = false; }

  // The shard that decides about tables.
  static constexpr int kCoordinatorShard = 0;
  // The connection's one RemoteTable for the entry, with counts of zero.
  absl::StatusOr<FoundTable> Adopt(const v1::CatalogEntry& entry);
  // Adds every server's counts to the tables' infos.
  absl::Status Count(std::span<FoundTable> tables, const net::CallContext& context) const;

 private:
  Cluster(net::Channels channels, Dtype wire_dtype)
      : map_(*channels.map()), channels_(std::move(channels)), wire_dtype_(wire_dtype) {}

  absl::StatusOr<std::vector<FoundTable>> AskCatalog(std::span<const std::string> names,
                                                     const net::CallContext& context);

  const ShardMap map_;
  const net::Channels channels_;
  const Dtype wire_dtype_;
  bool keeps_patterns_ = true;
  absl::Mutex mutex_;
  absl::flat_hash_map<uint32_t, std::weak_ptr<RemoteTable>> tables_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::client
