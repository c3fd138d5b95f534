#include "server/coordinator/peer_handshake.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "core/log.h"
#include "core/status.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::server {
namespace {

absl::Status Merge(const Placement& placement, int peer, const v1::MeetResponse& reply,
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

}  // namespace

absl::StatusOr<std::vector<uint64_t>> MeetPeers(const Placement& placement,
                                                const net::Channels& peers,
                                                std::vector<uint64_t> identities,
                                                const std::function<bool()>& interrupted) {
  const std::vector<int> others = placement.OtherServers();
  absl::Duration timeout = absl::Seconds(2);
  while (std::ranges::count(identities, 0) > 0) {
    net::Broadcast exchange(others, v1::MeetRequest(),
                            [&](size_t i, const grpc::ByteBuffer& bytes) {
                              v1::MeetResponse reply;
                              RB_RETURN_IF_ERROR(wire::Decode(bytes, reply));
                              return Merge(placement, others[i], reply, identities);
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

uint64_t ClusterIdOf(std::span<const uint64_t> identities) {
  uint64_t id = 0;
  for (const uint64_t identity : identities) id = Mix64(id ^ identity);
  return id;
}

}  // namespace rowbank::server
