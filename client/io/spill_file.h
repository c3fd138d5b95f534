// Temporary storage for data that may not fit in memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "client/io/bytes.h"
#include "core/file.h"

namespace rowbank::formats {

// Returns true once the caller wants long work to stop. It may be empty.
using Interrupted = std::function<bool()>;

// Says where, and from what size on, to keep the data that does not fit in memory.
struct Scratch {
  std::string directory = {};  // If empty, $TMPDIR or /var/tmp.
  Interrupted interrupted = {};
  size_t spill_bytes = size_t{8} << 20;  // The memory of one SpillFile.
  size_t sort_bytes = size_t{32} << 20;  // The memory of one Sorter.
};

// Keeps what is written to it in memory up to Scratch::spill_bytes, and beyond that in a temporary
// file that has no name.
class SpillFile : public Source, public Sink {
 public:
  explicit SpillFile(Scratch scratch) : scratch_(std::move(scratch)) {}

  // Returns `source` itself if it seeks, and otherwise a copy that does.
  static absl::StatusOr<std::shared_ptr<Source>> Seekable(std::shared_ptr<Source> source,
                                                          const Scratch& scratch);
  // Returns a copy of `source` that has a descriptor.
  static absl::StatusOr<std::shared_ptr<Source>> OnDisk(Source& source, const Scratch& scratch);

  absl::Status Write(std::string_view bytes) override;
  absl::Status Overwrite(uint64_t offset, std::string_view bytes) override;
  absl::StatusOr<size_t> Read(uint64_t offset, std::span<char> out) override;
  uint64_t max_size() const override { return size(); }
  bool seeks() const override { return true; }
  std::optional<int> descriptor() const override {
    return file_ && tail_.empty() ? std::optional(file_->fd()) : std::nullopt;
  }

  uint64_t size() const { return on_disk_ + tail_.size(); }

  // Moves the next chunk into `chunk`, which is empty at the end, and frees its space on disk.
  absl::Status Take(std::string& chunk);
  // Takes all remaining chunks, and writes them to `sink`.
  absl::Status MoveTo(Sink& sink);

 private:
  absl::Status Fill(Source& source);
  absl::Status Spill();

  const Scratch scratch_;
  std::optional<File> file_;
  uint64_t on_disk_ = 0;
  std::string tail_;  // What follows the bytes on disk.
  uint64_t taken_ = 0;
};

}  // namespace rowbank::formats
