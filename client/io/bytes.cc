#include "client/io/bytes.h"

#include <algorithm>
#include <utility>

#include "core/status.h"

namespace rowbank::formats {
namespace {

class Memory : public Source {
 public:
  explicit Memory(std::string_view bytes) : bytes_(bytes) {}

  absl::StatusOr<size_t> Read(uint64_t offset, std::span<char> out) override {
    return offset < bytes_.size() ? bytes_.copy(out.data(), out.size(), offset) : 0;
  }
  uint64_t max_size() const override { return bytes_.size(); }

 private:
  const std::string_view bytes_;
};

}  // namespace

absl::Status Source::ReadExactly(uint64_t offset, std::span<char> out) {
  RB_ASSIGN_OR_RETURN(const size_t count, Read(offset, out));
  return count == out.size() ? absl::OkStatus() : Fault("the file is cut short");
}

absl::StatusOr<std::string> Source::Peek(uint64_t offset, size_t size) {
  // With a byte to spare, since a decoder checks its checksum only when it is asked for more.
  std::string bytes(size > max_size() ? max_size() + 1 : size, '\0');
  RB_ASSIGN_OR_RETURN(const size_t count, Read(offset, bytes));
  bytes.resize(count);
  return bytes;
}

std::shared_ptr<Source> MemorySource(std::string_view bytes) {
  return std::make_shared<Memory>(bytes);
}

absl::StatusOr<size_t> DecodedSource::Read(uint64_t offset, std::span<char> out) {
  uint64_t at = std::exchange(position_, std::nullopt).value_or(UINT64_MAX);
  if (at > offset) {
    RB_RETURN_IF_ERROR(Restart());
    at = 0;
  }
  std::string skipped(std::min<uint64_t>(offset - at, kChunkSize), '\0');
  size_t done = 0;
  while (done < out.size()) {
    const bool skips = at < offset;
    const size_t unwanted = skips ? std::min<uint64_t>(offset - at, skipped.size()) : 0;
    RB_ASSIGN_OR_RETURN(const size_t count,
                        Decode(skips ? std::span(skipped).first(unwanted) : out.subspan(done)));
    if (count == 0) break;
    at += count;
    if (!skips) done += count;
  }
  position_ = at;
  return done;
}

absl::StatusOr<bool> Cursor::More() {
  buffer_.erase(0, std::exchange(start_, 0));
  const size_t kept = buffer_.size();
  buffer_.resize(kept + step_);
  const absl::StatusOr<size_t> count = source_->Read(next_, std::span(buffer_).subspan(kept));
  buffer_.resize(kept + count.value_or(0));
  RB_RETURN_IF_ERROR(count.status());
  next_ += *count;
  step_ = std::min(2 * step_, kChunkSize);
  return *count > 0;
}

absl::StatusOr<bool> Cursor::Need(size_t size) {
  while (ahead().size() < size) {
    RB_ASSIGN_OR_RETURN(const bool more, More());
    if (!more) return false;
  }
  return true;
}

absl::Status Sink::Overwrite(uint64_t /*offset*/, std::string_view /*bytes*/) {
  return absl::InternalError("this output cannot go back");
}

absl::Status Sink::WriteIfFull(std::string& pending) {
  if (pending.size() < kChunkSize) return absl::OkStatus();
  RB_RETURN_IF_ERROR(Write(pending));
  pending.clear();
  return absl::OkStatus();
}

}  // namespace rowbank::formats
