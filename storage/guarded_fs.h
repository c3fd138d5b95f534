// A file system that can be forbidden to change anything.
#pragma once

#include <functional>
#include <memory>

#include "absl/status/status.h"

namespace rocksdb {
class FileSystem;
}  // namespace rocksdb

namespace rowbank::storage {

// Calls `guard`, from any thread, before it creates, opens for writing, renames or deletes
// anything, and fails with its error. Files that are open already can still be written.
std::shared_ptr<rocksdb::FileSystem> GuardedFileSystem(
    const std::shared_ptr<rocksdb::FileSystem>& base, std::function<absl::Status()> guard);

}  // namespace rowbank::storage
