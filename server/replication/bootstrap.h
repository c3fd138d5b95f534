// How a data directory becomes, or shows that it is, a member of a cluster on etcd.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/cluster/registry.h"
#include "server/config/options.h"
#include "server/node/data_directory.h"

namespace rowbank::server {

struct BootstrapResult {
  std::unique_ptr<Registry> registry;  // It has read the cluster's state.
  stored::Membership membership;       // As the directory now has it.
  uint64_t run = 0;
  // False if the replicas are known to be at risk of lacking writes: after a loss of power with
  // --no-sync, or if the directory is a copy from an earlier run.
  bool intact = false;
};

// Returns InvalidArgument, which names the flag, if the flags do not fit together.
absl::Status CheckEtcdOptions(const EtcdOptions& options);

// Reads the cluster's state and checks the directory against it. If etcd has no cluster, this
// creates one, with the directory's shards if it is a lone server's. It waits for etcd, and returns
// Cancelled once `interrupted`. It does not yet mark the server as up.
absl::StatusOr<BootstrapResult> Bootstrap(const ServerOptions& options, std::unique_ptr<Etcd> etcd,
                                          DataDirectory& directory, const std::string& address,
                                          const std::function<bool()>& interrupted);

// Repeats `attempt` for as long as it is Unavailable.
absl::Status AwaitEtcd(absl::FunctionRef<absl::Status()> attempt,
                       const std::function<bool()>& interrupted);

}  // namespace rowbank::server
