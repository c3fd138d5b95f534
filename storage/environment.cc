#include "storage/environment.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "core/thread_pool.h"
#include "rocksdb/cache.h"
#include "rocksdb/env.h"
#include "rocksdb/file_system.h"
#include "storage/descriptor_pool.h"
#include "storage/link_or_copy_fs.h"

namespace rowbank::storage {
namespace {

thread_local std::vector<std::string>* deferred_deletes = nullptr;

// The file system as RocksDB sees it, which obeys LimitOpenFiles, CreditSpace and DeferDeletes.
class DatabaseFileSystem : public rocksdb::FileSystemWrapper {
 public:
  DatabaseFileSystem(const std::shared_ptr<FileSystem>& base, DescriptorPool& descriptors,
                     const std::atomic<int64_t>& credit)
      : FileSystemWrapper(base), descriptors_(descriptors), credit_(credit) {}
  const char* Name() const override { return "DatabaseFileSystem"; }

  rocksdb::IOStatus NewRandomAccessFile(const std::string& path,
                                        const rocksdb::FileOptions& options,
                                        std::unique_ptr<rocksdb::FSRandomAccessFile>* file,
                                        rocksdb::IODebugContext* /*debug*/) override {
    return descriptors_.Open(path, options, file);
  }

  rocksdb::IOStatus GetFreeSpace(const std::string& path, const rocksdb::IOOptions& options,
                                 uint64_t* bytes, rocksdb::IODebugContext* debug) override {
    rocksdb::IOStatus status = target()->GetFreeSpace(path, options, bytes, debug);
    if (status.ok()) *bytes += credit_;
    return status;
  }

  rocksdb::IOStatus DeleteFile(const std::string& path, const rocksdb::IOOptions& options,
                               rocksdb::IODebugContext* debug) override {
    if (deferred_deletes == nullptr) return target()->DeleteFile(path, options, debug);
    deferred_deletes->push_back(path);
    return rocksdb::IOStatus::OK();
  }

 private:
  DescriptorPool& descriptors_;
  const std::atomic<int64_t>& credit_;
};

}  // namespace

Environment::Environment(const std::string& directory, size_t block_cache_bytes,
                         const std::shared_ptr<rocksdb::FileSystem>& fs, bool direct_reads)
    : fs_(LinkOrCopyFileSystem(fs != nullptr ? fs : rocksdb::FileSystem::Default())),
      descriptors_(std::make_unique<DescriptorPool>(*fs_)),
      env_(rocksdb::NewCompositeEnv(
          std::make_shared<DatabaseFileSystem>(fs_, *descriptors_, space_credit_))),
      // Indexes and filters, which have priority, may take nearly all of it: rows have their own
      // cache.
      block_cache_(rocksdb::NewLRUCache(block_cache_bytes, /*num_shard_bits=*/-1,
                                        /*strict_capacity_limit=*/false,
                                        /*high_pri_pool_ratio=*/0.9)),
      reserve_(*fs_, directory),
      direct_reads_(direct_reads) {
  // At full priority: when compaction falls behind, every miss has more files to look in.
  env_->SetBackgroundThreads(BackgroundThreads(), rocksdb::Env::LOW);
}

Environment::~Environment() = default;

void Environment::LimitOpenFiles(size_t count) { descriptors_->SetLimit(count); }

std::vector<std::string> Environment::DeferDeletes(absl::FunctionRef<void()> work) {
  std::vector<std::string> paths;
  deferred_deletes = &paths;
  work();
  deferred_deletes = nullptr;
  return paths;
}

// The priority is not the lowest, because on a busy machine a writer may be waiting for this work.
void Environment::EnterBackground(const char* name) {
  thread_local bool entered = false;
  if (std::exchange(entered, true)) return;
  pthread_setname_np(pthread_self(), name);
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + 10);
}

int Environment::BackgroundThreads() { return std::clamp(UsableCores() / 4, 1, 8); }

}  // namespace rowbank::storage
