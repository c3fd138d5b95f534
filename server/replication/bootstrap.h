// How a data directory becomes, or shows that it is, a member of a cluster on etcd.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/cluster/registry.h"
#include "server/node/data_directory.h"
#include "server/config/options.h"

namespace rowbank::server {

struct Enrolment {
  std::unique_ptr<Registry> registry;  // It has a state.
  stored::Membership membership;       // As the directory now has it.
  uint64_t run = 0;
  // The copies have all that they had when the last run ended. Not so after a loss of power, or if
  // the directory has been put back to an older one.
  bool intact = false;
};

// InvalidArgument names the flag to mend.
absl::Status CheckEtcdOptions(const EtcdOptions& options);

// Founds the cluster if etcd has none, with the directory's shards if it is a lone server's. It
// waits for etcd until `interrupted`, which is Cancelled. The member is not up yet.
absl::StatusOr<Enrolment> Enrol(const ServerOptions& options, std::unique_ptr<Etcd> etcd,
                                DataDirectory& directory, const std::string& address,
                                const std::function<bool()>& interrupted);

// Repeats `attempt` for as long as it is Unavailable.
absl::Status AwaitEtcd(absl::FunctionRef<absl::Status()> attempt,
                       const std::function<bool()>& interrupted);

}  // namespace rowbank::server
