#include "storage/stall_detecting_fs.h"

#include <algorithm>
#include <string>
#include <utility>

#include "rocksdb/file_system.h"

namespace rowbank::storage {
namespace stall_detection {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;
using rocksdb::Slice;
using Scope = DiskOperations::Scope;

class ReadFile final : public rocksdb::FSRandomAccessFileOwnerWrapper {
 public:
  ReadFile(std::unique_ptr<rocksdb::FSRandomAccessFile> file, DiskOperations& operations)
      : FSRandomAccessFileOwnerWrapper(std::move(file)), operations_(operations) {}

  IOStatus Read(uint64_t offset, size_t size, const IOOptions& options, Slice* result,
                char* scratch, IODebugContext* debug) const override {
    const Scope scope(operations_);
    return target()->Read(offset, size, options, result, scratch, debug);
  }
  IOStatus MultiRead(rocksdb::FSReadRequest* requests, size_t count, const IOOptions& options,
                     IODebugContext* debug) override {
    const Scope scope(operations_);
    return target()->MultiRead(requests, count, options, debug);
  }

 private:
  DiskOperations& operations_;
};

class AppendedFile final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  AppendedFile(std::unique_ptr<rocksdb::FSWritableFile> file, DiskOperations& operations)
      : FSWritableFileOwnerWrapper(std::move(file)), operations_(operations) {}

  using FSWritableFileOwnerWrapper::Append;
  IOStatus Append(const Slice& data, const IOOptions& options, IODebugContext* debug) override {
    const Scope scope(operations_);
    return target()->Append(data, options, debug);
  }
  IOStatus Sync(const IOOptions& options, IODebugContext* debug) override {
    const Scope scope(operations_);
    return target()->Sync(options, debug);
  }
  IOStatus Fsync(const IOOptions& options, IODebugContext* debug) override {
    const Scope scope(operations_);
    return target()->Fsync(options, debug);
  }
  IOStatus RangeSync(uint64_t offset, uint64_t bytes, const IOOptions& options,
                     IODebugContext* debug) override {
    const Scope scope(operations_);
    return target()->RangeSync(offset, bytes, options, debug);
  }

 private:
  DiskOperations& operations_;
};

class RewrittenFile final : public rocksdb::FSRandomRWFileOwnerWrapper {
 public:
  RewrittenFile(std::unique_ptr<rocksdb::FSRandomRWFile> file, DiskOperations& operations)
      : FSRandomRWFileOwnerWrapper(std::move(file)), operations_(operations) {}

  IOStatus Read(uint64_t offset, size_t size, const IOOptions& options, Slice* result,
                char* scratch, IODebugContext* debug) const override {
    const Scope scope(operations_);
    return FSRandomRWFileOwnerWrapper::Read(offset, size, options, result, scratch, debug);
  }
  IOStatus Write(uint64_t offset, const Slice& data, const IOOptions& options,
                 IODebugContext* debug) override {
    const Scope scope(operations_);
    return FSRandomRWFileOwnerWrapper::Write(offset, data, options, debug);
  }
  IOStatus Sync(const IOOptions& options, IODebugContext* debug) override {
    const Scope scope(operations_);
    return FSRandomRWFileOwnerWrapper::Sync(options, debug);
  }

 private:
  DiskOperations& operations_;
};

class Directory final : public rocksdb::FSDirectoryWrapper {
 public:
  Directory(std::unique_ptr<rocksdb::FSDirectory> directory, DiskOperations& operations)
      : FSDirectoryWrapper(std::move(directory)), operations_(operations) {}

  IOStatus Fsync(const IOOptions& options, IODebugContext* debug) override {
    const Scope scope(operations_);
    return FSDirectoryWrapper::Fsync(options, debug);
  }
  IOStatus FsyncWithDirOptions(const IOOptions& options, IODebugContext* debug,
                               const rocksdb::DirFsyncOptions& reason) override {
    const Scope scope(operations_);
    return FSDirectoryWrapper::FsyncWithDirOptions(options, debug, reason);
  }

 private:
  DiskOperations& operations_;
};

class FileSystem final : public rocksdb::FileSystemWrapper {
 public:
  FileSystem(const std::shared_ptr<rocksdb::FileSystem>& base,
             std::shared_ptr<DiskOperations> operations)
      : FileSystemWrapper(base), operations_(std::move(operations)) {}
  const char* Name() const override { return "StallDetectingFs"; }

  IOStatus NewRandomAccessFile(const std::string& path, const rocksdb::FileOptions& options,
                               std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                               IODebugContext* debug) override {
    const Scope scope(*operations_);
    return Wrap<ReadFile>(target()->NewRandomAccessFile(path, options, file, debug), *file);
  }
  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file,
                           IODebugContext* debug) override {
    const Scope scope(*operations_);
    return Wrap<AppendedFile>(target()->NewWritableFile(path, options, file, debug), *file);
  }
  IOStatus ReopenWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                              std::unique_ptr<rocksdb::FSWritableFile>* file,
                              IODebugContext* debug) override {
    const Scope scope(*operations_);
    return Wrap<AppendedFile>(target()->ReopenWritableFile(path, options, file, debug), *file);
  }
  IOStatus NewRandomRWFile(const std::string& path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSRandomRWFile>* file,
                           IODebugContext* debug) override {
    const Scope scope(*operations_);
    return Wrap<RewrittenFile>(target()->NewRandomRWFile(path, options, file, debug), *file);
  }
  IOStatus NewDirectory(const std::string& path, const IOOptions& options,
                        std::unique_ptr<rocksdb::FSDirectory>* directory,
                        IODebugContext* debug) override {
    const Scope scope(*operations_);
    return Wrap<Directory>(target()->NewDirectory(path, options, directory, debug), *directory);
  }
  IOStatus RenameFile(const std::string& from, const std::string& to, const IOOptions& options,
                      IODebugContext* debug) override {
    const Scope scope(*operations_);
    return target()->RenameFile(from, to, options, debug);
  }
  IOStatus LinkFile(const std::string& from, const std::string& to, const IOOptions& options,
                    IODebugContext* debug) override {
    const Scope scope(*operations_);
    return target()->LinkFile(from, to, options, debug);
  }

 private:
  template <typename Wrapper, typename File>
  IOStatus Wrap(IOStatus opened, std::unique_ptr<File>& file) {
    if (opened.ok()) file = std::make_unique<Wrapper>(std::move(file), *operations_);
    return opened;
  }

  const std::shared_ptr<DiskOperations> operations_;
};

}  // namespace
}  // namespace stall_detection

DiskOperations::Scope::Scope(DiskOperations& operations) {
  static std::atomic<size_t> threads = 0;
  thread_local const size_t first = threads++;
  const int64_t now = operations.tick_;
  for (size_t i = 0; i < operations.slots_.size() && slot_ == nullptr; ++i) {
    std::atomic<int64_t>& slot = operations.slots_[(first + i) % operations.slots_.size()].began;
    if (int64_t free = 0; slot.compare_exchange_strong(free, now)) slot_ = &slot;
  }
}

DiskOperations::Scope::~Scope() {
  if (slot_ != nullptr) *slot_ = 0;
}

int64_t DiskOperations::Tick() {
  const int64_t now = tick_++;
  int64_t oldest = now;
  for (const Slot& slot : slots_) {
    if (const int64_t began = slot.began; began != 0) oldest = std::min(oldest, began);
  }
  return now - oldest;
}

std::shared_ptr<rocksdb::FileSystem> StallDetectingFs(
    const std::shared_ptr<rocksdb::FileSystem>& base, std::shared_ptr<DiskOperations> operations) {
  return std::make_shared<stall_detection::FileSystem>(base, std::move(operations));
}

}  // namespace rowbank::storage
