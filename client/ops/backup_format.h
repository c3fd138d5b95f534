// The files of a backup. docs/formats.md gives their bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/file.h"
#include "proto/values.h"
#include "rowbank/v1/backup.pb.h"

namespace rowbank::client {

inline constexpr uint32_t kBackupFormat = 1;
inline constexpr char kManifestName[] = "backup.json";
// The manifest's name until all else is on disk.
inline constexpr char kUnfinishedName[] = "backup.json.unfinished";

std::string TableFileName(size_t index);

// Sets the format and the checksum.
absl::StatusOr<std::string> FormatManifest(v1::BackupManifest manifest);
// DataLoss if it is damaged, and FailedPrecondition if it is newer. Its tables' infos are valid.
absl::StatusOr<v1::BackupManifest> ParseManifest(std::string_view text);
absl::StatusOr<v1::BackupManifest> ReadManifest(const std::string& directory);

// Writes the file of the manifest's table `index`. For one thread.
class BlockWriter {
 public:
  static absl::StatusOr<BlockWriter> Create(const std::string& directory,
                                            const v1::BackupManifest& manifest, int index);

  absl::Status Append(std::string_view page);
  // Syncs the file, and notes its size and checksum in `table`.
  absl::Status Finish(v1::BackupManifest::Table& table);

 private:
  BlockWriter(File file, uint64_t seed) : file_(std::move(file)), checksum_(seed) {}

  File file_;
  uint64_t checksum_;
  uint64_t bytes_ = 0;
};

// Reads it. DataLoss names the file and what is wrong with it. For one thread.
class BlockReader {
 public:
  // Checks that the file is there, and has the right size.
  static absl::StatusOr<BlockReader> Open(const std::string& directory,
                                          const v1::BackupManifest& manifest, int index);

  // The values of the next block, which last until the next call. None at the end.
  absl::StatusOr<std::vector<wire::Value>> Next();

  absl::Status Damaged(std::string_view how) const;

 private:
  BlockReader(File file, uint64_t seed, uint64_t last_checksum)
      : file_(std::move(file)), checksum_(seed), last_checksum_(last_checksum) {}

  File file_;
  uint64_t checksum_;
  uint64_t last_checksum_;
  uint64_t offset_ = 0;
  std::string page_;
};

}  // namespace rowbank::client
