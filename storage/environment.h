// What the stores of one data directory share.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "core/thread_pool.h"
#include "storage/disk_reserve.h"

namespace rocksdb {
class Cache;
class Env;
class FileSystem;
}  // namespace rocksdb

namespace rowbank::storage {

class DescriptorPool;

// Owns the block cache, the disk reserve, the table files' descriptors and the reader threads. It
// must outlive its stores. Thread-safe.
class Environment {
 public:
  // `directory` must exist. A null `fs` stands for the operating system's. With
  // `direct_reads`, databases are read around the page cache.
  Environment(const std::string& directory, size_t block_cache_bytes,
              const std::shared_ptr<rocksdb::FileSystem>& fs = nullptr, bool direct_reads = false);
  ~Environment();

  rocksdb::FileSystem& fs() const { return *fs_; }
  rocksdb::Env* env() const { return env_.get(); }
  const std::shared_ptr<rocksdb::Cache>& block_cache() const { return block_cache_; }
  DiskReserve& reserve() { return reserve_; }
  bool direct_reads() const { return direct_reads_; }
  // These threads issue reads in parallel, since a disk serves many nearly as fast as one.
  ThreadPool& readers() { return readers_; }

  // Keeps at most so many table files open, over all databases. At first there is no limit.
  void LimitOpenFiles(size_t count);

  // Makes RocksDB see `bytes` more of free space. Once the disk has been full, RocksDB starts no
  // compaction without room for all of its input, even one that would discard nearly all of it.
  void CreditSpace(int64_t bytes) { space_credit_ += bytes; }
  // Runs `work`. Files that RocksDB deletes on this thread meanwhile are kept, and are returned.
  static std::vector<std::string> DeferDeletes(absl::FunctionRef<void()> work);

  // How many checkpoints, and how many compactions, run at once in the background.
  static int BackgroundThreads();
  // Names the calling thread and lowers its priority. Later calls on that thread do nothing.
  static void EnterBackground(const char* name);

 private:
  std::atomic<int64_t> space_credit_ = 0;
  std::shared_ptr<rocksdb::FileSystem> fs_;
  std::unique_ptr<DescriptorPool> descriptors_;
  std::unique_ptr<rocksdb::Env> env_;
  std::shared_ptr<rocksdb::Cache> block_cache_;
  DiskReserve reserve_;
  const bool direct_reads_;
  ThreadPool readers_{24};
};

}  // namespace rowbank::storage
