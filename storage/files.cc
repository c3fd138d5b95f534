#include "storage/files.h"

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <memory>
#include <system_error>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "rocksdb/file_system.h"

#ifdef ROWBANK_XXH_DISPATCH
#include "xxh_x86dispatch.h"
#else
#include "xxhash.h"
#endif

namespace rowbank::storage {

absl::Status ToStatus(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const std::string text = status.ToString();
  if (status.IsNoSpace() || status.IsCompactionTooLarge() || NamesError(text, {EDQUOT})) {
    return absl::ResourceExhaustedError("the disk is full: " + text);
  }
  if (status.IsCorruption()) return absl::DataLossError(text);
  if (status.IsPathNotFound() || status.IsNotFound()) return absl::NotFoundError(text);
  return absl::InternalError(text);
}

bool NamesError(std::string_view message, std::initializer_list<int> numbers) {
  return std::ranges::any_of(numbers, [&](int number) {
    return message.find(std::generic_category().message(number)) != std::string_view::npos;
  });
}

uint64_t Checksum(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

absl::Status CheckFormatVersion(std::string_view what, uint32_t version, uint32_t supported) {
  if (version <= supported) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrFormat("%s has format %d, and this build reads up to format %d: use a newer Rowbank",
                      what, version, supported));
}

absl::StatusOr<std::string> ReadFile(rocksdb::FileSystem& fs, const std::string& path) {
  std::string contents;
  RB_RETURN_IF_ERROR(ToStatus(rocksdb::ReadFileToString(&fs, path, &contents)));
  return contents;
}

absl::Status ReplaceFile(rocksdb::FileSystem& fs, const std::string& path,
                         std::string_view contents) {
  const std::string temporary = path + ".tmp";
  RB_RETURN_IF_ERROR(
      ToStatus(rocksdb::WriteStringToFile(&fs, contents, temporary, /*should_sync=*/true)));
  RB_RETURN_IF_ERROR(ToStatus(fs.RenameFile(temporary, path, {}, nullptr)));
  return SyncDirectory(fs, std::filesystem::path(path).parent_path());
}

absl::Status TruncateFile(rocksdb::FileSystem& fs, const std::string& path, uint64_t bytes) {
  std::unique_ptr<rocksdb::FSWritableFile> file;
  RB_RETURN_IF_ERROR(ToStatus(fs.ReopenWritableFile(path, {}, &file, nullptr)));
  RB_RETURN_IF_ERROR(ToStatus(file->Truncate(bytes, {}, nullptr)));
  return ToStatus(file->Close({}, nullptr));
}

absl::Status SyncDirectory(rocksdb::FileSystem& fs, const std::string& path) {
  std::unique_ptr<rocksdb::FSDirectory> directory;
  RB_RETURN_IF_ERROR(ToStatus(fs.NewDirectory(path, {}, &directory, nullptr)));
  return ToStatus(directory->Fsync({}, nullptr));
}

}  // namespace rowbank::storage
