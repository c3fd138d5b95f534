// Which server has which shard.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/config/options.h"

namespace rowbank::server {

// A fixed list of servers, to which the shards are assigned round-robin. A lone server is a list of
// one. So is a member of a cluster on etcd, since etcd places its shards instead.
struct Placement {
  // Finds this server among --peers. An error is InvalidArgument, and names the flag.
  static absl::StatusOr<Placement> FromOptions(const ServerOptions& options);

  int size() const { return static_cast<int>(servers.size()); }
  int OwnerOf(int shard) const { return shard % size(); }
  // The shards of this server, out of so many.
  std::vector<int> OwnShards(int shards) const;

  std::vector<std::string> servers;
  int self = 0;
  bool on_etcd = false;
};

// Derives the cluster's id from the random ids of all its shards, so every server gets the same.
uint64_t ClusterIdOf(std::span<const uint64_t> identities);

}  // namespace rowbank::server
