#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "net/channels.h"
#include "server/catalog/catalog.h"

namespace rowbank::server {

// Descriptions of clients, by the generation of the table that they write to.
using WritersByTable = absl::flat_hash_map<uint32_t, std::vector<std::string>>;

// Knows which clients are using which tables, so that a load can leave another job's rows alone,
// and people can see who writes to a table. It refuses no write. Clients repeat their reports,
// which are kept in memory only. Thread-safe. The catalog must outlive it.
class UserRegistry {
 public:
  explicit UserRegistry(const Catalog& catalog)
      : catalog_(catalog), inherited_through_(catalog.last_generation()) {}

  absl::StatusOr<v1::ReportUseResponse> Report(const v1::ReportUseRequest& request,
                                               const std::string& token_name);
  absl::StatusOr<v1::FindUsersResponse> Find(const v1::FindUsersRequest& request,
                                             const net::CallContext& context);
  // Lists those of one namespace, or with null of all. A long list ends with a count of the rest.
  WritersByTable Writers(const std::string* ns);

 private:
  using Clock = std::chrono::steady_clock;

  struct Client {
    v1::TableUser user;
    absl::flat_hash_map<uint32_t, bool> training;  // By generation.
    std::vector<uint32_t> written;
    std::string token;  // Its name.
    uint64_t reports = 0;
    Clock::time_point reported;
  };

  void ForgetSilent() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Catalog& catalog_;
  // Tables up to this generation may have users that reported to an earlier coordinator.
  const uint32_t inherited_through_;
  const Clock::time_point started_ = Clock::now();
  absl::Mutex mutex_;
  // By namespace and id.
  absl::flat_hash_map<std::pair<std::string, uint64_t>, Client> clients_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
