#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"

namespace rowbank {
struct Credentials;
}  // namespace rowbank

namespace rowbank::net {

struct DialSettings;  // In link.h.

// Holds the credentials that channels are made with: whether to use TLS, which authorities and
// local users to trust, and which token to send. Copies are cheap. Thread-safe.
class Dialer {
 public:
  // Uses neither TLS nor a token.
  Dialer();
  explicit Dialer(std::shared_ptr<const DialSettings> settings) : settings_(std::move(settings)) {}

  // Returns InvalidArgument if a file cannot be read, or does not hold what it should, or if
  // ROWBANK_SERVER_USER names an unknown user.
  static absl::StatusOr<Dialer> From(const Credentials& credentials);

  const DialSettings& settings() const { return *settings_; }

 private:
  std::shared_ptr<const DialSettings> settings_;
};

}  // namespace rowbank::net
