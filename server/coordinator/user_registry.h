#pragma once

#include <chrono>
#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "net/channels.h"
#include "server/catalog/catalog.h"

namespace rowbank::server {

// Knows which clients are using which tables, so that a load can leave another job's rows alone. It
// refuses no write. Clients repeat their reports, which are kept in memory only. Thread-safe. The
// catalog must outlive it.
class UserRegistry {
 public:
  explicit UserRegistry(const Catalog& catalog)
      : catalog_(catalog), inherited_through_(catalog.last_generation()) {}

  absl::StatusOr<v1::ReportUseResponse> Report(const v1::ReportUseRequest& request,
                                               const net::CallContext& context);
  absl::StatusOr<v1::FindUsersResponse> Find(const v1::FindUsersRequest& request,
                                             const net::CallContext& context);

 private:
  using Clock = std::chrono::steady_clock;

  struct Client {
    v1::TableUser user;
    absl::flat_hash_map<uint32_t, bool> training;  // By generation.
    uint64_t reports = 0;
    Clock::time_point reported;
  };

  void ForgetSilent() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Catalog& catalog_;
  // Tables up to this generation may have users that reported to an earlier coordinator.
  const uint32_t inherited_through_;
  const Clock::time_point started_ = Clock::now();
  absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, Client> clients_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
