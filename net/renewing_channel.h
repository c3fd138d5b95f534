#pragma once

#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "grpcpp/support/channel_arguments.h"

namespace grpc {
class Channel;
class ChannelCredentials;
}  // namespace grpc

namespace rowbank::net {

// A channel that finds its server soon after it returns, at a new address too. Once a name has
// failed to resolve, gRPC waits up to two minutes before it asks again, and no setting changes
// that. So a channel to a name is replaced every second for as long as it fails. Thread-safe.
class RenewingChannel {
 public:
  // `address` is HOST:PORT. The arguments for proxies and reconnecting are set here.
  RenewingChannel(const std::string& address, std::shared_ptr<grpc::ChannelCredentials> credentials,
                  const grpc::ChannelArguments& arguments);

  // Returns the channel for the next call.
  std::shared_ptr<grpc::Channel> Get() const;
  // Makes a separate channel to the same server. Null credentials stand for no TLS.
  std::shared_ptr<grpc::Channel> Create(
      const std::shared_ptr<grpc::ChannelCredentials>& credentials) const;

 private:
  const std::string target_;
  const bool is_name_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;
  grpc::ChannelArguments arguments_;
  mutable absl::Mutex mutex_;
  mutable std::shared_ptr<grpc::Channel> channel_ ABSL_GUARDED_BY(mutex_);
  mutable absl::Time created_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::net
