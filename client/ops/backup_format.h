// The files of a backup. docs/internals/formats.md gives their bytes.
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

// Only a backup that names a namespace has this format. All others have format 1.
inline constexpr uint32_t kBackupFormat = 2;
inline constexpr char kManifestName[] = "backup.json";
inline constexpr size_t kMaxManifestBytes = size_t{16} << 20;
// The manifest's name until all else is on disk.
inline constexpr char kUnfinishedName[] = "backup.json.unfinished";

inline constexpr char kNamespacePrefix[] = "namespace-";

std::string NamespaceDirectory(const std::string& directory, const std::string& name);
std::string TableFileName(size_t index);

// Returns the text of a manifest, with its format number and checksum filled in.
absl::StatusOr<std::string> FormatManifest(v1::BackupManifest manifest);
// These return DataLoss for a damaged manifest, and FailedPrecondition for one of a newer format.
// They validate the info of every table.
absl::StatusOr<v1::BackupManifest> ParseManifest(std::string_view text);
absl::StatusOr<v1::BackupManifest> ReadManifest(const std::string& directory);
// Reads the manifest of a namespace that the one in `directory` lists.
absl::StatusOr<v1::BackupManifest> ReadManifest(const std::string& directory,
                                                const v1::BackupManifest::Namespace& listed);

// Writes the file of the manifest's table `index`, as one checksummed block for each page of
// values. Only one thread may use it.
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

// Reads the file of one table. Damage is a DataLoss error that names the file and the fault. Only
// one thread may use it.
class BlockReader {
 public:
  // Checks that the file is there, and has the right size.
  static absl::StatusOr<BlockReader> Open(const std::string& directory,
                                          const v1::BackupManifest& manifest, int index);

  // Returns the values of the next block, which are valid until the next call, or none at the end.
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
