// Log records that wait in a file for a copy that is catching up.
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

// The log is a ring, and under load it is written over long before a shard's files have been sent.
// This keeps records for as long as that takes. One thread may add while another takes.
class CatchUpLog {
 public:
  // The first record will follow `start`.
  static absl::StatusOr<std::unique_ptr<CatchUpLog>> Create(storage::Environment& environment,
                                                            const std::string& path, Point start);
  ~CatchUpLog();

  // Cannot fail: an error is Take's to report. One is that the disk is nearly full.
  void Add(std::string_view record);
  // Up to wire::kMaxShippedBytes of records, or one longer one. None if there are none.
  absl::StatusOr<Records> Take();
  uint64_t backlog() const;
  absl::Status error() const;

  // While this is on, Add waits a little whenever the backlog is not shrinking, so that it does
  // end.
  void ThrottleWrites(bool on);

 private:
  CatchUpLog(storage::Environment& environment, std::string path, Point start);

  absl::Status CheckRoom(size_t record_bytes) const;
  absl::Status Read(uint64_t offset, size_t size, char* out);

  storage::Environment& environment_;
  const std::string path_;
  std::unique_ptr<rocksdb::FSRandomRWFile> file_;
  Point taken_;
  mutable absl::Mutex mutex_;
  uint64_t begin_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t end_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t allowed_ ABSL_GUARDED_BY(mutex_) = UINT64_MAX;  // Of the backlog.
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
