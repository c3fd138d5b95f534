#include "server/config/memory_plan.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/sparse_layout.h"
#include "core/text.h"
#include "proto/protocol.h"

namespace rowbank::server {
namespace {

constexpr uint64_t kMiB = 1 << 20;
// The program, its threads, and the buffers of checkpoints and compactions.
constexpr uint64_t kFixedBytes = 32 * kMiB;
constexpr uint64_t kFixedBytesPerShard = kMiB / 2;
// Room for the largest part of a write.
constexpr uint64_t kMinCachePerShard = 2 * kMiB;

MemoryPlan Divide(uint64_t memory, int shards, bool on_etcd) {
  MemoryPlan plan = {};
  plan.block_cache = memory / 12;
  plan.shard_calls = std::clamp(memory / 32, 9 * kMiB, 384 * kMiB);
  plan.replica_calls = on_etcd ? plan.shard_calls : 0;
  plan.max_row_entries = std::clamp<uint64_t>(memory / 1024, 1 << 18, kMaxRowEntries);
  plan.max_plain_call = std::clamp(memory / 64, 4 * kMiB, 64 * kMiB);
  plan.plain_requests = 3 * plan.max_plain_call;
  plan.plain_work = 3 * plan.max_plain_call;
  plan.stalled_calls = std::max(plan.max_plain_call, 9 * kMiB);
  plan.stream_window = std::clamp<uint64_t>(memory / 16'384, 16 << 10, 2 * kMiB);
  plan.connections = std::min((memory - kMinMemory) / 12, 32 * kMiB);
  plan.spare_buffers = std::min(memory / 64, 64 * kMiB);
  plan.prefetch_queue = std::clamp(memory / 512, kMiB, 32 * kMiB);
  // Records count once as they arrive, and once as each copy keeps its last.
  const uint64_t rest = kFixedBytes + shards * kFixedBytesPerShard + plan.block_cache +
                        plan.shard_calls + plan.plain_requests + plan.plain_work +
                        plan.stalled_calls + plan.connections + plan.spare_buffers +
                        plan.prefetch_queue + 2 * plan.replica_calls;
  const uint64_t left = memory - std::min(memory, rest);
  // Shared memory only saves time, so it gives way to the least that the caches need.
  const uint64_t spare = left - std::min(left, shards * kMinCachePerShard);
  plan.shared_memory =
      std::min({memory / 40, 192 * kMiB, spare}) / wire::kRegionBytes * wire::kRegionBytes;
  // So does this further room for the connections of a server that is large enough to have many.
  const uint64_t more = std::min((std::clamp(memory, 256 * kMiB, 496 * kMiB) - 256 * kMiB) / 12,
                                 spare - plan.shared_memory);
  plan.connections += more;
  // And so do searches side by side.
  plan.search_calls = std::min({memory / 80, 96 * kMiB, spare - plan.shared_memory - more}) /
                      kSearchCall * kSearchCall;
  plan.cache_per_shard = (left - plan.shared_memory - more - plan.search_calls) / shards;
  return plan;
}

}  // namespace

absl::StatusOr<MemoryPlan> PlanMemory(uint64_t memory, int shards_here, bool on_etcd) {
  uint64_t least = kMinMemory;
  while (Divide(least, shards_here, on_etcd).cache_per_shard < kMinCachePerShard) {
    least += 32 * kMiB;
  }
  if (memory >= least) return Divide(memory, shards_here, on_etcd);
  return absl::InvalidArgumentError(absl::StrFormat(
      "--memory is %s, but a server with %d shard%s needs at least %s", FormatBytes(memory),
      shards_here, shards_here == 1 ? "" : "s", FormatBytes(least)));
}

}  // namespace rowbank::server
