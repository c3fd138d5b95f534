#include "net/link.h"

#include <utility>

#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

namespace rowbank::net {
namespace {

const DialSettings& SettingsFor(const Dialer& dialer, const std::string& address) {
  const DialSettings& settings = dialer.settings();
  return settings.own != nullptr && address == settings.own_address ? *settings.own : settings;
}

}  // namespace

Link::Link(std::string address, Dialer dialer, grpc::ChannelArguments arguments)
    : address_(std::move(address)),
      dialer_(std::move(dialer)),
      settings_(SettingsFor(dialer_, address_)),
      tls_hint_(address_, dialer_) {
  if (!settings_.server_name.empty()) arguments.SetSslTargetNameOverride(settings_.server_name);
  channel_ = grpc::CreateCustomChannel(
      "dns:///" + address_,
      settings_.credentials != nullptr ? settings_.credentials : grpc::InsecureChannelCredentials(),
      arguments);
}

void Link::Sign(grpc::ClientContext& context) const {
  if (settings_.token) context.AddMetadata("authorization", "Bearer " + settings_.token());
}

absl::Status Link::Explain(const std::string& message) {
  const bool to_self = &settings_ != &dialer_.settings();
  if (to_self || channel_->GetState(false) != GRPC_CHANNEL_TRANSIENT_FAILURE) {
    return absl::UnavailableError(message);
  }
  return tls_hint_.Explain(message);
}

}  // namespace rowbank::net
