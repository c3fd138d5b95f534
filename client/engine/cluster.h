// A client's view of a cluster: the servers of its shards, and the tables of one namespace.
#pragma once

#include <cstdint>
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
#include "client/engine/table_uses.h"
#include "core/namespaces.h"
#include "core/status.h"
#include "net/channels.h"
#include "proto/rpcs.h"
#include "rowbank/call.h"
#include "rowbank/shard_map.h"

namespace rowbank::v1 {
class CatalogEntry;
}  // namespace rowbank::v1

namespace rowbank::client {

// A table that the catalog has returned, with its counts at that time.
struct FoundTable {
  std::shared_ptr<RemoteTable> table;
  TableInfo info;
  bool existed = true;  // False if this call created it.
  bool marked = false;  // As in v1::CountRowsResponse.
};

// Puts the table's name in front of `status`, unless the message has it already. The errors of the
// catalog and the shards name their table, but those of the transport do not.
absl::Status WithTableName(std::string_view name, const absl::Status& status);

// The error for a reply that parses, but cannot be the answer to its request.
absl::Status MalformedReply();

// Owns the channels to a cluster's servers, and creates, finds, renames and drops tables. Every
// operation in client/engine and client/ops runs on one. Thread-safe.
class Cluster {
 public:
  // Asks the server at `address` for the shard map. With an empty `namespace_name`, the namespace
  // is the one that the token is confined to, or else the default one.
  static absl::StatusOr<std::unique_ptr<Cluster>> Connect(std::string_view address,
                                                          const net::Dialer& dialer,
                                                          const net::CallContext& context,
                                                          Dtype wire_dtype = Dtype::kFloat32,
                                                          const std::string& namespace_name = "");
  // Returns a view of another namespace, on the same connections.
  std::unique_ptr<Cluster> InNamespace(const std::string& name) const;

  // The map at the time of connecting. Shards may move, but the cluster's id never changes.
  const ShardMap& map() const { return map_; }
  std::shared_ptr<const ShardMap> latest_map() const { return channels_.map(); }
  int shard_count() const { return static_cast<int>(map_.owners.size()); }
  // The destination of a call on these channels is a shard's index.
  const net::Channels& channels() const { return channels_; }
  std::string namespace_name() const { return NamespaceName(channels_.namespace_name()); }
  Dtype wire_dtype() const { return wire_dtype_; }
  TableUses& uses() const { return uses_; }

  absl::StatusOr<FoundTable> CreateTable(const TableSpec& spec, bool reset,
                                         const net::CallContext& context);
  // With no names, finds every table.
  absl::StatusOr<std::vector<FoundTable>> FindTables(std::span<const std::string> names,
                                                     const net::CallContext& context);
  absl::StatusOr<FoundTable> FindTable(std::string_view name, const net::CallContext& context);
  absl::Status DropTable(std::string_view name, const net::CallContext& context);
  // Does nothing if the table is gone already, even if another has its name.
  absl::Status DropTable(const RemoteTable& table, const net::CallContext& context) const;
  absl::StatusOr<FoundTable> RenameTable(std::string_view name, std::string_view new_name,
                                         const net::CallContext& context);

  // Sets the cluster's id in `request`, and sends it to the coordinator, which is the server of
  // shard 0 and makes all changes to the catalog.
  template <typename Request, typename Reply>
  absl::StatusOr<Reply> CallCoordinator(wire::Rpc<Request, Reply> method, Request request,
                                        const net::CallContext& context) const {
    request.set_cluster_id(map_.cluster_id);
    Reply reply;
    RB_RETURN_IF_ERROR(channels_.Call(0, method, request, reply, context));
    return reply;
  }

  // Returns this connection's one RemoteTable for the entry, with counts of zero.
  absl::StatusOr<FoundTable> Adopt(const v1::CatalogEntry& entry);
  // Asks every server for its counts of the tables, and adds them to each table's `info`.
  absl::Status Count(std::span<FoundTable> tables, const net::CallContext& context) const;

  // Whether the patterns of sparse variables are cached. A server's gateway has no memory to spare
  // for them, and calls KeepNoPatterns before any other method.
  bool keeps_patterns() const { return keeps_patterns_; }
  void KeepNoPatterns() { keeps_patterns_ = false; }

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
  mutable TableUses uses_{channels_, map_.cluster_id};
};

}  // namespace rowbank::client
