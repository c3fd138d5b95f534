// Which server has which shard.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/config/options.h"

namespace rowbank::server {

// A fixed list of servers, over which the shards are dealt in turn. A lone server is a list of one.
// So is a member of a cluster on etcd, whose shards are placed there instead.
struct Placement {
  // Finds this server among --peers. InvalidArgument says which flag to mend.
  static absl::StatusOr<Placement> FromOptions(const ServerOptions& options);

  int size() const { return static_cast<int>(servers.size()); }
  int OwnerOf(int shard) const { return shard % size(); }
  // The shards of this server, out of so many.
  std::vector<int> OwnShards(int shards) const;
  std::vector<int> OtherServers() const;

  std::vector<std::string> servers;
  int self = 0;
  bool on_etcd = false;
};

}  // namespace rowbank::server
