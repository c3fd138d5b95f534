// Rates over a cluster, from the counts of each server's GetStatus.
#pragma once

#include <string>
#include <vector>

#include "core/thread_pool.h"
#include "net/channels.h"
#include "rowbank/shard_map.h"
#include "rowbank/v1/activity.pb.h"
#include "rowbank/v1/server.pb.h"

namespace rowbank::client {

// Turns successive readings of the servers' counters into rates, for `rowbank top` and the status
// page. One thread may use it at a time.
class ActivityMeter {
 public:
  // With an empty `namespace_name`, it covers the tables of all namespaces that the token may see.
  ActivityMeter(const ShardMap& map, const net::Dialer& dialer,
                const std::string& namespace_name = "")
      : cluster_id_(map.cluster_id),
        channels_(net::Channels(map.servers, dialer).InNamespace(namespace_name)),
        last_(map.servers.size()) {}

  // Asks all servers at once what each has done since it last answered, or since it started. One
  // that does not answer in time gets an error of its own.
  v1::Activity Sample(const net::CallContext& context);

 private:
  // Updates the list of servers from server `asked`, which has a newer shard map.
  void FollowMembers(int asked, const net::CallContext& context);

  const uint64_t cluster_id_;
  uint64_t version_ = 0;
  net::Channels channels_;
  std::vector<v1::ServerStatus> last_;
  ThreadPool pool_{32};
};

// Returns as much of `activity` as a token that is confined to the namespace may see.
v1::Activity ConfinedTo(const std::string& namespace_name, const v1::Activity& activity);

}  // namespace rowbank::client
