#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "core/file.h"
#include "rowbank/v1/backup.pb.h"

namespace rowbank::client {

// The directory of a backup that is being written. Unless it is finished, what it wrote is removed.
// Until then the unfinished manifest lists those files and folders, one name to a line, so that the
// next backup can clear up after one that was killed. Only one thread may use it.
class BackupDirectory {
 public:
  explicit BackupDirectory(std::string path) : path_(std::move(path)) {}
  BackupDirectory(const BackupDirectory&) = delete;
  BackupDirectory& operator=(const BackupDirectory&) = delete;
  ~BackupDirectory();

  const std::string& path() const { return path_; }

  // Takes a new directory, an empty one, or one that has only what an unfinished backup wrote.
  absl::Status Claim();
  // Call this before creating a table's file or a namespace's folder of that name.
  absl::Status Announce(const std::string& name);
  absl::Status Finish(const v1::BackupManifest& manifest);

 private:
  absl::Status CutManifestAt(uint64_t size);

  const std::string path_;
  bool made_ = false;
  std::optional<File> manifest_;  // Locked, from Claim to Finish.
  uint64_t listed_bytes_ = 0;
};

}  // namespace rowbank::client
