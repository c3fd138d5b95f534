#include "net/dialer.h"

#include <string>

#include "absl/strings/ascii.h"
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
  const TlsPaths paths = {credentials.tls_ca, credentials.tls_cert, credentials.tls_key};
  settings->server_name = credentials.tls_server_name;
  if (credentials.tls || paths != TlsPaths() || !settings->server_name.empty()) {
    RB_ASSIGN_OR_RETURN(settings->tls, TlsFiles::Watch(paths));
    settings->credentials = settings->tls->ForChannels();
  }
  return Dialer(settings);
}

}  // namespace rowbank::net
