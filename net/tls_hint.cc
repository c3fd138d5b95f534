#include "net/tls_hint.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "core/text.h"
#include "net/link.h"
#include "net/tls.h"

namespace rowbank::net {
namespace {

// gRPC connects three times within this, so a server that has just died is refusing by then.
constexpr std::chrono::milliseconds kClosingPeriod(500);
// Failures that are further apart than this belong to different calls.
constexpr std::chrono::seconds kClosingGap(1);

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

}  // namespace

void TlsHint::NoteAnswer() {
  if (answered_.load(std::memory_order_relaxed)) return;
  answered_ = true;
  dialer_.NoteAnswer();
}

absl::Status TlsHint::Explain(const std::string& message) {
  const DialSettings& settings = dialer_.settings();
  const auto hinted = [&](bool is_final, const std::string& hint) {
    return absl::Status(
        is_final ? absl::StatusCode::kUnauthenticated : absl::StatusCode::kUnavailable,
        absl::StrFormat("probably %s (gRPC: %s)", hint, message));
  };
  if (settings.tls != nullptr && ContainsAny(message, {"handshake failed"})) {
    return hinted(!answered_, HandshakeHint(settings.tls->paths()));
  }
  if (ContainsAny(message, {"Hostname Verification"})) {
    return hinted(!answered_, NameHint(settings.server_name, address_));
  }
  // A server that rejects a client just closes the connection. So does one that dies, and so does a
  // proxy whose server is down, which is the likelier cause once any server has answered.
  const bool closed = ContainsAny(message, {"Socket closed", "reset by peer", "Broken pipe",
                                            "Unwrap failed", "Secure read failed"});
  if (!closed || (settings.tls == nullptr && dialer_.was_answered()) || !KeepsClosing()) {
    return absl::UnavailableError(message);
  }
  return hinted(!dialer_.was_answered(), ClosingHint(settings.tls));
}

bool TlsHint::KeepsClosing() {
  const absl::MutexLock lock(&mutex_);
  const Clock::time_point now = Clock::now();
  if (now - last_close_ > kClosingGap) first_close_ = now;
  last_close_ = now;
  return now - first_close_ >= kClosingPeriod;
}

}  // namespace rowbank::net
