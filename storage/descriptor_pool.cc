#include "storage/descriptor_pool.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <utility>

#include "storage/file_identity.h"
#include "storage/files.h"

namespace rowbank::storage {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

class DescriptorPool::File : public rocksdb::FSRandomAccessFile {
 public:
  File(DescriptorPool& pool, const std::string& path, const rocksdb::FileOptions& options)
      : pool_(pool), path_(path), options_(options), identity_(path) {}
  ~File() override { pool_.Forget(*this); }

  IOStatus Read(uint64_t offset, size_t size, const IOOptions& options, rocksdb::Slice* result,
                char* scratch, IODebugContext* debug) const override {
    return With(
        [&](auto& file) { return file.Read(offset, size, options, result, scratch, debug); });
  }
  IOStatus MultiRead(rocksdb::FSReadRequest* requests, size_t count, const IOOptions& options,
                     IODebugContext* debug) override {
    return With([&](auto& file) { return file.MultiRead(requests, count, options, debug); });
  }
  IOStatus Prefetch(uint64_t offset, size_t size, const IOOptions& options,
                    IODebugContext* debug) override {
    return With([&](auto& file) { return file.Prefetch(offset, size, options, debug); });
  }
  IOStatus InvalidateCache(size_t offset, size_t size) override {
    return With([&](auto& file) { return file.InvalidateCache(offset, size); });
  }
  void Hint(AccessPattern pattern) override {
    With([&](auto& file) {
      pattern_ = pattern;
      file.Hint(pattern);
      return IOStatus::OK();
    }).PermitUncheckedError();
  }
  bool use_direct_io() const override { return options_.use_direct_reads; }
  size_t GetRequiredBufferAlignment() const override { return alignment_; }

 private:
  friend DescriptorPool;

  // A read that is under way keeps its descriptor open.
  template <typename Use>
  IOStatus With(const Use& use) const {
    mutex_.Lock();
    Descriptor descriptor = descriptor_;
    used_ = true;
    mutex_.Unlock();
    if (descriptor == nullptr) {
      if (IOStatus opened = pool_.Reopen(*this, descriptor); !opened.ok()) return opened;
    }
    return use(*descriptor);
  }

  DescriptorPool& pool_;
  const std::string path_;
  const rocksdb::FileOptions options_;
  const FileIdentity identity_;
  size_t alignment_ = 0;
  std::atomic<AccessPattern> pattern_ = kNormal;
  mutable absl::Mutex mutex_;
  mutable Descriptor descriptor_ ABSL_GUARDED_BY(mutex_);
  mutable bool used_ ABSL_GUARDED_BY(mutex_) = false;
  // In the pool's list, while it has a descriptor. The pool's mutex guards it.
  mutable std::list<const File*>::iterator place_;
};

void DescriptorPool::SetLimit(size_t descriptors) {
  const absl::MutexLock lock(&mutex_);
  limit_ = std::max<size_t>(descriptors, 1);
  CloseDownTo(limit_);
}

IOStatus DescriptorPool::Open(const std::string& path, const rocksdb::FileOptions& options,
                              std::unique_ptr<rocksdb::FSRandomAccessFile>* result) {
  auto file = std::make_unique<File>(*this, path, options);
  Descriptor descriptor;
  IOStatus opened = Reopen(*file, descriptor);
  if (!opened.ok()) return opened;
  file->alignment_ = descriptor->GetRequiredBufferAlignment();
  *result = std::move(file);
  return opened;
}

IOStatus DescriptorPool::Reopen(const File& file, Descriptor& descriptor) {
  std::unique_ptr<rocksdb::FSRandomAccessFile> fresh;
  IOStatus opened = fs_.NewRandomAccessFile(file.path_, file.options_, &fresh, nullptr);
  if (!opened.ok() && NamesError(opened.ToString(), {EMFILE, ENFILE})) {
    mutex_.Lock();
    CloseDownTo(open_.size() / 2);
    mutex_.Unlock();
    opened = fs_.NewRandomAccessFile(file.path_, file.options_, &fresh, nullptr);
  }
  if (!opened.ok()) return opened;
  if (file.identity_.IsGone()) return IOStatus::PathNotFound(file.path_ + " has been replaced");
  if (file.pattern_ != File::kNormal) fresh->Hint(file.pattern_);

  const absl::MutexLock lock(&mutex_);
  CloseDownTo(limit_ - 1);
  const absl::MutexLock file_lock(&file.mutex_);
  if (file.descriptor_ == nullptr) {
    file.descriptor_ = std::move(fresh);
    file.place_ = open_.insert(open_.end(), &file);
  }
  descriptor = file.descriptor_;
  return opened;
}

void DescriptorPool::Forget(const File& file) {
  Descriptor last;  // Closing a deleted file can take long, so that comes after the locks.
  const absl::MutexLock lock(&mutex_);
  const absl::MutexLock file_lock(&file.mutex_);
  last = std::move(file.descriptor_);
  if (last != nullptr) open_.erase(file.place_);
}

// A file that has been read since its last turn is spared once.
void DescriptorPool::CloseDownTo(size_t count) {
  for (size_t spared = 0; open_.size() > count;) {
    const File& file = *open_.front();
    const absl::MutexLock lock(&file.mutex_);
    if (std::exchange(file.used_, false) && spared++ < open_.size()) {
      open_.splice(open_.end(), open_, open_.begin());
    } else {
      file.descriptor_ = nullptr;
      open_.pop_front();
    }
  }
}

}  // namespace rowbank::storage
