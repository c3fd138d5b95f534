// Bytes that have to wait.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "client/io/bytes.h"
#include "client/io/descriptor.h"

namespace rowbank::formats {

// Where to keep what does not fit in memory.
struct Scratch {
  std::string directory = {};  // If empty, $TMPDIR or /var/tmp.
  Interrupted interrupted = {};
  size_t spool_bytes = size_t{8} << 20;  // The memory of one Spool.
  size_t sort_bytes = size_t{32} << 20;  // The memory of one Sorter.
};

// It keeps what is written to it in memory while that is little, and then in a file without a name.
class SpillFile : public Source, public Sink {
 public:
  explicit SpillFile(Scratch scratch) : scratch_(std::move(scratch)) {}

  // `source` itself if it seeks, and otherwise a copy.
  static absl::StatusOr<std::shared_ptr<Source>> Seekable(std::shared_ptr<Source> source,
                                                          const Scratch& scratch);

  absl::Status Write(std::string_view bytes) override;
  absl::Status Overwrite(uint64_t offset, std::string_view bytes) override;
  absl::StatusOr<size_t> Read(uint64_t offset, std::span<char> out) override;
  uint64_t max_size() const override { return size(); }
  bool seeks() const override { return true; }

  uint64_t size() const { return on_disk_ + tail_.size(); }

  // Gives the next chunk of what has been written, or nothing at its end, and frees its disk.
  absl::Status Take(std::string& chunk);
  // Takes all.
  absl::Status MoveTo(Sink& sink);

 private:
  absl::Status Spill();

  const Scratch scratch_;
  std::optional<Descriptor> file_;
  uint64_t on_disk_ = 0;
  std::string tail_;  // What follows the bytes on disk.
  uint64_t taken_ = 0;
};

}  // namespace rowbank::formats
