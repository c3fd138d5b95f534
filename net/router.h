// Maps each destination to the link to its server.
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

// Whether the map has a valid number of shards, and all of its indexes of servers are in range.
bool IsWellFormed(const v1::ShardMap& map);

// One version of the shard map, with a link to each server. It does not change once it is shared.
struct RoutingTable {
  ShardMap map;
  uint64_t version = 0;                           // It is 0 if shards never move.
  std::vector<std::shared_ptr<Link>> links = {};  // By server.
  // Other servers to ask for a newer map: first the one through which the cluster was reached, and
  // then those that most recently left the map.
  std::vector<std::shared_ptr<Link>> others = {};
};

// Holds the current RoutingTable, and replaces it when a newer map arrives. Thread-safe.
class Router {
 public:
  Router(std::vector<std::string> addresses, Dialer dialer);
  // `entry`, if not null, has only the server that returned the map. Its link is reused.
  Router(const v1::ShardMap& map, Dialer dialer, const RoutingTable* entry);

  const Dialer& dialer() const { return dialer_; }
  std::shared_ptr<const RoutingTable> routes() const;
  // Switches to `map` if it is a newer map of the same cluster.
  void Adopt(const v1::ShardMap& map);

 private:
  // Fills in routes.links, reusing the links of `known`, which may be null, where it can.
  void Connect(RoutingTable& routes, const RoutingTable* known) const;

  const Dialer dialer_;
  mutable absl::Mutex mutex_;
  std::shared_ptr<const RoutingTable> routes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::net
