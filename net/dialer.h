// The credentials that channels are made with.
#pragma once

#include <memory>
#include <utility>

#include "absl/status/statusor.h"

namespace rowbank {
struct Credentials;
}  // namespace rowbank

namespace rowbank::net {

struct DialSettings;  // In link.h.

// Says whether to speak TLS, whom to trust, and which token to show. Cheap to copy. Thread-safe.
class Dialer {
 public:
  // Without TLS or a token.
  Dialer();
  explicit Dialer(std::shared_ptr<const DialSettings> settings) : settings_(std::move(settings)) {}

  // InvalidArgument if a file cannot be read, or does not hold what it should.
  static absl::StatusOr<Dialer> From(const Credentials& credentials);

  const DialSettings& settings() const { return *settings_; }

 private:
  std::shared_ptr<const DialSettings> settings_;
};

}  // namespace rowbank::net
