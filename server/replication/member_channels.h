#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "net/channels.h"
#include "proto/frame.h"
#include "server/cluster/registry.h"

namespace rowbank::server {

// Calls the other members of the cluster by their ids. Thread-safe. The registry must outlive it.
class MemberChannels {
 public:
  MemberChannels(const Registry& registry, net::Dialer dialer)
      : registry_(registry), dialer_(std::move(dialer)) {}

  // Calls the address that the member has now. Returns NotFound if it has left the cluster.
  absl::Status Call(uint64_t member, const char* method,
                    const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& reply, const net::CallContext& context,
                    std::span<const wire::Piece> payload = {});

 private:
  const Registry& registry_;
  const net::Dialer dialer_;
  absl::Mutex mutex_;
  // A member that has restarted gets a new connection, so that the old one's backoff ends.
  struct Connection {
    uint64_t run = 0;
    std::shared_ptr<const net::Channels> channels;
  };
  std::map<uint64_t, Connection> connections_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
