#include "storage/environment.h"

#include <algorithm>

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
  env_->SetBackgroundThreads(BackgroundThreads(), rocksdb::Env::LOW);
}

Environment::~Environment() = default;

int Environment::BackgroundThreads() { return std::clamp(UsableCores() / 4, 1, 8); }

}  // namespace rowbank::storage
