#include "net/dialer.h"

#include <cstdlib>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "core/status.h"
#include "net/link.h"
#include "net/secrets.h"
#include "net/tls.h"
#include "rowbank/credentials.h"

namespace rowbank::net {
namespace {

absl::StatusOr<std::string> ParseToken(const std::string& text) {
  std::string token(absl::StripAsciiWhitespace(text));
  RB_RETURN_IF_ERROR(CheckTokenText(token));
  return token;
}

absl::StatusOr<std::function<std::string()>> TokenOf(const Credentials& credentials) {
  if (credentials.token_file.empty()) {
    if (credentials.token.empty()) return std::function<std::string()>();
    RB_ASSIGN_OR_RETURN(std::string token, ParseToken(credentials.token));
    return [token = std::move(token)] { return token; };
  }
  if (!credentials.token.empty()) {
    return absl::InvalidArgumentError("give either a token or a token file, not both");
  }
  RB_ASSIGN_OR_RETURN(const auto file, Reloaded<std::string>::Open(
                                           "the token file", credentials.token_file, ParseToken));
  return [file] { return *file->Get(); };
}

}  // namespace

Dialer::Dialer() : settings_(std::make_shared<DialSettings>()) {}

absl::StatusOr<Dialer> Dialer::From(const Credentials& credentials) {
  const auto settings = std::make_shared<DialSettings>();
  RB_ASSIGN_OR_RETURN(settings->token, TokenOf(credentials));
  const char* const in_the_clear = std::getenv("ROWBANK_TOKEN_WITHOUT_TLS");
  if (in_the_clear != nullptr && *in_the_clear != '\0' &&
      !absl::SimpleAtob(in_the_clear, &settings->token_without_tls)) {
    return absl::InvalidArgumentError("ROWBANK_TOKEN_WITHOUT_TLS must be 1 or 0");
  }
  RB_ASSIGN_OR_RETURN(settings->users,
                      TrustedUsers::FromEnvironment(TrustedUsers::Caller::kClient));
  const TlsPaths paths = {credentials.tls_ca, credentials.tls_cert, credentials.tls_key};
  settings->server_name = credentials.tls_server_name;
  if (credentials.tls || paths != TlsPaths() || !settings->server_name.empty()) {
    RB_ASSIGN_OR_RETURN(settings->tls, TlsFiles::Watch(paths));
    settings->credentials = settings->tls->ForChannels();
  }
  return Dialer(settings);
}

}  // namespace rowbank::net
