// Telling the servers which rows will soon be looked up.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "client/engine/cluster.h"
#include "client/engine/remote_table.h"
#include "core/hint_queue.h"

namespace rowbank::client {

struct PrefetchInput {
  std::shared_ptr<RemoteTable> table;
  std::span<const int64_t> ids;
};

// Returns once the servers have received the ids, without waiting for them to read the rows.
absl::Status Prefetch(const Cluster& cluster, std::span<const PrefetchInput> inputs,
                      const net::CallContext& context);

// Calls Prefetch on a thread of its own, and drops the oldest requests if too many are waiting.
// Thread-safe. The cluster must outlive it.
class PrefetchQueue {
 public:
  explicit PrefetchQueue(const Cluster& cluster) : cluster_(cluster) {}

  // Checks and copies the ids.
  absl::Status Add(std::span<const PrefetchInput> inputs);

 private:
  static constexpr size_t kMaxWaitingBytes = size_t{32} << 20;

  const Cluster& cluster_;
  HintQueue queue_{1, kMaxWaitingBytes};
};

}  // namespace rowbank::client
