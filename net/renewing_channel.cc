#include "net/renewing_channel.h"

#include <arpa/inet.h>

#include <utility>

#include "core/clock.h"
#include "grpc/grpc.h"
#include "grpcpp/channel.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

namespace rowbank::net {
namespace {

constexpr int kResolutionIntervalMs = 1000;

bool HasName(const std::string& address) {
  const std::string host = address.substr(0, address.rfind(':'));
  in_addr ip = {};
  return !host.starts_with('[') && inet_pton(AF_INET, host.c_str(), &ip) != 1;
}

}  // namespace

RenewingChannel::RenewingChannel(const std::string& address,
                                 std::shared_ptr<grpc::ChannelCredentials> credentials,
                                 const grpc::ChannelArguments& arguments)
    : target_("dns:///" + address),
      is_name_(HasName(address)),
      credentials_(std::move(credentials)),
      arguments_(arguments),
      created_(SteadyNow()) {
  arguments_.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments_.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments_.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments_.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments_.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments_.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, kResolutionIntervalMs);
  // This is the timeout of an attempt to connect, by default 20 seconds. The name may move while
  // its old address is silent.
  if (is_name_) arguments_.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 2000);
  channel_ = Create(credentials_);
}

std::shared_ptr<grpc::Channel> RenewingChannel::Get() const {
  std::shared_ptr<grpc::Channel> old;  // It closes outside the lock.
  const absl::MutexLock lock(&mutex_);
  if (is_name_ && channel_->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE &&
      SteadyNow() - created_ >= absl::Milliseconds(kResolutionIntervalMs)) {
    old = std::exchange(channel_, Create(credentials_));
    created_ = SteadyNow();
  }
  return channel_;
}

std::shared_ptr<grpc::Channel> RenewingChannel::Create(
    const std::shared_ptr<grpc::ChannelCredentials>& credentials) const {
  return grpc::CreateCustomChannel(
      target_, credentials != nullptr ? credentials : grpc::InsecureChannelCredentials(),
      arguments_);
}

}  // namespace rowbank::net
