#include "server/config/placement.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "core/ids.h"
#include "core/status.h"
#include "core/text.h"

namespace rowbank::server {

absl::StatusOr<Placement> Placement::FromOptions(const ServerOptions& options) {
  RB_RETURN_IF_ERROR(Prefixed("--listen", ParseHostPort(options.listen).status()));
  const std::string& own = options.advertise.empty() ? options.listen : options.advertise;
  RB_RETURN_IF_ERROR(Prefixed("--advertise", ParseHostPort(own).status()));
  const bool on_etcd = !options.etcd.endpoints.empty();
  if (on_etcd && !options.peers.empty()) {
    return absl::InvalidArgumentError("give either --peers or --etcd, not both");
  }
  if (const std::string host = ParseHostPort(own)->host;
      on_etcd && (host == "0.0.0.0" || host == "[::]")) {
    return absl::InvalidArgumentError("with --etcd, others must be able to reach this server at " +
                                      own + ": give its name or its address with --advertise");
  }
  if (options.peers.empty()) return Placement{{own}, 0, on_etcd};

  for (const std::string& peer : options.peers) {
    const absl::StatusOr<HostPort> parsed = ParseHostPort(peer);
    RB_RETURN_IF_ERROR(Prefixed("--peers", parsed.status()));
    if (parsed->port == 0) return absl::InvalidArgumentError("--peers: " + peer + " needs a port");
    if (std::ranges::count(options.peers, peer) > 1) {
      return absl::InvalidArgumentError("--peers names " + peer + " twice");
    }
  }
  const auto found = std::ranges::find(options.peers, own);
  if (found == options.peers.end()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "this server, %s, is not among --peers %s: list every server, and say which of them this "
        "one is with --advertise",
        own, absl::StrJoin(options.peers, ",")));
  }
  return Placement{options.peers, static_cast<int>(found - options.peers.begin())};
}

std::vector<int> Placement::OwnShards(int shards) const {
  std::vector<int> own;
  for (int shard = 0; shard < shards; ++shard) {
    if (OwnerOf(shard) == self) own.push_back(shard);
  }
  return own;
}

uint64_t ClusterIdOf(std::span<const uint64_t> identities) {
  uint64_t id = 0;
  for (const uint64_t identity : identities) id = Mix64(id ^ identity);
  return id;
}

}  // namespace rowbank::server
