#include "net/tls_hint.h"

#include <algorithm>
#include <atomic>
#include <initializer_list>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "core/text.h"
#include "grpcpp/channel.h"
#include "net/deadline.h"
#include "net/tls.h"

namespace rowbank::net {
namespace {

bool ContainsAny(const std::string& message, std::initializer_list<const char*> signs) {
  return std::ranges::any_of(signs,
                             [&](const char* sign) { return absl::StrContains(message, sign); });
}

std::string HandshakeHint(const TlsPaths& paths) {
  return "the server does not speak TLS, or its certificate has expired or does not verify "
         "against " +
         (paths.ca.empty() ? "the system's CAs" : "the CA in " + Printable(paths.ca));
}

std::string NameHint(const std::string& server_name, const std::string& address) {
  return absl::StrFormat(
      "its TLS certificate is not for %s: use a name that it has, or set ROWBANK_TLS_SERVER_NAME "
      "to one",
      Quoted(server_name.empty() ? address.substr(0, address.rfind(':')) : server_name));
}

std::string ClosingHint(const TlsFiles* tls) {
  if (tls == nullptr) return "it takes only TLS, and this client has TLS off: set ROWBANK_TLS_CA";
  if (tls->paths().cert.empty()) {
    return "it requires a client certificate: set ROWBANK_TLS_CERT and ROWBANK_TLS_KEY";
  }
  return "it refused the client certificate in " + Printable(tls->paths().cert) +
         ", which must be signed by its CA, be in date, and allow client authentication";
}

// A server that rejects a client just closes the connection. So does one that dies, and so does a
// proxy whose server is down, but only the first shows a certificate both before and afterwards.
bool RejectsClient(const DialSettings& settings, const RenewingChannel& server) {
  const gpr_timespec deadline = DeadlineAfter(absl::Seconds(1));
  const auto fails = [&](const std::shared_ptr<grpc::ChannelCredentials>& credentials) {
    const std::shared_ptr<grpc::Channel> channel = server.Create(credentials);
    while (true) {
      const grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
      if (state == GRPC_CHANNEL_TRANSIENT_FAILURE) return true;
      if (state == GRPC_CHANNEL_READY || !channel->WaitForStateChange(state, deadline))
        return false;
    }
  };
  const auto shows_certificate = [&] {
    const auto shown = std::make_shared<std::atomic<bool>>(false);
    fails(HandshakeOnlyCredentials([shown] { *shown = true; }));
    return shown->load();
  };
  return shows_certificate() && fails(settings.credentials) && shows_certificate();
}

}  // namespace

std::optional<std::string> TlsHint(const std::string& message, const std::string& address,
                                   const DialSettings& settings, const RenewingChannel& server) {
  if (settings.tls != nullptr && ContainsAny(message, {"handshake failed"})) {
    return HandshakeHint(settings.tls->paths());
  }
  if (ContainsAny(message, {"Hostname Verification"})) {
    return NameHint(settings.server_name, address);
  }
  const bool closed = ContainsAny(message, {"Socket closed", "reset by peer", "Broken pipe",
                                            "Unwrap failed", "Secure read failed"});
  if (closed && RejectsClient(settings, server)) return ClosingHint(settings.tls);
  return std::nullopt;
}

}  // namespace rowbank::net
