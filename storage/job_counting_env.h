// Tells whether one database has background work left. RocksDB's properties cannot: they miss a job
// that has left the queue but has yet to start.
#pragma once

#include <atomic>
#include <memory>

#include "rocksdb/env.h"

namespace rowbank::storage {

// Thread-safe. It must outlive its database, and `base` must outlive it.
class JobCountingEnv : public rocksdb::EnvWrapper {
 public:
  explicit JobCountingEnv(rocksdb::Env* base);

  // A job counts from when it is scheduled until it has returned or been cancelled.
  bool has_jobs() const { return *jobs_ > 0; }

  const char* Name() const override { return "JobCountingEnv"; }
  void Schedule(void (*run)(void*), void* argument, Priority priority, void* tag,
                void (*cancel)(void*)) override;

 private:
  // Shared with the jobs, since a database can close a moment before its last one returns.
  const std::shared_ptr<std::atomic<int>> jobs_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace rowbank::storage
