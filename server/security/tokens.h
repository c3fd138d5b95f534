#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/security/caller.h"

namespace rowbank::server {

// The tokens of the file that --tokens names, each with its rights. Only their digests are
// compared.
class Tokens {
 public:
  // Errors give a line's number, and none of its text.
  static absl::StatusOr<Tokens> Parse(const std::string& text);

  // A caller without a name gets one from its role and the start of the token's digest.
  void Add(Caller caller, std::string_view token);

  // Returns null for an unknown token. The time that it takes tells nothing about the known ones.
  const Caller* Find(std::string_view token) const;
  // The token to show to other servers: the first that has the server role, or empty if none has.
  const std::string& server_token() const { return server_token_; }

 private:
  struct Entry {
    std::array<unsigned char, 32> digest;
    Caller caller;
  };

  std::vector<Entry> entries_;
  std::string server_token_;
};

// The token in an Authorization header: "Bearer TOKEN", or "Basic" with the token as the password.
std::optional<std::string> TokenIn(std::string_view authorization);

}  // namespace rowbank::server
