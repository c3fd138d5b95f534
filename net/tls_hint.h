#pragma once

#include <optional>
#include <string>

#include "net/link.h"

namespace rowbank::net {

// Returns the likely causes if gRPC's `message` about a failed connection means that the two ends
// disagree about TLS. gRPC says only that a handshake failed or that a socket closed. In the second
// case this connects again, sends no call, and may take a second.
std::optional<std::string> TlsHint(const std::string& message, const std::string& address,
                                   const DialSettings& settings, const RenewingChannel& server);

}  // namespace rowbank::net
