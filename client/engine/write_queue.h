// Keeps a connection's writes in order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/engine/unsynced_writes.h"
#include "client/engine/write.h"
#include "core/thread_pool.h"

namespace rowbank::client {

// The rest of a step that has returned: its rows that no coming batch has.
struct Tail {
  uint64_t number;
  std::vector<uint32_t> generations;  // Of the tables that have rows in it.

  bool Has(uint32_t generation) const { return std::ranges::count(generations, generation) > 0; }
};

// Sends one write at a time, in the order in which they were handed in, so none can overtake
// another on any shard. A write that may be half done stays at the front until it is whole, as
// does the tail of a step.
// Thread-safe. The destructor waits for the asynchronous writes.
class WriteQueue {
 public:
  // The cluster must outlive it.
  explicit WriteQueue(const Cluster& cluster);
  ~WriteQueue() { unsynced_.Stop(); }

  // Sends `write` from the calling thread when its turn comes. If it has a tail, that is left for
  // FinishTail or for the next write, and gets the number `tail`.
  absl::StatusOr<WriteResult> Run(std::unique_ptr<Write> write, const net::CallContext& context,
                                  uint64_t tail = 0);
  // Waits for the earlier writes, finishes one that is half done, and has all of them on disk.
  absl::StatusOr<WriteResult> Flush(const net::CallContext& context);
  // Sends `write` from the queue's own thread. Blocks while the queue is full.
  std::future<absl::StatusOr<WriteResult>> RunAsync(std::unique_ptr<Write> write,
                                                    const net::CallContext& context);

  // These two return only errors that may pass. Any other is kept for the next write or flush.
  absl::Status FinishTail(const net::CallContext& context);
  // Also has every step on disk, and so sends again those that a shard has lost.
  absl::Status Settle(const net::CallContext& context);

  // Returns null unless a tail has yet to apply.
  std::shared_ptr<const Tail> tail();
  std::shared_ptr<const UnsyncedPoints> unsynced() const { return unsynced_.points(); }

 private:
  using Work = absl::FunctionRef<absl::StatusOr<WriteResult>(const net::CallContext&)>;

  // Waits until `ready`, for as long as the writes ahead get answers. `write`, which may be null,
  // is named in the error.
  absl::Status Await(const absl::Condition& ready, const Write* write,
                     const net::CallContext& context) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint64_t DrawTicket() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Does `work` once the ticket, or without one a new ticket, is at the front of the line.
  absl::StatusOr<WriteResult> InTurn(std::optional<uint64_t> ticket, const Write* write,
                                     const net::CallContext& context, Work work);

  // Only the thread whose turn it is may call the rest.
  absl::StatusOr<WriteResult> Send(std::unique_ptr<Write> write, uint64_t tail,
                                   const net::CallContext& context);
  // Sends what is left of a write, and before it any earlier step that a shard has lost.
  absl::StatusOr<WriteResult> Deliver(Write& write, const net::CallContext& context);
  absl::Status FinishHalfDone(const net::CallContext& context);
  absl::Status SettleUnsynced(const net::CallContext& context);
  void SetTail(std::shared_ptr<const Tail> tail);

  absl::Mutex mutex_;
  std::deque<uint64_t> line_ ABSL_GUARDED_BY(mutex_);
  uint64_t tickets_drawn_ ABSL_GUARDED_BY(mutex_) = 0;
  // When the write at the front last got an answer, and which servers it is still waiting for.
  absl::Time last_answer_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::string awaited_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const Tail> tail_ ABSL_GUARDED_BY(mutex_);

  // These belong to the thread whose ticket is at the front of the line.
  const uint64_t client_id_;
  uint64_t sequence_ = 0;
  std::unique_ptr<Write> half_done_;
  WriteResult unreported_;  // The rejected rows of half-done writes that were finished later.
  absl::Status unreported_error_;  // Why a step that has returned will never be whole.

  UnsyncedWrites unsynced_;
  ThreadPool sender_{1};
};

}  // namespace rowbank::client
