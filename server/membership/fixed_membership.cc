#include "server/membership/fixed_membership.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/clock.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "core/thread_pool.h"
#include "proto/frame.h"
#include "proto/rpcs.h"

namespace rowbank::server {
namespace {

absl::Status MergeIdentities(const Placement& placement, int peer, const v1::MeetResponse& reply,
                             std::vector<uint64_t>& identities) {
  if (reply.server_index() != peer || reply.server_count() != placement.size() ||
      reply.identities_size() != identities.size()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "it is server %d of %d with %d shards, where this one expects server %d of %d with %d: "
        "give every server the same --peers, in the same order, and the same --shards",
        reply.server_index() + 1, reply.server_count(), reply.identities_size(), peer + 1,
        placement.size(), identities.size()));
  }
  for (int shard = 0; shard < reply.identities_size(); ++shard) {
    const uint64_t theirs = reply.identities(shard);
    if (theirs == 0) continue;
    if (identities[shard] != 0 && identities[shard] != theirs) {
      const int owner = placement.OwnerOf(shard);
      return absl::DataLossError(absl::StrFormat(
          "the cluster already has a shard %d, and it is not the one in the data directory of %s, "
          "which must be blank or replaced. Start that server on its own data, or every server on "
          "a blank directory",
          shard, owner == placement.self ? "this server" : placement.servers[owner]));
    }
    identities[shard] = theirs;
  }
  return absl::OkStatus();
}

// Returns the identity of every shard, given this server's. It waits for as long as that takes.
absl::StatusOr<std::vector<uint64_t>> MeetPeers(const Placement& placement,
                                                const net::Channels& peers,
                                                std::vector<uint64_t> identities,
                                                const std::function<bool()>& interrupted) {
  std::vector<int> others(placement.size());
  std::iota(others.begin(), others.end(), 0);
  std::erase(others, placement.self);
  absl::Duration timeout = absl::Seconds(2);
  while (std::ranges::count(identities, 0) > 0) {
    net::Broadcast exchange(others, v1::MeetRequest(),
                            [&](size_t i, const grpc::ByteBuffer& bytes) {
                              v1::MeetResponse reply;
                              RB_RETURN_IF_ERROR(wire::Decode(bytes, reply));
                              return MergeIdentities(placement, others[i], reply, identities);
                            });
    const absl::Status met = peers.Run(wire::kMeet, exchange, {timeout, interrupted});
    if (!absl::IsDeadlineExceeded(met)) {
      RB_RETURN_IF_ERROR(met);
      continue;
    }
    LogInfo("waiting for the other servers: %s", met.message());
    timeout = absl::Seconds(30);
  }
  return identities;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Membership>> FixedMembership::Create(const Host& host) {
  std::unique_ptr<FixedMembership> membership(new FixedMembership(host));
  RB_RETURN_IF_ERROR(membership->PlanCache());
  return std::unique_ptr<Membership>(std::move(membership));
}

absl::Status FixedMembership::Recover() {
  const absl::Time start = SteadyNow();
  const bool blank = host_.directory.is_blank();
  const std::vector<int> own = PossibleShards();
  shards_ = std::make_unique<LocalShards>(host_.directory, host_.options, host_.memory, own.size());
  RB_RETURN_IF_ERROR(shards_->OpenFixed(own));
  LogInfo("%s %d of %d shards in %s in %.2f s, with %s of row cache%s", blank ? "made" : "opened",
          own.size(), shards_->count(), host_.directory.path(),
          absl::ToDoubleSeconds(SteadyNow() - start),
          FormatBytes(host_.memory.cache_per_shard * own.size()),
          host_.options.sync ? ", syncing every write" : ", without syncing");
  recovered_ = true;
  return absl::OkStatus();
}

absl::Status FixedMembership::Join(const std::function<bool()>& interrupted) {
  const Placement& placement = host_.placement;
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> identities,
                      MeetPeers(placement, net::Channels(placement.servers, host_.dialer),
                                host_.directory.identities(), interrupted));
  if (identities != host_.directory.identities()) {
    RB_RETURN_IF_ERROR(host_.directory.RecordIdentities(identities));
  }
  map_.set_cluster_id(ClusterIdOf(identities));
  map_.set_self(placement.self);
  map_.mutable_servers()->Assign(placement.servers.begin(), placement.servers.end());
  if (host_.options.peers.empty() && host_.options.advertise.empty()) {
    map_.set_servers(0, host_.address);
  }
  for (int shard = 0; shard < static_cast<int>(identities.size()); ++shard) {
    map_.add_owners(placement.OwnerOf(shard));
  }
  peers_ = std::make_unique<net::Channels>(map_, host_.dialer);
  return absl::OkStatus();
}

absl::Status FixedMembership::StartingError() const {
  return absl::UnavailableError(recovered_ ? "it is waiting to meet the other servers of --peers"
                                           : "it is starting");
}

absl::StatusOr<v1::MeetResponse> FixedMembership::Meet() const {
  if (!recovered_) return absl::UnavailableError("it is starting");
  v1::MeetResponse reply;
  reply.set_server_index(host_.placement.self);
  reply.set_server_count(host_.placement.size());
  for (const uint64_t identity : host_.directory.identities()) reply.add_identities(identity);
  return reply;
}

v1::ClusterStatus FixedMembership::GetClusterStatus() const {
  v1::ClusterStatus status;
  status.set_cluster_id(absl::StrFormat("%016x", map_.cluster_id()));
  status.set_replicas(1);
  for (const std::string& address : map_.servers()) status.add_servers()->set_address(address);
  const net::Channels channels({map_.servers().begin(), map_.servers().end()}, host_.dialer);
  ThreadPool(kAskedAtOnce).ParallelFor(map_.servers_size(), [&](size_t i) {
    const auto index = static_cast<int>(i);
    v1::ShardMap reply;
    const absl::Status asked =
        i == map_.self() ? absl::OkStatus()
                         : channels.Call(index, wire::kGetShardMap, v1::GetShardMapRequest(), reply,
                                         {kAnswerTimeout});
    v1::ClusterStatus::Server& server = *status.mutable_servers(index);
    server.set_up(asked.ok());
    server.set_error(Printable(std::string(asked.message())));
    server.set_primaries(std::ranges::count(map_.owners(), i));
    server.set_copies(server.primaries());
  });
  for (const uint32_t owner : map_.owners()) {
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

}  // namespace rowbank::server
