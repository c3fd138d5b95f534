// Brings rows into the shards' caches ahead of their lookup.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "core/hint_queue.h"
#include "rowbank/v1/shards.pb.h"
#include "server/shard/shard.h"

namespace rowbank::server {

// It has threads of its own, so no call waits for its reads. Thread-safe.
class Prefetcher {
 public:
  // Of the ids that wait their turn it keeps the newest `max_bytes`.
  explicit Prefetcher(size_t max_bytes) : queue_(kThreads, max_bytes) {}

  // Refuses the table and the ids that a lookup would, and otherwise returns at once.
  absl::Status Add(const std::shared_ptr<Shard>& shard, const v1::TableRef& ref,
                   std::vector<int64_t> ids);

 private:
  // They mostly wait for the disk, which serves several reads as quickly as one.
  static constexpr int kThreads = 8;

  HintQueue queue_;
};

}  // namespace rowbank::server
