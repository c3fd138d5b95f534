// Which connection leads to which destination.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "net/link.h"
#include "rowbank/shard_map.h"

namespace rowbank::v1 {
class ShardMap;
}  // namespace rowbank::v1

namespace rowbank::net {

bool IsWellFormed(const v1::ShardMap& map);

// One version of the map. Its `owners` have the server of each destination.
struct RoutingTable {
  ShardMap map;
  uint64_t version = 0;                           // 0 if it never changes.
  std::vector<std::shared_ptr<Link>> links = {};  // By server.
  // Who else may know where the shards have gone: the server by which the cluster was reached, and
  // then the latest of those that earlier maps had.
  std::vector<std::shared_ptr<Link>> others = {};
};

// Thread-safe.
class Router {
 public:
  Router(std::vector<std::string> addresses, Dialer dialer);
  // `entry` is null, or has the one server that gave the map.
  Router(const v1::ShardMap& map, Dialer dialer, const RoutingTable* entry);

  const Dialer& dialer() const { return dialer_; }
  std::shared_ptr<const RoutingTable> routes() const;
  // Ignores a map that is not a later one of the same cluster.
  void Adopt(const v1::ShardMap& map);

 private:
  // It takes over the connections of `known` whose addresses are still there.
  void Connect(RoutingTable& routes, const RoutingTable* known) const;

  const Dialer dialer_;
  mutable absl::Mutex mutex_;
  std::shared_ptr<const RoutingTable> routes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::net
