// Keeps a connection's writes in order.
#pragma once

#include <cstdint>
#include <deque>
#include <future>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/engine/write.h"
#include "core/thread_pool.h"

namespace rowbank::client {

// Sends one write at a time, in the order in which they were handed in, so none can overtake
// another on any shard. A write that may be half done stays at the front until it is whole.
// Thread-safe. The destructor waits for the asynchronous writes.
class WriteQueue {
 public:
  WriteQueue();

  // Sends `write` from the calling thread when its turn comes.
  absl::StatusOr<WriteResult> Run(std::unique_ptr<Write> write, const net::CallContext& context);
  // Waits for the earlier writes, and finishes one that is half done.
  absl::StatusOr<WriteResult> Flush(const net::CallContext& context) {
    return Run(nullptr, context);
  }
  // Sends `write` from the queue's own thread. Blocks while the queue is full.
  std::future<absl::StatusOr<WriteResult>> RunAsync(std::unique_ptr<Write> write,
                                                    const net::CallContext& context);

 private:
  // Waits until `ready`, for as long as the writes ahead get answers. `write`, which may be null,
  // is named in the error.
  absl::Status Await(const absl::Condition& ready, const Write* write,
                     const net::CallContext& context) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  uint64_t DrawTicket() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<WriteResult> RunInTurn(uint64_t ticket, std::unique_ptr<Write> write,
                                        const net::CallContext& context);
  absl::StatusOr<WriteResult> Send(std::unique_ptr<Write> write, const net::CallContext& context);

  absl::Mutex mutex_;
  std::deque<uint64_t> line_ ABSL_GUARDED_BY(mutex_);
  uint64_t tickets_drawn_ ABSL_GUARDED_BY(mutex_) = 0;
  // When the write at the front last got an answer, and which servers it is still waiting for.
  absl::Time last_answer_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::string awaited_ ABSL_GUARDED_BY(mutex_);

  // These belong to the thread whose ticket is at the front of the line.
  const uint64_t client_id_;
  uint64_t sequence_ = 0;
  std::unique_ptr<Write> half_done_;
  WriteResult unreported_;  // The rejected rows of half-done writes that were finished later.

  ThreadPool sender_{1};
};

}  // namespace rowbank::client
