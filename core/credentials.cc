#include "rowbank/credentials.h"

#include <cstdlib>

#include "absl/strings/numbers.h"

namespace rowbank {
namespace {

std::string Variable(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

absl::StatusOr<Credentials> Credentials::FromEnvironment() {
  Credentials credentials = {.tls_ca = Variable("ROWBANK_TLS_CA"),
                             .tls_cert = Variable("ROWBANK_TLS_CERT"),
                             .tls_key = Variable("ROWBANK_TLS_KEY"),
                             .tls_server_name = Variable("ROWBANK_TLS_SERVER_NAME"),
                             .token = Variable("ROWBANK_TOKEN"),
                             .token_file = Variable("ROWBANK_TOKEN_FILE")};
  const std::string tls = Variable("ROWBANK_TLS");
  if (!tls.empty() && !absl::SimpleAtob(tls, &credentials.tls)) {
    return absl::InvalidArgumentError("ROWBANK_TLS must be 1 or 0");
  }
  return credentials;
}

}  // namespace rowbank
