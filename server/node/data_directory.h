// A server's data directory: its lock, and the manifest that says whose data it holds.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/catalog/stored.pb.h"
#include "server/config/placement.h"

namespace rocksdb {
class FileLock;
class FileSystem;
}  // namespace rocksdb

namespace rowbank::server {

// Holds the directory's lock for as long as it lives. Thread-safe.
class DataDirectory {
 public:
  // Creates the directory if need be, locks it, and closes it to other users. Refuses one that
  // another server has, or whose manifest contradicts the arguments. Writes no manifest yet.
  static absl::StatusOr<std::unique_ptr<DataDirectory>> Open(
      std::shared_ptr<rocksdb::FileSystem> fs, const std::string& path, const Placement& placement,
      std::optional<int> shards);
  ~DataDirectory();

  const std::string& path() const { return path_; }
  std::string ShardPath(int shard) const;

  // Returns an error if the directory has been removed, moved or replaced since it was locked.
  absl::Status CheckPresent() const;
  // It changes nothing unless CheckPresent succeeds, since the path may be another server's by now.
  const std::shared_ptr<rocksdb::FileSystem>& file_system() const { return fs_; }

  // Returns every shard's identity. Those on other servers are 0 until RecordIdentities.
  std::vector<uint64_t> identities() const;
  absl::Status RecordIdentities(const std::vector<uint64_t>& identities);

  // Returns nullopt unless the directory belongs to a cluster on etcd.
  std::optional<stored::Membership> membership() const;
  absl::Status RecordMembership(const stored::Membership& membership);
  bool has_shards() const;

  // Whether the shards have yet to be created. Create them between BeginShards and FinishShards.
  bool is_blank() const;
  // Writes the manifest, and deletes whatever an earlier attempt has left.
  absl::Status BeginShards();
  absl::Status FinishShards();

 private:
  DataDirectory(std::shared_ptr<rocksdb::FileSystem> fs, std::string path)
      : fs_(std::move(fs)), path_(std::move(path)) {}

  absl::Status Lock();
  absl::Status ReadManifest(const Placement& placement, std::optional<int> shards);
  static absl::StatusOr<stored::Manifest> NewManifest(const Placement& placement, int shards);
  absl::Status WriteManifest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::shared_ptr<rocksdb::FileSystem> fs_;
  const std::string path_;
  rocksdb::FileLock* lock_ = nullptr;
  std::function<absl::Status()> check_present_;
  mutable absl::Mutex mutex_;
  stored::Manifest manifest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
