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

// Reads the rows on threads of its own, so that no call waits for the disk. Thread-safe.
class Prefetcher {
 public:
  // When more than `max_bytes` of ids are queued, it drops the oldest.
  explicit Prefetcher(size_t max_bytes) : queue_(kThreads, max_bytes) {}

  // Queues the ids and returns at once. It refuses whatever a lookup would refuse.
  absl::Status Add(const std::shared_ptr<Shard>& shard, const v1::TableRef& ref,
                   std::vector<int64_t> ids);

 private:
  // The threads mostly wait for the disk, which serves several reads as quickly as one.
  static constexpr int kThreads = 8;

  HintQueue queue_;
};

}  // namespace rowbank::server
