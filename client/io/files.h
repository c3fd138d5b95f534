// Files on this machine as sources and sinks. The path "-" stands for standard input or output.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "client/io/bytes.h"
#include "client/io/spill_file.h"
#include "core/file.h"

namespace rowbank::formats {

class InputFile : public Source {
 public:
  // A pipe is first read to its end, since a file may have to be read twice.
  static absl::StatusOr<std::shared_ptr<InputFile>> Open(const std::string& path,
                                                         const Scratch& scratch);

  absl::StatusOr<size_t> Read(uint64_t offset, std::span<char> out) override;
  uint64_t max_size() const override { return size_; }
  std::optional<int> descriptor() const override {
    return piped_ ? std::nullopt : std::optional(file_->fd());
  }

  // Where the last read ended.
  uint64_t position() const { return position_; }

 private:
  std::optional<File> file_;
  std::optional<SpillFile> piped_;
  uint64_t size_ = 0;
  uint64_t position_ = 0;
};

// A file that appears at its path only when Commit is called. Until then it has no name or, on a
// file system that needs one, a hidden name. A pipe or a device is written to directly.
class OutputFile : public Sink {
 public:
  // A new file has `mode`, less the umask. One that replaces another has that one's mode.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path,
                                                            const Interrupted& interrupted,
                                                            mode_t mode = 0666);
  ~OutputFile() override;

  absl::Status Write(std::string_view bytes) override;
  absl::Status Overwrite(uint64_t offset, std::string_view bytes) override;
  bool seeks() const override { return !directory_.empty(); }

  uint64_t size() const { return size_; }
  // The file's directory, or an empty string for a pipe.
  const std::string& directory() const { return directory_; }
  // Returns the free space on the file's disk, if that is known.
  std::optional<uint64_t> FreeBytes() const;

  // Call Sync, which puts the bytes on disk, and then Commit. Sync is the likelier to fail, so sync
  // all files of an export before committing any.
  absl::Status Sync();
  absl::Status Commit();
  // Removes the file that Commit would replace, if there is one.
  absl::Status RemoveOld();

 private:
  absl::Status OpenHidden(mode_t mode, const Interrupted& interrupted);

  std::string path_;
  std::string directory_;
  std::string hidden_path_;
  bool hidden_exists_ = false;
  std::optional<File> file_;
  uint64_t size_ = 0;
  uint64_t handed_to_disk_ = 0;
};

// Puts a directory's new names on disk. What they name is whole either way, and not every directory
// can be read or synced, so it reports no error.
void SyncDirectory(const std::string& path);

}  // namespace rowbank::formats
