#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/replication/context.h"

namespace rocksdb {
class FSRandomRWFile;
}  // namespace rocksdb

namespace rowbank::server {

// A queue of log records, in a file, for a replica that is being rebuilt. The redo log cannot serve
// for that: it is a ring, and under load it is overwritten long before a shard's files have been
// sent. One thread may add while another takes.
class CatchUpLog {
 public:
  // The first record will follow `start`.
  static absl::StatusOr<std::unique_ptr<CatchUpLog>> Create(storage::Environment& environment,
                                                            const std::string& path,
                                                            LogPoint start);
  ~CatchUpLog();

  // An error, such as a disk that is nearly full, is reported by the next Take.
  void Add(std::string_view record);
  // Removes and returns up to wire::kMaxShippedBytes of records, or a single longer one.
  absl::StatusOr<LogRecords> Take();
  uint64_t backlog() const;
  absl::Status error() const;

  // While this is on, Add waits a little whenever the backlog is not shrinking.
  void ThrottleWrites(bool on);

 private:
  CatchUpLog(storage::Environment& environment, std::string path, LogPoint start);

  absl::Status CheckRoom(uint64_t length) const;
  absl::Status Read(uint64_t offset, size_t size, char* out);

  storage::Environment& environment_;
  const std::string path_;
  std::unique_ptr<rocksdb::FSRandomRWFile> file_;
  LogPoint taken_;
  mutable absl::Mutex mutex_;
  uint64_t begin_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t end_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t allowed_ ABSL_GUARDED_BY(mutex_) =
      UINT64_MAX;  // The largest backlog that lets Add go on.
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
