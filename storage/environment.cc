#include "storage/environment.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "core/thread_pool.h"
#include "rocksdb/cache.h"
#include "rocksdb/env.h"
#include "rocksdb/file_system.h"
#include "storage/deferred_deletes.h"

namespace rowbank::storage {

Environment::Environment(const std::string& directory, size_t block_cache_bytes,
                         const std::shared_ptr<rocksdb::FileSystem>& fs)
    : fs_(DeferredDeletes::Wrap(fs != nullptr ? fs : rocksdb::FileSystem::Default())),
      env_(rocksdb::NewCompositeEnv(fs_)),
      // Indexes and filters, which have priority, may take nearly all of it: rows have their own
      // cache.
      block_cache_(rocksdb::NewLRUCache(block_cache_bytes, /*num_shard_bits=*/-1,
                                        /*strict_capacity_limit=*/false,
                                        /*high_pri_pool_ratio=*/0.9)),
      reserve_(*fs_, directory) {
  // RocksDB's threads inherit the priority of the one that starts them.
  std::thread([this] {
    EnterBackground("compaction");
    env_->SetBackgroundThreads(BackgroundThreads(), rocksdb::Env::LOW);
  }).join();
}

Environment::~Environment() = default;

// Not to the lowest priority: a writer may have to wait for this work, on a machine that is busy.
void Environment::EnterBackground(const char* name) {
  pthread_setname_np(pthread_self(), name);
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + 10);
}

int Environment::BackgroundThreads() { return std::clamp(UsableCores() / 4, 1, 8); }

}  // namespace rowbank::storage
