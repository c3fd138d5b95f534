// Bounds the descriptors that all databases of a process hold for their table files. RocksDB's own
// max_open_files bounds each database apart, and cannot go low enough for many shards.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "rocksdb/file_system.h"

namespace rowbank::storage {

// Its files give up their descriptors when they have not been read lately and others need one, and
// take a new one at the next read. It must outlive them. Thread-safe.
class DescriptorPool {
 public:
  explicit DescriptorPool(rocksdb::FileSystem& fs) : fs_(fs) {}

  void SetLimit(size_t descriptors);

  // The file must not change. If it is deleted, reads of it may fail.
  rocksdb::IOStatus Open(const std::string& path, const rocksdb::FileOptions& options,
                         std::unique_ptr<rocksdb::FSRandomAccessFile>* result);

 private:
  class File;
  using Descriptor = std::shared_ptr<rocksdb::FSRandomAccessFile>;

  rocksdb::IOStatus Reopen(const File& file, Descriptor& descriptor);
  void Forget(const File& file);
  void CloseDownTo(size_t count) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  rocksdb::FileSystem& fs_;
  absl::Mutex mutex_;  // It is taken before a file's.
  size_t limit_ ABSL_GUARDED_BY(mutex_) = SIZE_MAX;
  std::list<const File*> open_ ABSL_GUARDED_BY(mutex_);  // The first is the next to be closed.
};

}  // namespace rowbank::storage
