#include "server/replication/bootstrap.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/clock.h"
#include "core/identity.h"
#include "core/log.h"
#include "core/random.h"
#include "core/status.h"
#include "proto/replication_protocol.h"

namespace rowbank::server {
namespace {

constexpr int kDefaultReplicas = 2;

// An id that cannot be read is replaced by a random one, which matches no other.
std::string BootIdOrRandom() {
  const std::string id = BootId();
  return id.empty() ? absl::StrFormat("%016x", RandomId()) : id;
}

std::vector<uint64_t> IdentitiesOf(const ClusterState& state) {
  std::vector<uint64_t> identities;
  for (const ShardState& shard : state.shards()) identities.push_back(shard.identity());
  return identities;
}

ClusterState FirstState(const ServerOptions& options, const DataDirectory& directory,
                        uint64_t member, const std::string& address) {
  ClusterState state;
  state.set_format(kStateFormat);
  state.set_replicas(options.etcd.replicas.value_or(kDefaultReplicas));
  MemberState& creator = *state.add_members();
  creator.set_id(member);
  creator.set_address(address);
  creator.set_down_since_ms(absl::ToUnixMillis(absl::Now()));
  const bool has_shards = directory.has_shards();
  for (const uint64_t identity : directory.identities()) {
    ShardState& shard = *state.add_shards();
    shard.set_identity(identity);
    shard.set_epoch(has_shards ? 1 : 0);
    shard.add_in_sync(member);
    shard.add_wanted(member);
  }
  return state;
}

absl::Status OtherClusterError(const DataDirectory& directory) {
  return absl::FailedPreconditionError(absl::StrFormat(
      "%s has tables of its own, and etcd has another cluster. Only a cluster's first member can "
      "bring tables: start it before the others, or choose another --etcd-prefix",
      directory.path()));
}

absl::Status TakeIdentities(const ServerOptions& options, const ClusterState& state,
                            DataDirectory& directory) {
  if (options.shards && *options.shards != state.shards_size()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the cluster has %d shards, not --shards %d: the number is fixed when it first starts",
        state.shards_size(), *options.shards));
  }
  if (IdentitiesOf(state) == directory.identities()) return absl::OkStatus();
  if (directory.has_shards()) return OtherClusterError(directory);
  return directory.RecordIdentities(IdentitiesOf(state));
}

// From here on, a crash leaves the directory either intact or known not to be.
absl::Status BeginRun(const ServerOptions& options, DataDirectory& directory,
                      BootstrapResult& bootstrap) {
  const StatePtr state = bootstrap.registry->state();
  stored::Membership& membership = bootstrap.membership;
  const MemberState* const known = FindMember(*state, membership.member());
  const std::string boot = BootIdOrRandom();
  bootstrap.intact = known != nullptr && Has(membership.runs(), known->run()) &&
                     (membership.boot_id().empty() || membership.boot_id() == boot);
  if (!bootstrap.intact && known != nullptr && known->run() != 0) {
    LogWarning("%s may lack its last writes, after a loss of power or as an older copy",
               directory.path());
  }
  membership.clear_runs();
  if (bootstrap.intact) membership.add_runs(known->run());
  membership.add_runs(bootstrap.run = RandomId());
  // Otherwise the logs are synced as they are opened, and until then the last run's risk stays.
  if (!options.sync) membership.set_boot_id(boot);
  membership.set_state(state->SerializeAsString());
  return directory.RecordMembership(membership);
}

}  // namespace

absl::Status CheckEtcdOptions(const EtcdOptions& options) {
  if (options.endpoints.empty()) {
    const bool has_others = options.replicas || options.restore || !options.ca.empty() ||
                            !options.cert.empty() || !options.key.empty();
    return has_others ? absl::InvalidArgumentError(
                            "--replicas, --restore-etcd and the --etcd-* flags need --etcd")
                      : absl::OkStatus();
  }
  if (const int replicas = options.replicas.value_or(1);
      replicas < 1 || replicas > wire::kMaxReplicas) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--replicas must be from 1 to %d, not %d", wire::kMaxReplicas, replicas));
  }
  if (options.failover_after < absl::Seconds(2) || options.failover_after > absl::Hours(1)) {
    return absl::InvalidArgumentError("--failover-after must be from 2s to 1h");
  }
  if (options.rebuild_after < absl::ZeroDuration()) {
    return absl::InvalidArgumentError("--rebuild-after cannot be negative");
  }
  return absl::OkStatus();
}

absl::Status AwaitEtcd(absl::FunctionRef<absl::Status()> attempt,
                       const std::function<bool()>& interrupted) {
  for (absl::Time next_note = SteadyNow() + absl::Seconds(1);;
       absl::SleepFor(absl::Milliseconds(100))) {
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    if (interrupted && interrupted()) return absl::CancelledError("interrupted");
    if (SteadyNow() < next_note) continue;
    LogInfo("waiting for %s", status.message());
    next_note = SteadyNow() + absl::Seconds(30);
  }
}

absl::StatusOr<BootstrapResult> Bootstrap(const ServerOptions& options, std::unique_ptr<Etcd> etcd,
                                          DataDirectory& directory, const std::string& address,
                                          const std::function<bool()>& interrupted) {
  BootstrapResult bootstrap = {.membership = directory.membership().value_or(stored::Membership())};
  stored::Membership& membership = bootstrap.membership;
  const bool is_new = membership.state().empty();
  StatePtr saved;
  if (!is_new) {
    RB_ASSIGN_OR_RETURN(ClusterState parsed, ParseState(membership.state()));
    saved = std::make_shared<ClusterState>(std::move(parsed));
  } else if (options.etcd.restore) {
    return absl::FailedPreconditionError("--restore-etcd needs the directory of a member");
  }
  bootstrap.registry =
      std::make_unique<Registry>(std::move(etcd), options.etcd.prefix, saved, options.etcd.restore);
  Registry& registry = *bootstrap.registry;
  const auto read = [&] {
    return AwaitEtcd([&] { return registry.Poll().status(); }, interrupted);
  };
  RB_RETURN_IF_ERROR(read());

  if (membership.member() == 0) {
    const bool blank = directory.is_blank();
    if (!blank && registry.state() != nullptr) return OtherClusterError(directory);
    if (blank) RB_RETURN_IF_ERROR(directory.BeginShards());
    membership.set_member(RandomId());
    RB_RETURN_IF_ERROR(directory.RecordMembership(membership));
    if (blank) RB_RETURN_IF_ERROR(directory.FinishShards());
  }
  while (registry.state() == nullptr) {
    const ClusterState first = FirstState(options, directory, membership.member(), address);
    RB_RETURN_IF_ERROR(AwaitEtcd([&] { return registry.Found(first); }, interrupted));
    RB_RETURN_IF_ERROR(read());
  }
  const StatePtr state = registry.state();
  RB_RETURN_IF_ERROR(TakeIdentities(options, *state, directory));
  if (options.etcd.replicas && *options.etcd.replicas != state->replicas()) {
    LogWarning(
        "the cluster keeps %d copies, and --replicas %d counts only for a new one: change that "
        "with `rowbank cluster rebalance --replicas N`",
        state->replicas(), *options.etcd.replicas);
  }
  RB_RETURN_IF_ERROR(BeginRun(options, directory, bootstrap));
  return bootstrap;
}

}  // namespace rowbank::server
