#include "net/link.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "net/listen.h"
#include "net/tls_hint.h"

namespace rowbank::net {
namespace {

const DialSettings& SettingsFor(const Dialer& dialer, const std::string& address) {
  const DialSettings& settings = dialer.settings();
  return settings.own != nullptr && address == settings.own_address ? *settings.own : settings;
}

grpc::ChannelArguments WithServerName(grpc::ChannelArguments arguments, const std::string& name) {
  if (!name.empty()) arguments.SetSslTargetNameOverride(name);
  return arguments;
}

}  // namespace

Link::Link(std::string address, Dialer dialer, const grpc::ChannelArguments& arguments)
    : address_(std::move(address)),
      dialer_(std::move(dialer)),
      settings_(SettingsFor(dialer_, address_)),
      withholds_token_(settings_.token && settings_.tls == nullptr &&
                       !settings_.token_without_tls && IsBeyondLoopback(address_).value_or(true)),
      channel_(address_, settings_.credentials, WithServerName(arguments, settings_.server_name)),
      loopback_(settings_.tls != nullptr
                    ? nullptr
                    : std::make_unique<LoopbackChannel>(address_, settings_.users, arguments)) {}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Link::Channel() const {
  if (loopback_ == nullptr) return channel_.Get();
  RB_ASSIGN_OR_RETURN(std::shared_ptr<grpc::Channel> channel, loopback_->Get());
  return channel != nullptr ? channel : channel_.Get();
}

bool Link::IsConnected() const {
  if (IsOnLoopback()) return loopback_->IsReady();
  return channel_.Get()->GetState(false) == GRPC_CHANNEL_READY;
}

void Link::NoteEnd(const grpc::Channel& channel, const grpc::Status& status, bool refused) {
  if (status.ok()) answered_.store(true, std::memory_order_relaxed);
  if (loopback_ == nullptr) return;
  if (status.ok() || refused) {
    loopback_->NoteAnswer(channel);
  } else if (status.error_code() == grpc::StatusCode::UNAVAILABLE) {
    loopback_->NoteFailure(channel);
  }
}

void Link::Sign(grpc::ClientContext& context) const {
  if (!settings_.token || withholds_token_) return;
  context.AddMetadata("authorization", "Bearer " + settings_.token());
}

absl::Status Link::Explain(const std::string& message) const {
  const bool to_self = &settings_ != &dialer_.settings();
  // Looking for a hint may take handshakes, which a server that has answered without TLS is spared.
  const bool is_plain = settings_.tls == nullptr && answered_;
  if (to_self || is_plain) return absl::UnavailableError(message);
  const bool has_failed = IsOnLoopback()
                              ? !loopback_->IsReady()
                              : channel_.Get()->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE;
  if (!has_failed) return absl::UnavailableError(message);
  const std::optional<std::string> hint = TlsHint(message, address_, settings_, channel_);
  if (!hint) return absl::UnavailableError(message);
  return {answered_ ? absl::StatusCode::kUnavailable : absl::StatusCode::kUnauthenticated,
          absl::StrFormat("probably %s (gRPC: %s)", *hint, message)};
}

}  // namespace rowbank::net
