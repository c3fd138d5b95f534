// What gRPC does not do with certificates, done with OpenSSL.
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
using Ssl = std::unique_ptr<SSL, Freed<SSL_free>>;

// For either end, with TLS 1.2 or later. It trusts pem.ca and, if that is empty, nobody.
// InvalidArgument says which file is wrong.
absl::StatusOr<SslContext> MakeSslContext(const TlsPem& pem);
inline absl::Status CheckPem(const TlsPem& pem) { return MakeSslContext(pem).status(); }

// Why a server that trusts pem.ca would refuse pem.cert from a client, or empty.
std::string FaultAsClient(const TlsPem& pem);

// These take the first certificate of some PEM text.
std::string DigestOfCertificate(std::string_view pem);  // Empty if there is none.
bool MayBeServer(std::string_view pem);

}  // namespace rowbank::net
