#include "server/security/tokens.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "core/namespaces.h"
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

absl::Status ReadSettings(std::span<const std::string> words, Caller& caller) {
  for (const std::string& word : words) {
    if (word.starts_with('#')) break;
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with("namespace=") && !caller.confined) {
      caller.confined = caller.chose_namespace = true;
      caller.ns = ParseNamespace(value).value_or("");
    } else if (word.starts_with("name=") && caller.name.empty()) {
      caller.name = value;
    } else {
      return absl::InvalidArgumentError(
          "only namespace=NAME and name=NAME may follow the token, once each");
    }
    if (!IsPlainName(value)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("a name or a namespace must be %s", kPlainNameRule));
    }
  }
  if (caller.confined && caller.role == Role::kServer) {
    return absl::InvalidArgumentError("a server's token cannot be confined to a namespace");
  }
  // All that an admin may do beyond an owner concerns the whole cluster.
  if (caller.confined) caller.role = std::min(caller.role, Role::kOwner);
  return absl::OkStatus();
}

absl::Status AddLine(const std::vector<std::string>& words, Tokens& tokens) {
  const std::optional<Role> role = RoleNamed(words[0]);
  if (!role || words.size() < 2) {
    return absl::InvalidArgumentError(
        "it must be ROLE TOKEN, where ROLE is read, train, owner, admin or server");
  }
  const std::string& token = words[1];
  RB_RETURN_IF_ERROR(net::CheckTokenText(token));
  if (token.size() < kShortestToken || token.starts_with('#')) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a token needs at least %d characters, and cannot begin with #: make one with `openssl "
        "rand -hex 32`",
        kShortestToken));
  }
  if (tokens.Find(token) != nullptr)
    return absl::InvalidArgumentError("an earlier line has that token");
  if (token.starts_with("namespace=") || token.starts_with("name=")) {
    return absl::InvalidArgumentError("the token is missing: it must follow the role");
  }
  Caller caller = {.role = *role};
  RB_RETURN_IF_ERROR(ReadSettings(std::span(words).subspan(2), caller));
  tokens.Add(std::move(caller), token);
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

void Tokens::Add(Caller caller, std::string_view token) {
  const auto digest = DigestOf(token);
  if (caller.name.empty()) {
    caller.name = absl::StrFormat("%s-%02x%02x%02x%02x", NameOf(caller.role), digest[0], digest[1],
                                  digest[2], digest[3]);
  }
  if (caller.role == Role::kServer && server_token_.empty()) server_token_ = token;
  entries_.push_back({digest, std::move(caller)});
}

const Caller* Tokens::Find(std::string_view token) const {
  const auto digest = DigestOf(token);
  const Caller* caller = nullptr;
  for (const Entry& entry : entries_) {
    if (CRYPTO_memcmp(entry.digest.data(), digest.data(), digest.size()) == 0) {
      caller = &entry.caller;
    }
  }
  return caller;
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
