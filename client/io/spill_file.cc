#include "client/io/spill_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/file.h"
#include "core/status.h"

namespace rowbank::formats {
namespace {

// Not /tmp, which often lies in memory.
std::string DefaultDirectory() {
  const char* const given = std::getenv("TMPDIR");
  if (given != nullptr && *given != '\0') return given;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace

absl::StatusOr<std::shared_ptr<Source>> SpillFile::Seekable(std::shared_ptr<Source> source,
                                                            const Scratch& scratch) {
  if (source->seeks()) return source;
  auto spill = std::make_shared<SpillFile>(scratch);
  RB_RETURN_IF_ERROR(spill->Fill(*source));
  return spill;
}

absl::StatusOr<std::shared_ptr<Source>> SpillFile::OnDisk(Source& source, const Scratch& scratch) {
  auto spill = std::make_shared<SpillFile>(scratch);
  RB_RETURN_IF_ERROR(spill->Fill(source));
  RB_RETURN_IF_ERROR(spill->Spill());
  return spill;
}

absl::Status SpillFile::Fill(Source& source) {
  while (true) {
    RB_ASSIGN_OR_RETURN(const std::string chunk, source.Peek(size(), kChunkSize));
    if (chunk.empty()) return absl::OkStatus();
    RB_RETURN_IF_ERROR(Write(chunk));
  }
}

absl::Status SpillFile::Spill() {
  if (!file_) {
    const std::string folder = scratch_.directory.empty() ? DefaultDirectory() : scratch_.directory;
    const std::string what = "a temporary file in " + folder;
    std::string path = folder + "/.rowbank-XXXXXX";
    const int fd = mkostemp(path.data(), O_CLOEXEC);
    if (fd < 0) return FileError("create", what);
    unlink(path.c_str());
    file_.emplace(fd, what, scratch_.interrupted);
  }
  RB_RETURN_IF_ERROR(file_->WriteAt(on_disk_, tail_));
  on_disk_ += tail_.size();
  tail_.clear();
  return absl::OkStatus();
}

absl::Status SpillFile::Write(std::string_view bytes) {
  if (tail_.size() + bytes.size() > scratch_.spill_bytes) RB_RETURN_IF_ERROR(Spill());
  if (!file_ || !tail_.empty() || bytes.size() < std::min(kChunkSize, scratch_.spill_bytes)) {
    tail_.append(bytes);
    return absl::OkStatus();
  }
  RB_RETURN_IF_ERROR(file_->WriteAt(on_disk_, bytes));
  on_disk_ += bytes.size();
  return absl::OkStatus();
}

absl::Status SpillFile::Overwrite(uint64_t offset, std::string_view bytes) {
  if (offset >= on_disk_) {
    tail_.replace(offset - on_disk_, bytes.size(), bytes);
    return absl::OkStatus();
  }
  RB_RETURN_IF_ERROR(Spill());
  return file_->WriteAt(offset, bytes);
}

absl::StatusOr<size_t> SpillFile::Read(uint64_t offset, std::span<char> out) {
  size_t done = 0;
  if (offset < on_disk_) {
    RB_ASSIGN_OR_RETURN(done, file_->ReadAt(offset, out));
  }
  const uint64_t next = offset + done;
  if (next < on_disk_ || next >= size()) return done;
  return done + tail_.copy(out.data() + done, out.size() - done, next - on_disk_);
}

absl::Status SpillFile::Take(std::string& chunk) {
  chunk.resize(std::min<uint64_t>(4 * kChunkSize, size() - taken_));
  RB_RETURN_IF_ERROR(ReadExactly(taken_, chunk));
  // Where this fails, the space comes back when the file is closed.
  if (file_) {
    fallocate(file_->fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, taken_, chunk.size());
  }
  taken_ += chunk.size();
  return absl::OkStatus();
}

absl::Status SpillFile::MoveTo(Sink& sink) {
  for (std::string chunk; taken_ < size();) {
    RB_RETURN_IF_ERROR(Take(chunk));
    RB_RETURN_IF_ERROR(sink.Write(chunk));
  }
  return absl::OkStatus();
}

}  // namespace rowbank::formats
