#include "storage/disk_reserve.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "core/log.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "storage/files.h"

namespace rowbank::storage {

DiskReserve::DiskReserve(rocksdb::FileSystem& fs, std::string directory)
    : fs_(fs), directory_(std::move(directory)), path_(directory_ + "/reserve") {
  const absl::MutexLock lock(&mutex_);
  fs_.DeleteFile(path_, {}, nullptr).PermitUncheckedError();
  bytes_ = std::clamp<uint64_t>(FreeBytes() / 16, 1 << 20, 32 << 20);
  if (FreeBytes() < 2 * bytes_ || absl::IsResourceExhausted(Take())) GiveUp();
}

absl::Status DiskReserve::CheckRoom() const {
  if (!full_) return absl::OkStatus();
  return absl::ResourceExhaustedError("the disk that holds " + directory_ +
                                      " is full: free some space, or drop a table");
}

absl::Status DiskReserve::Observe(absl::Status result) {
  if (absl::IsResourceExhausted(result)) {
    const absl::MutexLock lock(&mutex_);
    GiveUp();
  }
  return result;
}

void DiskReserve::Refresh() {
  const absl::MutexLock lock(&mutex_);
  const uint64_t free = FreeBytes();
  if (free < bytes_) {
    GiveUp();
  } else if (full_ && free >= 3 * bytes_ && !absl::IsResourceExhausted(Take())) {
    full_ = false;
    LogInfo("the disk has room again");
  }
}

uint64_t DiskReserve::FreeBytes() const {
  uint64_t free = 0;
  return fs_.GetFreeSpace(directory_, {}, &free, nullptr).ok() ? free : UINT64_MAX;
}

// A file system that cannot set space aside just goes without a reserve.
absl::Status DiskReserve::Take() {
  std::unique_ptr<rocksdb::FSWritableFile> file;
  RB_RETURN_IF_ERROR(ToStatus(fs_.NewWritableFile(path_, {}, &file, nullptr)));
  RB_RETURN_IF_ERROR(ToStatus(file->Allocate(0, bytes_, {}, nullptr)));
  RB_RETURN_IF_ERROR(ToStatus(file->Truncate(bytes_, {}, nullptr)));
  return ToStatus(file->Close({}, nullptr));
}

void DiskReserve::GiveUp() {
  if (full_.exchange(true)) return;
  fs_.DeleteFile(path_, {}, nullptr).PermitUncheckedError();
  LogWarning("the disk is full: refusing writes until there is room");
}

}  // namespace rowbank::storage
