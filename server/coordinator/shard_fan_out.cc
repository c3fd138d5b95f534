#include "server/coordinator/shard_fan_out.h"

#include <algorithm>

namespace rowbank::server {
namespace {

// Short, so that a client with a short timeout still learns which server is away.
constexpr absl::Duration kConnectTimeout = absl::Milliseconds(300);

}  // namespace

ShardFanOut::ShardFanOut(const LocalShards& shards, const net::Channels& channels)
    : channels_(channels) {
  for (int shard = 0; shard < shards.count(); ++shard) {
    // Shard 0 is asked here in any case, so that a server that has lost it fails.
    (shard == 0 || shards.Served(shard) != nullptr ? here_ : elsewhere_).push_back(shard);
  }
}

absl::Status ShardFanOut::Run(const char* method, net::Exchange& exchange, absl::Duration timeout,
                              const net::CallContext& context) const {
  const auto gone = [&] { return !channels_.AreConnected(elsewhere_) || context.interrupted(); };
  absl::Status sent =
      channels_.AwaitConnected(elsewhere_, {std::min(kConnectTimeout, context.timeout)});
  if (sent.ok()) {
    // Half, so that the client hears in good time which server is silent.
    sent = channels_.Run(method, exchange, {std::min(timeout, context.timeout / 2), gone});
  }
  // Without a message, so that the client keeps the cause that an earlier attempt gave.
  if (absl::IsCancelled(sent)) return absl::UnavailableError("");
  return absl::IsDeadlineExceeded(sent) ? absl::UnavailableError(sent.message()) : sent;
}

}  // namespace rowbank::server
