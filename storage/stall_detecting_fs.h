// A file system that notices when the disk under it hangs.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

namespace rocksdb {
class FileSystem;
}  // namespace rocksdb

namespace rowbank::storage {

// The reads, writes and syncs that are under way. Their age is counted in calls of Tick, so it does
// not grow while the whole process is paused. Thread-safe.
class DiskOperations {
 public:
  // Stands for one operation for as long as it lives.
  class Scope {
   public:
    explicit Scope(DiskOperations& operations);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    std::atomic<int64_t>* slot_ = nullptr;
  };

  // Returns how many ticks the oldest operation has lasted. One thread calls it.
  int64_t Tick();

 private:
  // With all slots taken, a further operation goes unrecorded, and is not the oldest anyway.
  struct alignas(64) Slot {
    std::atomic<int64_t> began = 0;  // 0 if it is free.
  };
  std::array<Slot, 128> slots_;
  std::atomic<int64_t> tick_ = 1;
};

// Returns a file system that passes every call to `base`, and records it in `operations`.
std::shared_ptr<rocksdb::FileSystem> StallDetectingFs(
    const std::shared_ptr<rocksdb::FileSystem>& base, std::shared_ptr<DiskOperations> operations);

}  // namespace rowbank::storage
