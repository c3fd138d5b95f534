#include "net/tls_probe.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <string_view>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/text.h"
#include "net/stream.h"

namespace rowbank::net {
namespace {

// What a handshake has shown of the server.
struct Seen {
  bool plain = false;        // It sent bytes that are not TLS.
  bool hello = false;        // It answered in TLS.
  bool wants_cert = false;   // It asked for the client's certificate.
  bool turned_away = false;  // Having asked, it closed the connection.
  int64_t verdict = X509_V_OK;
  bool misnamed = false;
};

// A socket, or -1.
int Connect(const std::string& host, int port, absl::Time deadline) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) return -1;
  const std::unique_ptr<addrinfo, Freed<freeaddrinfo>> owner(found);
  for (const addrinfo* next = found; next != nullptr; next = next->ai_next) {
    const int fd = socket(next->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) continue;
    pollfd watched = {fd, POLLOUT, 0};
    const auto wait = std::max<int64_t>(absl::ToInt64Milliseconds(deadline - absl::Now()), 0);
    if ((connect(fd, next->ai_addr, next->ai_addrlen) == 0 || errno == EINPROGRESS) &&
        poll(&watched, 1, static_cast<int>(wait)) == 1 && watched.revents == POLLOUT) {
      return fd;
    }
    close(fd);
  }
  return -1;
}

bool IsIpAddress(const std::string& name) {
  in6_addr address = {};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

void Observe(int sending, int /*version*/, int type, const void* bytes, size_t size, SSL* /*ssl*/,
             void* data) {
  if (sending != 0 || size == 0) return;
  Seen& seen = *static_cast<Seen*>(data);
  const int first = *static_cast<const unsigned char*>(bytes);
  if (type == SSL3_RT_HEADER) {
    seen.plain |= first < SSL3_RT_CHANGE_CIPHER_SPEC || first > SSL3_RT_APPLICATION_DATA;
  } else if (type == SSL3_RT_HANDSHAKE) {
    seen.hello |= first == SSL3_MT_SERVER_HELLO;
    seen.wants_cert |= first == SSL3_MT_CERTIFICATE_REQUEST;
  }
}

Seen ShakeHands(int socket, SSL_CTX* context, const std::string& name, absl::Time deadline) {
  Seen seen;
  Stream stream(socket);
  SSL* const ssl = stream.StartTls(context);
  SSL_set_connect_state(ssl);
  SSL_set_alpn_protos(ssl, reinterpret_cast<const unsigned char*>("\x02h2"), 3);
  if (!IsIpAddress(name)) SSL_set_tlsext_host_name(ssl, name.c_str());
  SSL_set_msg_callback(ssl, Observe);
  SSL_set_msg_callback_arg(ssl, &seen);
  const bool done = stream.Handshake(deadline);
  // In TLS 1.3 the client is done before the server has judged it. A gRPC server speaks first.
  char byte = 0;
  seen.turned_away = seen.wants_cert && (!done || stream.Read({&byte, 1}, deadline) == 0) &&
                     absl::Now() < deadline;
  const std::unique_ptr<X509, Freed<X509_free>> shown(SSL_get_peer_certificate(ssl));
  if (shown != nullptr) {
    seen.verdict = SSL_get_verify_result(ssl);
    seen.misnamed = X509_check_ip_asc(shown.get(), name.c_str(), 0) != 1 &&
                    X509_check_host(shown.get(), name.data(), name.size(), 0, nullptr) != 1;
  }
  return seen;
}

std::string FaultOf(const Seen& seen, const TlsFiles* tls, const std::string& name) {
  if (tls == nullptr) {
    return seen.hello ? "it takes only TLS, and this client has TLS off: set ROWBANK_TLS_CA" : "";
  }
  if (seen.plain) return "it does not speak TLS, and this client has TLS on";
  if (seen.verdict != X509_V_OK) {
    const std::string& ca = tls->paths().ca;
    return absl::StrFormat("its TLS certificate does not verify against %s: %s",
                           ca.empty() ? "the system's CAs" : "the CA in " + Printable(ca),
                           X509_verify_cert_error_string(seen.verdict));
  }
  if (seen.misnamed) {
    return absl::StrFormat(
        "its TLS certificate is not for %s: use a name that it has, or set "
        "ROWBANK_TLS_SERVER_NAME to one",
        Quoted(name));
  }
  if (!seen.turned_away) return "";
  if (tls->paths().cert.empty()) {
    return "it requires a client certificate: set ROWBANK_TLS_CERT and ROWBANK_TLS_KEY";
  }
  return "it refused the client certificate in " + Printable(tls->paths().cert) +
         ", which must be signed by its CA, be in date, and allow client authentication";
}

}  // namespace

std::string FindTlsFault(const std::string& address, const TlsFiles* tls,
                         const std::string& server_name, absl::Time deadline) {
  const absl::StatusOr<HostPort> where = ParseHostPort(address);
  const absl::StatusOr<SslContext> context =
      MakeSslContext(tls != nullptr ? *tls->Current() : TlsPem());
  if (!where.ok() || !context.ok()) return "";
  if (tls != nullptr && tls->paths().ca.empty()) SSL_CTX_set_default_verify_paths(context->get());
  std::string host = where->host;
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  const std::string& name = server_name.empty() ? host : server_name;
  const auto look = [&] {
    const int socket = Connect(host, where->port, deadline);
    return socket < 0 ? Seen() : ShakeHands(socket, context->get(), name, deadline);
  };
  Seen seen = look();
  // A server that dies just then closes the connection too, but only once.
  if (seen.turned_away) seen.turned_away = look().turned_away;
  return FaultOf(seen, tls, name);
}

}  // namespace rowbank::net
