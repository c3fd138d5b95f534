#include "storage/environment.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "core/thread_pool.h"
#include "rocksdb/cache.h"
#include "rocksdb/env.h"
#include "rocksdb/file_system.h"
#include "storage/deferred_deletes.h"

namespace rowbank::storage {
namespace {

class CreditedFileSystem : public rocksdb::FileSystemWrapper {
 public:
  CreditedFileSystem(const std::shared_ptr<FileSystem>& base, const std::atomic<int64_t>& credit)
      : FileSystemWrapper(base), credit_(credit) {}
  const char* Name() const override { return "CreditedFileSystem"; }

  rocksdb::IOStatus GetFreeSpace(const std::string& path, const rocksdb::IOOptions& options,
                                 uint64_t* bytes, rocksdb::IODebugContext* debug) override {
    rocksdb::IOStatus status = target()->GetFreeSpace(path, options, bytes, debug);
    if (status.ok()) *bytes += credit_;
    return status;
  }

 private:
  const std::atomic<int64_t>& credit_;
};

}  // namespace

Environment::Environment(const std::string& directory, size_t block_cache_bytes,
                         const std::shared_ptr<rocksdb::FileSystem>& fs, bool direct_reads)
    : fs_(DeferredDeletes::Wrap(fs != nullptr ? fs : rocksdb::FileSystem::Default())),
      env_(rocksdb::NewCompositeEnv(std::make_shared<CreditedFileSystem>(fs_, space_credit_))),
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

// Not to the lowest priority: a writer may have to wait for this work, on a machine that is busy.
void Environment::EnterBackground(const char* name) {
  pthread_setname_np(pthread_self(), name);
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + 10);
}

int Environment::BackgroundThreads() { return std::clamp(UsableCores() / 4, 1, 8); }

}  // namespace rowbank::storage
