#include "net/link.h"

#include <algorithm>
#include <utility>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "net/tls_probe.h"

namespace rowbank::net {
namespace {

constexpr absl::Duration kProbeTimeout = absl::Seconds(1);
constexpr absl::Duration kProbeInterval = absl::Seconds(1);

const DialSettings& SettingsFor(const Dialer& dialer, const std::string& address) {
  const DialSettings& settings = dialer.settings();
  return settings.own != nullptr && address == settings.own_address ? *settings.own : settings;
}

// Whether gRPC's message shows that there was no connection to shake hands on.
bool FoundNobody(const std::string& message) {
  const char* const signs[] = {"refused", "DNS", "timed out", "No route", "unreachable"};
  return std::ranges::any_of(signs,
                             [&](const char* sign) { return absl::StrContains(message, sign); });
}

}  // namespace

Link::Link(std::string address, Dialer dialer, grpc::ChannelArguments arguments)
    : address_(std::move(address)),
      dialer_(std::move(dialer)),
      settings_(SettingsFor(dialer_, address_)) {
  if (!settings_.server_name.empty()) arguments.SetSslTargetNameOverride(settings_.server_name);
  channel_ = grpc::CreateCustomChannel(
      "dns:///" + address_,
      settings_.credentials != nullptr ? settings_.credentials : grpc::InsecureChannelCredentials(),
      arguments);
}

void Link::Sign(grpc::ClientContext& context) const {
  if (settings_.token) context.AddMetadata("authorization", "Bearer " + settings_.token());
}

absl::Status Link::Explain(const std::string& message, absl::Time deadline) {
  const bool answered = answered_.load(std::memory_order_relaxed);
  const bool to_self = &settings_ != &dialer_.settings();
  if (to_self || (answered && settings_.tls == nullptr) || FoundNobody(message) ||
      channel_->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE) {
    return absl::UnavailableError(message);
  }
  const absl::MutexLock lock(&mutex_);
  if (absl::Now() >= next_probe_) {
    fault_ = FindTlsFault(address_, settings_.tls, settings_.server_name,
                          std::min(deadline, absl::Now() + kProbeTimeout));
    next_probe_ = absl::Now() + kProbeInterval;
  }
  if (fault_.empty()) return absl::UnavailableError(message);
  return answered ? absl::UnavailableError(fault_) : absl::UnauthenticatedError(fault_);
}

}  // namespace rowbank::net
