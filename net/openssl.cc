#include "net/openssl.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <vector>

#include "absl/cleanup/cleanup.h"
#include "core/status.h"

namespace rowbank::net {
namespace {

using Bio = std::unique_ptr<BIO, Freed<BIO_free>>;
using Certificate = std::unique_ptr<X509, Freed<X509_free>>;

Bio BioOf(std::string_view text) {
  return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// Without it, OpenSSL would ask at the terminal.
int NoPassword(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

// Empty unless all of them are whole.
std::vector<Certificate> CertificatesIn(std::string_view pem) {
  std::vector<Certificate> certificates;
  if (pem.empty()) return certificates;
  const Bio bio = BioOf(pem);
  while (X509* const next = PEM_read_bio_X509_AUX(bio.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(next);
  }
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) certificates.clear();
  ERR_clear_error();
  return certificates;
}

absl::Status Unusable(const char* name) {
  const char* const reason = ERR_reason_error_string(ERR_peek_last_error());
  return absl::InvalidArgumentError(std::string(name) +
                                    " cannot be used: " + (reason != nullptr ? reason : "unknown"));
}

absl::Status UseIdentity(SSL_CTX* context, const TlsPem& pem) {
  const std::vector<Certificate> chain = CertificatesIn(pem.cert);
  if (chain.empty()) {
    return absl::InvalidArgumentError("the TLS certificate: the file is not PEM certificates");
  }
  const std::unique_ptr<EVP_PKEY, Freed<EVP_PKEY_free>> key(
      PEM_read_bio_PrivateKey(BioOf(pem.key).get(), nullptr, NoPassword, nullptr));
  if (key == nullptr) {
    return absl::InvalidArgumentError(
        "the TLS key: the file is not a PEM private key without a password");
  }
  if (X509_check_private_key(chain[0].get(), key.get()) != 1) {
    return absl::InvalidArgumentError("the TLS key is not the key of the TLS certificate");
  }
  bool used = SSL_CTX_use_certificate(context, chain[0].get()) == 1 &&
              SSL_CTX_use_PrivateKey(context, key.get()) == 1;
  for (size_t i = 1; i < chain.size(); ++i) {
    used = used && SSL_CTX_add1_chain_cert(context, chain[i].get()) == 1;
  }
  return used ? absl::OkStatus() : Unusable("the TLS certificate");
}

}  // namespace

absl::StatusOr<SslContext> MakeSslContext(const TlsPem& pem) {
  // Errors left in the thread's queue would be taken for those of its next TLS call.
  const absl::Cleanup clear = ERR_clear_error;
  SslContext context(SSL_CTX_new(TLS_method()));
  if (context == nullptr) return Unusable("OpenSSL");
  SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  if (!pem.cert.empty()) RB_RETURN_IF_ERROR(UseIdentity(context.get(), pem));
  const std::vector<Certificate> authorities = CertificatesIn(pem.ca);
  if (authorities.empty() && !pem.ca.empty()) {
    return absl::InvalidArgumentError("the TLS CA: the file is not PEM certificates");
  }
  for (const Certificate& authority : authorities) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context.get()), authority.get());
  }
  return context;
}

std::string FaultAsClient(const TlsPem& pem) {
  const absl::StatusOr<SslContext> context = MakeSslContext(pem);
  if (!context.ok()) return std::string(context.status().message());
  STACK_OF(X509)* chain = nullptr;
  SSL_CTX_get0_chain_certs(context->get(), &chain);
  const std::unique_ptr<X509_STORE_CTX, Freed<X509_STORE_CTX_free>> check(X509_STORE_CTX_new());
  X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(context->get()),
                      SSL_CTX_get0_certificate(context->get()), chain);
  X509_STORE_CTX_set_purpose(check.get(), X509_PURPOSE_SSL_CLIENT);
  const bool good = X509_verify_cert(check.get()) == 1;
  ERR_clear_error();
  return good ? "" : X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get()));
}

std::string DigestOfCertificate(std::string_view pem) {
  const std::vector<Certificate> certificates = CertificatesIn(pem);
  std::string digest(EVP_MAX_MD_SIZE, '\0');
  unsigned size = 0;
  if (!certificates.empty()) {
    X509_digest(certificates[0].get(), EVP_sha256(),
                reinterpret_cast<unsigned char*>(digest.data()), &size);
  }
  digest.resize(size);
  return digest;
}

bool MayBeServer(std::string_view pem) {
  const std::vector<Certificate> certificates = CertificatesIn(pem);
  return !certificates.empty() &&
         X509_check_purpose(certificates[0].get(), X509_PURPOSE_SSL_SERVER, 0) == 1;
}

}  // namespace rowbank::net
