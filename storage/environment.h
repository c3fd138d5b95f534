// What the stores of one data directory share.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "storage/disk_reserve.h"

namespace rocksdb {
class Cache;
class Env;
class FileSystem;
}  // namespace rocksdb

namespace rowbank::storage {

// Thread-safe. It must outlive its stores.
class Environment {
 public:
  // `directory` must exist. A null `fs` stands for the operating system's.
  Environment(const std::string& directory, size_t block_cache_bytes,
              const std::shared_ptr<rocksdb::FileSystem>& fs = nullptr);
  ~Environment();

  rocksdb::FileSystem& fs() const { return *fs_; }
  rocksdb::Env* env() const { return env_.get(); }
  const std::shared_ptr<rocksdb::Cache>& block_cache() const { return block_cache_; }
  DiskReserve& reserve() { return reserve_; }

  // How many checkpoints, and how many compactions, run at once in the background.
  static int BackgroundThreads();
  // Names the calling thread, and has it give way to those that serve calls.
  static void EnterBackground(const char* name);

 private:
  std::shared_ptr<rocksdb::FileSystem> fs_;
  std::unique_ptr<rocksdb::Env> env_;
  std::shared_ptr<rocksdb::Cache> block_cache_;
  DiskReserve reserve_;
};

}  // namespace rowbank::storage
