#include "server/cluster/peer_call.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace rowbank::server {
namespace {

// Short, so that a client with little patience still learns which server is away.
constexpr absl::Duration kConnectTimeout = absl::Milliseconds(300);

}  // namespace

absl::Status CallPeers(const Placement& placement, const client::Channels& peers,
                       const char* method, const google::protobuf::MessageLite& request,
                       client::Broadcast::Decoder decode, absl::Duration timeout,
                       const client::Patience& patience) {
  const std::vector<int> others = placement.OtherServers();
  if (others.empty()) return absl::OkStatus();
  client::Broadcast exchange(others, request, std::move(decode));
  const auto gone = [&] { return !peers.AreConnected(others) || patience.interrupted(); };
  absl::Status sent = peers.AwaitConnected(others, {std::min(kConnectTimeout, patience.timeout)});
  // Half, so that the client hears in good time which server is silent.
  if (sent.ok())
    sent = peers.Run(method, exchange, {std::min(timeout, patience.timeout / 2), gone});
  // Without a message, so that the client keeps the cause that an earlier attempt gave.
  if (absl::IsCancelled(sent)) return absl::UnavailableError("");
  return absl::IsDeadlineExceeded(sent) ? absl::UnavailableError(sent.message()) : sent;
}

}  // namespace rowbank::server
