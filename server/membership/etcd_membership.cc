#include "server/services/cluster_service.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "proto/replication_protocol.h"
#include "server/cluster/planner.h"
#include "server/replication/member.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kAnswerTimeout = absl::Seconds(1);
constexpr int kAskedAtOnce = 32;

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
  ThreadPool(kAskedAtOnce).ParallelFor(replies.size(), [&](size_t i) {
    v1::ClusterStatus::Server& server = *out.mutable_servers(static_cast<int>(i));
    if (!server.up()) return;
    const absl::Status asked =
        context.links.Call(state.members(static_cast<int>(i)).id(), wire::kDescribeCopies, request,
                           replies[i], {kAnswerTimeout});
    server.set_error(Printable(std::string(asked.message())));
  });
  Copies copies;
  for (const v1::DescribeCopiesResponse& reply : replies) {
    for (const auto& copy : reply.copies()) copies[{reply.member(), copy.shard()}] = copy;
  }
  return copies;
}

// Returns its moves.
int ReportShard(const ClusterState& state, const Copies& copies, int index,
                v1::ClusterStatus::Shard& out) {
  const ShardState& shard = state.shards(index);
  const auto primary = copies.find({shard.in_sync(0), index});
  out.set_index(index);
  out.set_primary(AddressOf(state, shard.in_sync(0)));
  out.set_epoch(shard.epoch());
  out.set_serving(primary != copies.end() && primary->second.serving());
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

// A refusal is to rest on the latest state.
absl::Status Refresh(Member* member) {
  if (member == nullptr) {
    return absl::FailedPreconditionError(
        "shards move only in a cluster that was started with --etcd");
  }
  return member->context().registry.Poll().status();
}

absl::StatusOr<uint64_t> Change(Member* member, const Registry::Change& change) {
  RB_RETURN_IF_ERROR(Refresh(member));
  RB_ASSIGN_OR_RETURN(const StatePtr state, member->context().registry.Update(change));
  return state->version();
}

}  // namespace

v1::ClusterStatus StatusOfCluster(const Member& member) {
  const StatePtr state = member.context().registry.state();
  v1::ClusterStatus status;
  status.set_cluster_id(absl::StrFormat("%016x", member.cluster_id()));
  status.set_version(state->version());
  status.set_replicas(state->replicas());
  status.set_etcd_error(Printable(std::string(member.etcd_trouble().message())));
  const Copies copies = AskMembers(member.context(), *state, status);
  for (int index = 0; index < state->shards_size(); ++index) {
    status.set_moves(status.moves() + ReportShard(*state, copies, index, *status.add_shards()));
  }
  // A server that has just come up may have its share still to be planned.
  ClusterState planned = *state;
  status.set_moves(std::max<uint32_t>(status.moves(), Place(planned) ? 1 : 0));
  return status;
}

v1::ReplicationStatus Summarize(const Member& member) {
  const StatePtr state = member.context().registry.state();
  const auto count_shards_below = [&](int64_t copies) {
    return std::ranges::count_if(state->shards(), [&](const ShardState& shard) {
      return std::ranges::count_if(shard.in_sync(), [&](uint64_t id) { return IsUp(*state, id); }) <
             copies;
    });
  };
  v1::ReplicationStatus status;
  status.set_version(state->version());
  status.set_etcd_answers(member.etcd_trouble().ok());
  status.set_servers_down(std::ranges::count_if(
      state->members(), [](const MemberState& one) { return one.down_since_ms() != 0; }));
  status.set_shards_down(count_shards_below(1));
  status.set_shards_short_of_copies(count_shards_below(state->replicas()));
  return status;
}

v1::ClusterStatus StatusOfFixedCluster(const v1::ShardMap& map, const net::Dialer& dialer) {
  v1::ClusterStatus status;
  status.set_cluster_id(absl::StrFormat("%016x", map.cluster_id()));
  status.set_replicas(1);
  for (const std::string& address : map.servers()) status.add_servers()->set_address(address);
  const net::Channels channels({map.servers().begin(), map.servers().end()}, dialer);
  ThreadPool(kAskedAtOnce).ParallelFor(map.servers_size(), [&](size_t i) {
    const auto index = static_cast<int>(i);
    v1::ShardMap reply;
    const absl::Status asked =
        i == map.self() ? absl::OkStatus()
                        : channels.Call(index, wire::kGetShardMap, v1::GetShardMapRequest(), reply,
                                        {kAnswerTimeout});
    v1::ClusterStatus::Server& server = *status.mutable_servers(index);
    server.set_up(asked.ok());
    server.set_error(Printable(std::string(asked.message())));
    server.set_primaries(std::ranges::count(map.owners(), i));
    server.set_copies(server.primaries());
  });
  for (const uint32_t owner : map.owners()) {
    const v1::ClusterStatus::Server& server = status.servers(static_cast<int>(owner));
    v1::ClusterStatus::Shard& shard = *status.add_shards();
    shard.set_index(status.shards_size() - 1);
    shard.set_primary(server.address());
    shard.set_serving(server.up());
    v1::ClusterStatus::Copy& copy = *shard.add_copies();
    copy.set_server(server.address());
    copy.set_in_sync(true);
    if (server.up()) copy.set_lag(0);
  }
  return status;
}

absl::StatusOr<v1::DrainServerResponse> DrainServer(Member* member,
                                                    const v1::DrainServerRequest& request) {
  RB_ASSIGN_OR_RETURN(const uint64_t version, Change(member, [&](ClusterState& state) {
                        return Drain(state, request.address(), request.cancel());
                      }));
  v1::DrainServerResponse reply;
  reply.set_version(version);
  return reply;
}

absl::StatusOr<v1::RebalanceResponse> Rebalance(Member* member,
                                                const v1::RebalanceRequest& request) {
  RB_ASSIGN_OR_RETURN(const uint64_t version, Change(member, [&](ClusterState& state) {
                        return Rebalance(state, request.replicas());
                      }));
  v1::RebalanceResponse reply;
  reply.set_version(version);
  return reply;
}

absl::StatusOr<v1::PromoteCopiesResponse> PromoteCopies(Member* member) {
  RB_RETURN_IF_ERROR(Refresh(member));
  v1::DescribeCopiesRequest request;
  request.set_catalogs(true);
  v1::ClusterStatus asked;
  std::vector<CopyReport> reports;
  const MemberContext& context = member->context();
  for (const auto& [key, copy] : AskMembers(context, *context.registry.state(), asked, request)) {
    if (!copy.has_catalog_version()) continue;
    reports.push_back({key.second, key.first, copy.epoch(), copy.position(), copy.catalog_version(),
                       copy.last_generation()});
  }
  for (const v1::ClusterStatus::Server& server : asked.servers()) {
    if (!server.error().empty()) return absl::UnavailableError(server.error());
  }
  v1::PromoteCopiesResponse reply;
  const auto promote = [&](ClusterState& state) -> absl::Status {
    RB_ASSIGN_OR_RETURN(const std::vector<int> shards, Promote(state, reports));
    reply.mutable_shards()->Assign(shards.begin(), shards.end());
    return absl::OkStatus();
  };
  RB_ASSIGN_OR_RETURN(const uint64_t version, Change(member, promote));
  reply.set_version(version);
  if (!reply.shards().empty()) {
    LogWarning("promoted copies that were out of sync, of %d shards", reply.shards_size());
  }
  return reply;
}

}  // namespace rowbank::server
