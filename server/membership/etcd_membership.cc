#include "server/membership/etcd_membership.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "core/thread_pool.h"
#include "proto/rpcs.h"
#include "server/cluster/planner.h"
#include "server/cluster/promotion.h"
#include "server/replication/bootstrap.h"

namespace rowbank::server {
namespace {

// By member and shard.
using Copies = std::map<std::pair<uint64_t, int>, v1::DescribeCopiesResponse::Copy>;

Copies AskMembers(const MemberContext& context, const ClusterState& state, v1::ClusterStatus& out,
                  const v1::DescribeCopiesRequest& request = {}) {
  std::vector<v1::DescribeCopiesResponse> replies(state.members_size());
  for (const MemberState& member : state.members()) {
    v1::ClusterStatus::Server& server = *out.add_servers();
    server.set_address(member.address());
    server.set_up(IsUp(state, member.id()));
    server.set_draining(member.draining());
    for (const ShardState& shard : state.shards()) {
      server.set_primaries(server.primaries() + (shard.in_sync(0) == member.id() ? 1 : 0));
      server.set_copies(server.copies() + (Has(shard.in_sync(), member.id()) ? 1 : 0));
    }
  }
  ThreadPool(Membership::kAskedAtOnce).ParallelFor(replies.size(), [&](size_t i) {
    v1::ClusterStatus::Server& server = *out.mutable_servers(static_cast<int>(i));
    if (!server.up()) return;
    const absl::Status asked =
        context.members.Call(state.members(static_cast<int>(i)).id(), wire::kDescribeCopies,
                             request, replies[i], {Membership::kAnswerTimeout});
    server.set_error(Printable(std::string(asked.message())));
  });
  Copies copies;
  for (const v1::DescribeCopiesResponse& reply : replies) {
    for (const auto& copy : reply.copies()) copies[{reply.member(), copy.shard()}] = copy;
  }
  return copies;
}

// Returns how many moves the shard has yet to make.
int ReportShard(const ClusterState& state, const Copies& copies, int index,
                v1::ClusterStatus::Shard& out) {
  const ShardState& shard = state.shards(index);
  const auto primary = copies.find({shard.in_sync(0), index});
  out.set_index(index);
  out.set_primary(AddressOf(state, shard.in_sync(0)));
  out.set_epoch(shard.epoch());
  out.set_serving(primary != copies.end() && primary->second.serving());
  if (primary != copies.end()) out.set_problem(primary->second.problem());
  int moves = 0;
  if (shard.wanted(0) != shard.in_sync(0)) {
    out.set_next_primary(AddressOf(state, shard.wanted(0)));
    ++moves;
  }
  MemberIds members = shard.in_sync();
  for (const uint64_t member : shard.wanted()) {
    if (!Has(members, member)) members.Add(member);
  }
  for (const uint64_t member : members) {
    v1::ClusterStatus::Copy& copy = *out.add_copies();
    copy.set_server(AddressOf(state, member));
    copy.set_in_sync(Has(shard.in_sync(), member));
    copy.set_leaving(!Has(shard.wanted(), member));
    moves += copy.leaving() || !copy.in_sync() ? 1 : 0;
    if (primary == copies.end()) continue;
    const uint64_t head = primary->second.position();
    if (const auto own = copies.find({member, index}); own != copies.end()) {
      copy.set_lag(head - std::min(head, own->second.position()));
    }
    if (primary->second.joiner() == member) {
      copy.set_bytes_sent(primary->second.bytes_sent());
      copy.set_bytes_left(primary->second.bytes_left());
    }
  }
  return moves;
}

// Changes the state in etcd, and fills in the reply's version. It polls first, so that a refusal
// rests on the latest state.
template <typename Reply>
absl::StatusOr<Reply> ChangeState(Registry& registry, const Registry::Change& change) {
  RB_RETURN_IF_ERROR(registry.Poll().status());
  RB_ASSIGN_OR_RETURN(const StatePtr state, registry.Update(change));
  Reply reply;
  reply.set_version(state->version());
  return reply;
}

}  // namespace

absl::Status EtcdMembership::Join(const std::function<bool()>& interrupted) {
  const ServerOptions& options = host_.options;
  const std::string address = options.advertise.empty() ? host_.address : options.advertise;
  RB_ASSIGN_OR_RETURN(BootstrapResult bootstrap,
                      Bootstrap(options, std::move(etcd_), host_.directory, address, interrupted));
  RB_RETURN_IF_ERROR(PlanCache());
  const size_t count = PossibleShards().size();
  shards_ = std::make_unique<LocalShards>(host_.directory, options, host_.memory, count);
  replicas_ =
      std::make_unique<ReplicaManager>(std::move(bootstrap), options, address, host_.directory,
                                       *shards_, host_.dialer, host_.watchdog);
  RB_RETURN_IF_ERROR(replicas_->Join(interrupted));
  LogInfo("joined cluster %016x of %d shards as %s, with %s of row cache%s", cluster_id(), count,
          address, FormatBytes(host_.memory.cache_per_shard * count),
          options.sync ? ", syncing every write" : ", without syncing");
  return absl::OkStatus();
}

void EtcdMembership::Leave() {
  if (replicas_ != nullptr) replicas_->Stop();
}

absl::Status EtcdMembership::Close() {
  RB_RETURN_IF_ERROR(Membership::Close());
  return replicas_ != nullptr ? replicas_->RecordCleanStop() : absl::OkStatus();
}

void EtcdMembership::Halt() {
  if (replicas_ != nullptr) replicas_->Halt();
}

absl::Status EtcdMembership::failure() const {
  return replicas_ != nullptr ? replicas_->failure() : absl::OkStatus();
}

v1::ClusterStatus EtcdMembership::GetClusterStatus() const {
  const StatePtr state = replicas_->context().registry.state();
  v1::ClusterStatus status;
  status.set_cluster_id(absl::StrFormat("%016x", cluster_id()));
  status.set_version(state->version());
  status.set_replicas(state->replicas());
  status.set_etcd_error(Printable(std::string(replicas_->etcd_status().message())));
  const Copies copies = AskMembers(replicas_->context(), *state, status);
  for (int index = 0; index < state->shards_size(); ++index) {
    status.set_moves(status.moves() + ReportShard(*state, copies, index, *status.add_shards()));
  }
  // A server that has just come up may have its share still to be planned.
  ClusterState planned = *state;
  status.set_moves(std::max<uint32_t>(status.moves(), Place(planned) ? 1 : 0));
  return status;
}

absl::Status EtcdMembership::CheckReady() const {
  RB_RETURN_IF_ERROR(Membership::CheckReady());
  return replicas_->readiness();
}

void EtcdMembership::ReportReplication(v1::ServerStatus& out) const {
  const StatePtr state = replicas_->context().registry.state();
  const auto count_shards_below = [&](int64_t copies) {
    return std::ranges::count_if(state->shards(), [&](const ShardState& shard) {
      return std::ranges::count_if(shard.in_sync(), [&](uint64_t id) { return IsUp(*state, id); }) <
             copies;
    });
  };
  v1::ReplicationStatus& status = *out.mutable_replication();
  status.set_version(state->version());
  status.set_etcd_answers(replicas_->etcd_status().ok());
  status.set_servers_down(std::ranges::count_if(
      state->members(), [](const MemberState& one) { return one.down_since_ms() != 0; }));
  status.set_shards_down(count_shards_below(1) + replicas_->CountBlocked());
  status.set_shards_short_of_copies(count_shards_below(state->replicas()));
}

absl::StatusOr<v1::DrainServerResponse> EtcdMembership::DrainServer(
    const v1::DrainServerRequest& request) {
  return ChangeState<v1::DrainServerResponse>(
      replicas_->context().registry,
      [&](ClusterState& state) { return Drain(state, request.address(), request.cancel()); });
}

absl::StatusOr<v1::RebalanceResponse> EtcdMembership::Rebalance(
    const v1::RebalanceRequest& request) {
  return ChangeState<v1::RebalanceResponse>(
      replicas_->context().registry,
      [&](ClusterState& state) { return server::Rebalance(state, request.replicas()); });
}

absl::StatusOr<v1::PromoteCopiesResponse> EtcdMembership::PromoteCopies(
    const v1::PromoteCopiesRequest& request) {
  const MemberContext& context = replicas_->context();
  RB_RETURN_IF_ERROR(context.registry.Poll().status());
  v1::DescribeCopiesRequest question;
  question.set_catalogs(true);
  v1::ClusterStatus asked;
  std::vector<CopyReport> reports;
  for (const auto& [key, copy] : AskMembers(context, *context.registry.state(), asked, question)) {
    if (!copy.has_catalog_version()) continue;
    reports.push_back({key.second, key.first, copy.epoch(), copy.position(), copy.catalog_version(),
                       copy.last_generation(), copy.blocked(), copy.forked()});
  }
  for (const v1::ClusterStatus::Server& server : asked.servers()) {
    if (!server.error().empty()) return absl::UnavailableError(server.error());
  }
  std::vector<int> shards;
  const auto promote = [&](ClusterState& state) -> absl::Status {
    RB_ASSIGN_OR_RETURN(shards, Promote(state, reports, request.server()));
    return absl::OkStatus();
  };
  RB_ASSIGN_OR_RETURN(auto reply,
                      ChangeState<v1::PromoteCopiesResponse>(context.registry, promote));
  reply.mutable_shards()->Assign(shards.begin(), shards.end());
  if (!reply.shards().empty()) {
    LogWarning("promoted copies that were out of sync, of %d shards", reply.shards_size());
  }
  return reply;
}

}  // namespace rowbank::server
