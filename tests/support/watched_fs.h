// A disk whose reads can be counted and held up.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "rocksdb/file_system.h"

namespace rowbank::test {

// It sees the reads of RocksDB's tables. Thread-safe.
class WatchedFs : public rocksdb::FileSystemWrapper {
 public:
  WatchedFs() : FileSystemWrapper(FileSystem::Default()) {}
  const char* Name() const override { return "WatchedFs"; }

  uint64_t bytes_read() const { return bytes_read_; }

  // The next `reads` wait for Release.
  void Hold(int reads) { to_hold_ = reads; }
  void Release() {
    to_hold_ = 0;
    ++releases_;
  }
  int held() const { return held_; }

  rocksdb::IOStatus NewRandomAccessFile(const std::string& path,
                                        const rocksdb::FileOptions& options,
                                        std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                                        rocksdb::IODebugContext* debug) override {
    rocksdb::IOStatus opened = target()->NewRandomAccessFile(path, options, file, debug);
    if (opened.ok()) *file = std::make_unique<File>(*this, std::move(*file));
    return opened;
  }

 private:
  class File : public rocksdb::FSRandomAccessFileOwnerWrapper {
   public:
    File(WatchedFs& fs, std::unique_ptr<rocksdb::FSRandomAccessFile> file)
        : FSRandomAccessFileOwnerWrapper(std::move(file)), fs_(fs) {}

    rocksdb::IOStatus Read(uint64_t offset, size_t size, const rocksdb::IOOptions& options,
                           rocksdb::Slice* result, char* scratch,
                           rocksdb::IODebugContext* debug) const override {
      fs_.Note(size);
      return target()->Read(offset, size, options, result, scratch, debug);
    }
    rocksdb::IOStatus MultiRead(rocksdb::FSReadRequest* requests, size_t count,
                                const rocksdb::IOOptions& options,
                                rocksdb::IODebugContext* debug) override {
      for (size_t i = 0; i < count; ++i) fs_.Note(requests[i].len);
      return target()->MultiRead(requests, count, options, debug);
    }

   private:
    WatchedFs& fs_;
  };

  void Note(size_t bytes) {
    const int releases = releases_;
    if (to_hold_-- > 0) {
      ++held_;
      while (releases_ == releases) absl::SleepFor(absl::Milliseconds(1));
      --held_;
    }
    bytes_read_ += bytes;
  }

  std::atomic<uint64_t> bytes_read_ = 0;
  std::atomic<int> to_hold_ = 0;
  std::atomic<int> held_ = 0;
  std::atomic<int> releases_ = 0;
};

}  // namespace rowbank::test
