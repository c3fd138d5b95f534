// Admission: how much memory each kind of call may take, and which threads run it.
#pragma once

#include <algorithm>
#include <cstddef>

#include "core/thread_pool.h"
#include "proto/protocol.h"
#include "proto/replication_protocol.h"
#include "proto/values.h"
#include "server/config/memory_plan.h"
#include "server/rpc/budget.h"

namespace rowbank::server {

struct Lane {
  // A request is not read until `reserve` bytes of the budget are free.
  Budget* budget;
  size_t reserve;
  size_t max_request_bytes;
  // With null the handler runs on the thread that read the request. That is quickest, but then it
  // must not wait for another call.
  ThreadPool* pool = nullptr;
  // Once the request has been read, the call keeps only what that takes of the reserve.
  bool keeps_only_request = false;
};

// Owns the budgets and thread pools of a server, and names the lanes that share them. A call waits
// only for calls of a later group, so none can starve one that it needs. It must outlive the
// RpcServer.
class Lanes {
  // The longest call without rows is a list of every table's name.
  static constexpr size_t kSmallCall = size_t{5} << 18;
  static constexpr size_t kSmallCalls = 8 * kSmallCall;
  // A message is held as it arrived, and again as one piece or as its log record.
  static constexpr size_t kShardCall = 2 * wire::kMaxMessageWeight;
  // A page of stored values is held as it travels, as one piece, and as a log record.
  static constexpr size_t kPageCall = 3 * wire::kPageBytes;
  // What a replication request has besides its payload. The longest is a list of files.
  static constexpr size_t kFields = size_t{256} << 10;
  // For each entry of a sparse variable's longest row. A write holds the gradient, and the row with
  // its state twice. A log record holds the column, the value and the state.
  static constexpr size_t kLongRead = 4;
  static constexpr size_t kLongWrite = 28;
  static constexpr size_t kLongRecord = 20;

  static Lane Small(Budget& budget, ThreadPool* pool, size_t bytes = kSmallCall) {
    return {&budget, bytes, bytes, pool, /*keeps_only_request=*/true};
  }

  const MemoryPlan memory_;
  const bool replicated_;
  Budget shard_calls_{memory_.shard_calls};
  Budget plain_requests_{memory_.plain_requests};
  Budget small_plain_calls_{kSmallCalls};
  Budget scans_{kSmallCalls};
  Budget catalog_calls_{kSmallCalls};
  Budget peer_calls_{kSmallCalls};
  Budget page_calls_{std::max(memory_.shard_calls / 4, 2 * kPageCall)};
  Budget search_calls_{std::max(memory_.search_calls, kSearchCall)};
  Budget replica_calls_{std::max(memory_.replica_calls, kSmallCall)};
  Budget sync_calls_{kSmallCall};
  Budget lease_calls_{kSmallCalls};
  ThreadPool plain_pool_{32};
  ThreadPool scan_pool_{64};
  ThreadPool catalog_pool_{4};
  ThreadPool snapshot_pool_{2};
  ThreadPool peer_pool_{4};
  ThreadPool page_pool_{16};
  ThreadPool shard_pool_{64};
  ThreadPool replica_pool_{64};
  ThreadPool walk_pool_{(UsableCores() + 1) / 2};  // At a low priority.
  ThreadPool search_pool_{UsableCores()};          // Likewise.
  // A call to a replicated shard may wait for other servers.
  ThreadPool* const shard_threads_ = replicated_ ? &shard_pool_ : nullptr;

 public:
  Lanes(const MemoryPlan& memory, bool replicated) : memory_(memory), replicated_(replicated) {}

  // Calls of plain gRPC clients and of operators.
  const Lane plain = Small(plain_requests_, &plain_pool_, memory_.max_plain_call);
  const Lane small_plain = Small(small_plain_calls_, &plain_pool_);
  const Lane slow_plain = Small(small_plain_calls_, &scan_pool_);
  const Lane cluster = Small(small_plain_calls_, &plain_pool_, kFields);
  // A scan keeps its place in the lane until it ends or stalls, so it always finds a thread.
  const Lane scan = {&scans_, kSmallCall, kSmallCall, &scan_pool_};

  // Calls to the coordinator.
  const Lane catalog = Small(catalog_calls_, &catalog_pool_);
  const Lane snapshot = Small(catalog_calls_, &snapshot_pool_);

  // Calls to the shards of this server.
  const Lane shard = {&shard_calls_, kShardCall, kShardCall, shard_threads_};
  const Lane row_states = {&shard_calls_, kShardCall, kSmallCall, shard_threads_};
  const Lane long_read = {&shard_calls_, kShardCall + kLongRead* memory_.max_row_entries,
                          kShardCall, shard_threads_};
  const Lane long_write = {&shard_calls_, kLongWrite* memory_.max_row_entries,
                           kSmallCall + 8 * memory_.max_row_entries, shard_threads_};
  const Lane page = {&page_calls_, kPageCall, kPageCall, &page_pool_};
  const Lane change_page = {&page_calls_, kPageCall, kSmallCall, &page_pool_};
  const Lane walk = {&page_calls_, kPageCall, kSmallCall, &walk_pool_};
  const Lane search = {&search_calls_, kSearchCall, kSearchCall / 3, &search_pool_};
  const Lane sync = Small(sync_calls_, &shard_pool_, kFields);
  const Lane peer = Small(peer_calls_, &peer_pool_);
  const Lane quick = Small(peer_calls_, nullptr);

  // Calls from a primary to its followers.
  const Lane lease = Small(lease_calls_, nullptr, kFields);
  const Lane replica_control = Small(lease_calls_, &replica_pool_, kFields);
  const Lane replica_data = Small(replica_calls_, &replica_pool_, wire::kMaxShippedBytes + kFields);
  // gRPC takes requests up to the largest of any lane, so this is large only where it is used.
  const Lane long_record =
      replicated_ ? Small(replica_calls_, &replica_pool_,
                          4 * wire::kMaxShippedBytes + kLongRecord * memory_.max_row_entries)
                  : replica_data;
};

}  // namespace rowbank::server
