// Tells the cluster which tables a connection is using, and asks who else is.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/periodic_task.h"
#include "net/channels.h"

namespace rowbank::client {

// A thread repeats the report twice a second, from the first use until the connection ends. It also
// keeps the connection's temporary tables alive. Tables go by their generations. Thread-safe. The
// channels must outlive it.
class TableUses {
 public:
  struct User {
    std::string description;
    bool same_job = false;
    bool training = false;
  };

  TableUses(const net::Channels& channels, uint64_t cluster_id);
  ~TableUses() { End(); }

  // Says who this connection works for. By default that is the user, the host and the process.
  void Describe(std::string description);
  // The connections of one job's ranks should have the same number.
  void SetJob(uint64_t job);

  // Has this connection listed among the table's writers for a minute. A push also counts as a use.
  void NoteWrite(uint32_t table, bool is_push);
  // Uses a table until Release, and reports that before it returns.
  absl::Status Acquire(uint32_t table, bool training, const net::CallContext& context);
  void KeepTemporary(uint32_t table);
  void Release(uint32_t table);
  // Releases all tables, for good.
  void End();

  // Returns the other clients that use a table and are known to be alive. It waits for their next
  // reports, which takes ten seconds if one has been killed. Unless `server_is_new`, it also waits
  // for those that have yet to reconnect after a restart.
  absl::StatusOr<std::vector<User>> FindOthers(uint32_t table, bool server_is_new,
                                               const net::CallContext& context);

 private:
  using Clock = std::chrono::steady_clock;

  struct Use {
    Clock::time_point until;
    bool training = false;
    bool temporary = false;
  };

  void StartReporting() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Use& Add(uint32_t table) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Report(const net::CallContext& context);

  const net::Channels& channels_;
  const uint64_t cluster_id_;
  const uint64_t client_;
  absl::Mutex report_mutex_;  // Keeps a report from overtaking a later one.
  bool reported_any_ ABSL_GUARDED_BY(report_mutex_) = false;
  absl::Mutex mutex_;
  uint64_t job_ ABSL_GUARDED_BY(mutex_) = client_;
  std::string description_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint32_t, Use> uses_ ABSL_GUARDED_BY(mutex_);
  // Until when this connection counts as a writer of each table.
  absl::flat_hash_map<uint32_t, Clock::time_point> written_ ABSL_GUARDED_BY(mutex_);
  // When each other client was last seen to be alive.
  absl::flat_hash_map<uint64_t, Clock::time_point> seen_ ABSL_GUARDED_BY(mutex_);
  bool started_ ABSL_GUARDED_BY(mutex_) = false;
  PeriodicTask reporter_;
};

}  // namespace rowbank::client
