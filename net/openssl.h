// Checks certificates with OpenSSL, and makes TLS contexts for connections outside gRPC.
#pragma once

#include <openssl/ssl.h>

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "net/tls.h"

namespace rowbank::net {

template <auto kFree>
struct Freed {
  void operator()(auto* object) const { kFree(object); }
};
using SslContext = std::unique_ptr<SSL_CTX, Freed<SSL_CTX_free>>;

// Makes a context for TLS 1.2 or later that trusts only the authorities in `pem.ca`. An error is
// InvalidArgument, and says which file is wrong.
absl::StatusOr<SslContext> MakeSslContext(const TlsPem& pem);
inline absl::Status CheckPem(const TlsPem& pem) { return MakeSslContext(pem).status(); }

// Returns why a server that trusts `pem.ca` would refuse `pem.cert` from a client, or "".
std::string FaultAsClient(const TlsPem& pem);

// These look at the first certificate in some PEM text.
std::string DigestOfCertificate(std::string_view pem);  // Empty if there is none.
bool MayBeServer(std::string_view pem);

}  // namespace rowbank::net
