// The service of verify.proto.
#pragma once

#include <cstdint>
#include <optional>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/trouble.h"
#include "rowbank/v1/verify.pb.h"
#include "server/membership/membership.h"

namespace rowbank::server {

// Checks a running server's files on a thread of its own, one check at a time. A client starts a
// check and polls it by calling Verify with the same id. Thread-safe. The membership must outlive
// it.
class VerifyService {
 public:
  explicit VerifyService(const Membership& membership) : membership_(membership) {}

  v1::VerifyResponse Verify(const v1::VerifyRequest& request);

 private:
  void Run(const std::stop_token& stop);

  const Membership& membership_;
  Trouble damage_{TroubleKind::kDamage};  // It lasts until a whole check finds nothing.
  absl::Mutex mutex_;
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
  // These describe the latest check, whose id is cleared once it has been given up.
  std::optional<uint64_t> id_ ABSL_GUARDED_BY(mutex_);
  v1::VerifyResponse state_ ABSL_GUARDED_BY(mutex_);
  absl::Time wanted_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::jthread thread_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
