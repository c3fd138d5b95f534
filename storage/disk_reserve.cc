#include "storage/disk_reserve.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/log.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "storage/files.h"

namespace rowbank::storage {
namespace {

absl::Status Allocate(rocksdb::FileSystem& fs, const std::string& path, uint64_t bytes) {
  std::unique_ptr<rocksdb::FSWritableFile> file;
  RB_RETURN_IF_ERROR(ToStatus(fs.ReopenWritableFile(path, {}, &file, nullptr)));
  RB_RETURN_IF_ERROR(ToStatus(file->Allocate(0, bytes, {}, nullptr)));
  RB_RETURN_IF_ERROR(ToStatus(file->Truncate(bytes, {}, nullptr)));
  return ToStatus(file->Close({}, nullptr));
}

}  // namespace

DiskReserve::DiskReserve(rocksdb::FileSystem& fs, std::string directory)
    : fs_(fs), directory_(std::move(directory)), path_(directory_ + "/reserve") {
  const absl::MutexLock lock(&mutex_);
  ShrinkTo(0);
  bytes_ = std::clamp<uint64_t>(FreeBytes() / 16, 1 << 20, 32 << 20);
  if (FreeBytes() < 2 * bytes_ || !Grow(bytes_)) NoteFull();
}

absl::Status DiskReserve::CheckRoom() const {
  if (!full_) return absl::OkStatus();
  return absl::ResourceExhaustedError("the disk that holds " + directory_ +
                                      " is full: free some space, or drop a table");
}

absl::Status DiskReserve::Observe(absl::Status result) {
  if (absl::IsResourceExhausted(result)) {
    const absl::MutexLock lock(&mutex_);
    NoteFull();
  }
  return result;
}

absl::Status DiskReserve::Spend(absl::FunctionRef<absl::Status()> work) {
  if (absl::Status first = work(); !absl::IsResourceExhausted(first)) return first;
  {
    const absl::MutexLock lock(&mutex_);
    NoteFull();
    ShrinkTo(0);
    ++spenders_;
  }
  absl::Status second = work();
  const absl::MutexLock lock(&mutex_);
  --spenders_;
  return second;
}

void DiskReserve::Refresh() {
  const absl::MutexLock lock(&mutex_);
  const uint64_t free = FreeBytes();
  if (free < bytes_) return NoteFull();
  if (!full_ || spenders_ > 0) return;
  // Only taking more than was given up shows that a quota has room again.
  if (free >= 3 * bytes_ - held_ && Grow(2 * bytes_)) {
    ShrinkTo(bytes_);
    full_ = false;
    trouble_.End();
    LogInfo("the disk has room again");
  } else if (held_ == 0) {
    Grow(bytes_ / 2);
  }
}

uint64_t DiskReserve::FreeBytes() const {
  uint64_t free = 0;
  return fs_.GetFreeSpace(directory_, {}, &free, nullptr).ok() ? free : UINT64_MAX;
}

// A file system that cannot set space aside just goes without a reserve.
bool DiskReserve::Grow(uint64_t bytes) {
  if (absl::IsResourceExhausted(Allocate(fs_, path_, bytes))) {
    ShrinkTo(held_);
    return false;
  }
  held_ = bytes;
  return true;
}

void DiskReserve::ShrinkTo(uint64_t bytes) {
  held_ = bytes;
  if (bytes > 0 && TruncateFile(fs_, path_, bytes).ok()) return;
  held_ = 0;
  fs_.DeleteFile(path_, {}, nullptr).PermitUncheckedError();
}

void DiskReserve::NoteFull() {
  if (full_.exchange(true)) return;
  ShrinkTo(held_ / 2);
  trouble_.Begin("the disk is full, or its quota is: refusing writes until there is room");
}

}  // namespace rowbank::storage
