// Small file operations. Like everything that touches the disk, they go through RocksDB's
// FileSystem, so that one fault injector covers them all.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace rocksdb {
class FileSystem;
class Status;
}  // namespace rocksdb

namespace rowbank::storage {

// A full disk or quota becomes ResourceExhausted, damage DataLoss, and a missing file NotFound.
absl::Status ToStatus(const rocksdb::Status& status);

// Whether `message` gives one of these values of errno, which RocksDB reports only in words.
bool NamesError(std::string_view message, std::initializer_list<int> numbers);

// Returns the 64-bit XXH3 hash.
uint64_t Checksum(std::string_view bytes, uint64_t seed = 0);

// Returns FailedPrecondition if `version` is newer than `supported`.
absl::Status CheckFormatVersion(std::string_view what, uint32_t version, uint32_t supported);

absl::StatusOr<std::string> ReadFile(rocksdb::FileSystem& fs, const std::string& path);

// After a crash the file has its old contents or the new ones. It is on disk when this returns.
absl::Status ReplaceFile(rocksdb::FileSystem& fs, const std::string& path,
                         std::string_view contents);

absl::Status TruncateFile(rocksdb::FileSystem& fs, const std::string& path, uint64_t bytes);

// Makes the directory's list of files durable.
absl::Status SyncDirectory(rocksdb::FileSystem& fs, const std::string& path);

}  // namespace rowbank::storage
