// Lets a store work on a file system that has no hard links.
#pragma once

#include <memory>

namespace rocksdb {
class FileSystem;
}  // namespace rocksdb

namespace rowbank::storage {

// Its LinkFile makes a synced copy where `base` cannot link. The file must not change afterwards.
std::shared_ptr<rocksdb::FileSystem> LinkOrCopyFileSystem(
    const std::shared_ptr<rocksdb::FileSystem>& base);

}  // namespace rowbank::storage
