#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace grpc {
class Channel;
class ChannelCredentials;
}  // namespace grpc

namespace rowbank::net {

struct DialSettings;  // In link.h.

// Makes a new channel to the server in question.
using ChannelFactory =
    std::function<std::shared_ptr<grpc::Channel>(const std::shared_ptr<grpc::ChannelCredentials>&)>;

// Returns the likely causes if gRPC's `message` about a failed connection means that the two ends
// disagree about TLS. gRPC says only that a handshake failed or that a socket closed. In the second
// case this connects again, sends no call, and may take a second.
std::optional<std::string> TlsHint(const std::string& message, const std::string& address,
                                   const DialSettings& settings, const ChannelFactory& connect);

}  // namespace rowbank::net
