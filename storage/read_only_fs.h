// A file system through which nothing can be changed.
#pragma once

#include <memory>

namespace rocksdb {
class FileSystem;
}  // namespace rocksdb

namespace rowbank::storage {

// Wraps the operating system's. A file that is opened for reading and writing can only be read.
std::shared_ptr<rocksdb::FileSystem> ReadOnlyFileSystem();

}  // namespace rowbank::storage
