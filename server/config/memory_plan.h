// How --memory is divided.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"

namespace rowbank::server {

inline constexpr uint64_t kMinMemory = uint64_t{128} << 20;
// What one call of SearchShard takes: its request, its queries transposed, its results and its
// page.
inline constexpr size_t kSearchCall = size_t{6} << 20;

// In bytes. docs/reference/limits.md shows the shares for some budgets.
struct MemoryPlan {
  // Row caches and their indexes get what the other shares leave.
  size_t cache_per_shard;
  // RocksDB's indexes, filters and blocks.
  size_t block_cache;
  // Calls of the Shards service, from before they are read until they are answered.
  size_t shard_calls;
  // Calls that bring other servers' log records and files. It is 0 without etcd.
  size_t replica_calls;
  // The most entries that a row of a sparse variable may have, so that its write fits them.
  size_t max_row_entries;
  // The largest call of the Rowbank service, which a server has to split by itself.
  size_t max_plain_call;
  // Calls of the Rowbank service while they are read and queued, and while they are worked on.
  size_t plain_requests;
  size_t plain_work;
  // Calls of any kind whose clients are slow to send or to read.
  size_t stalled_calls;
  // What a client may send of a call that has not been admitted yet.
  size_t stream_window;
  // Left free for those windows and gRPC's other buffers, which grow with the number of clients.
  size_t connections;
  // Released buffers, kept for the next call.
  size_t spare_buffers;
  // The ids of prefetches that wait their turn.
  size_t prefetch_queue;
  // The regions in which rows travel to and from clients on this host.
  size_t shared_memory;
  // Searches of this server's shards. One may run even if this is 0.
  size_t search_calls;
};

// Returns InvalidArgument, with the least that would do, if `memory` is too little for the shards.
absl::StatusOr<MemoryPlan> PlanMemory(uint64_t memory, int shards_here, bool on_etcd = false);

}  // namespace rowbank::server
