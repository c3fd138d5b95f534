#include "server/security/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/status.h"
#include "net/secrets.h"

namespace rowbank::server {
namespace {

// Nothing limits the rate of guesses.
constexpr size_t kShortestToken = 16;

// Digests have one length, whatever the tokens' lengths.
std::array<unsigned char, SHA256_DIGEST_LENGTH> DigestOf(std::string_view token) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest = {};
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

absl::Status AddLine(const std::vector<std::string>& words, Tokens& tokens) {
  const std::optional<Role> role = RoleNamed(words[0]);
  if (!role || words.size() < 2 || (words.size() > 2 && !words[2].starts_with('#'))) {
    return absl::InvalidArgumentError(
        "it must be ROLE TOKEN, where ROLE is read, train, admin or server");
  }
  const std::string& token = words[1];
  RB_RETURN_IF_ERROR(net::CheckTokenText(token));
  if (token.size() < kShortestToken || token.starts_with('#')) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a token needs at least %d characters, and cannot begin with #: make one with `openssl "
        "rand -hex 32`",
        kShortestToken));
  }
  if (tokens.RoleOf(token)) return absl::InvalidArgumentError("an earlier line has that token");
  tokens.Add(*role, token);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Tokens> Tokens::Parse(const std::string& text) {
  Tokens tokens;
  int number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    const std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with('#')) continue;
    RB_RETURN_IF_ERROR(Prefixed(absl::StrFormat("line %d", number), AddLine(words, tokens)));
  }
  if (tokens.entries_.empty()) return absl::InvalidArgumentError("the file has no tokens");
  return tokens;
}

void Tokens::Add(Role role, std::string_view token) {
  entries_.push_back({DigestOf(token), role});
  if (role == Role::kServer && server_token_.empty()) server_token_ = token;
}

std::optional<Role> Tokens::RoleOf(std::string_view token) const {
  const auto digest = DigestOf(token);
  std::optional<Role> role;
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) role = entry.role;
  }
  return role;
}

std::optional<std::string> TokenIn(std::string_view authorization) {
  const absl::string_view header(authorization.data(), authorization.size());
  const size_t space = header.find(' ');
  if (space == absl::string_view::npos) return std::nullopt;
  const absl::string_view scheme = header.substr(0, space);
  const absl::string_view value = absl::StripAsciiWhitespace(header.substr(space));
  if (absl::EqualsIgnoreCase(scheme, "Bearer")) return std::string(value);
  std::string login;
  if (!absl::EqualsIgnoreCase(scheme, "Basic") || !absl::Base64Unescape(value, &login)) {
    return std::nullopt;
  }
  const size_t colon = login.find(':');
  if (colon == std::string::npos) return std::nullopt;
  return login.substr(colon + 1);
}

}  // namespace rowbank::server
