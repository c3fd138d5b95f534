// A guard against a fault of RocksDB's. When an ingestion fails to sync the manifest, RocksDB
// deletes the new file, though the manifest may name it; the database then never opens again.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace rocksdb {
class FileSystem;
}  // namespace rocksdb

namespace rowbank::storage {

// While one lives, the files that its thread deletes are only listed.
class DeferredDeletes {
 public:
  // `base`, made to heed this class.
  static std::shared_ptr<rocksdb::FileSystem> Wrap(
      const std::shared_ptr<rocksdb::FileSystem>& base);

  // `paths` must outlive it.
  explicit DeferredDeletes(std::vector<std::string>& paths);
  DeferredDeletes(const DeferredDeletes&) = delete;
  DeferredDeletes& operator=(const DeferredDeletes&) = delete;
  ~DeferredDeletes();
};

}  // namespace rowbank::storage
