// The connection that a Bank and its Tables share.
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <span>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "client/engine/look_ahead.h"
#include "client/engine/lookup.h"
#include "client/engine/prefetch.h"
#include "client/engine/write.h"
#include "client/engine/write_queue.h"
#include "core/thread_pool.h"
#include "rowbank/call.h"

namespace rowbank::client {

// Owns the cluster's channels, the queue of writes, and the threads of asynchronous calls. Those
// threads hold no reference to the session, so its destructor can wait for them. Thread-safe.
class Session {
 public:
  // In a forked child the session is left alone when its last handle goes: its threads are not
  // there to be joined, and its sockets are still the parent's.
  static std::shared_ptr<Session> Make(std::unique_ptr<Cluster> cluster, absl::Duration timeout);
  // Finishes the writes that were begun, unless a flush has failed since the last of them.
  ~Session();

  // Every call starts with one of these four. They fail in a forked child, and for a timeout that
  // is not positive. The first is for lookups and writes, which keep their own order after steps.
  absl::StatusOr<net::CallContext> BeginAtOnce(const CallOptions& call) const;
  // Also waits until the steps that have returned are whole and on disk.
  absl::StatusOr<net::CallContext> Begin(const CallOptions& call);
  // Does the same for a call that reads no rows, which goes on if a step cannot be finished now.
  absl::StatusOr<net::CallContext> BeginWithoutRows(const CallOptions& call);
  // Also flushes all the writes that this connection has begun.
  absl::StatusOr<net::CallContext> BeginAfterWrites(const CallOptions& call);

  // Keeps the destructor from finishing the writes that have been begun.
  void AbandonWrites() { closing_seconds_ = 0; }

  absl::Status Lookup(std::span<LookupInput> inputs, const net::CallContext& context);
  // Calls `read`, and if that finds a step lost, sends the step again and repeats it.
  absl::Status ReadAfterSteps(const net::CallContext& context,
                              absl::FunctionRef<absl::Status(const UnsyncedPoints&)> read);
  absl::Status LookAhead(std::span<const AheadInput> inputs);
  absl::StatusOr<WriteResult> Step(std::span<WriteInput> inputs, const CallOptions& call);

  // Checks a write, and sends it in its turn.
  absl::StatusOr<WriteResult> Run(WriteKind kind, std::span<const WriteInput> inputs,
                                  const CallOptions& call);
  absl::StatusOr<std::future<absl::StatusOr<WriteResult>>> PushAsync(
      std::span<const WriteInput> inputs, const CallOptions& call);
  absl::StatusOr<WriteResult> Flush(const CallOptions& call);

  Cluster& cluster() { return *cluster_; }
  ThreadPool& readers() { return readers_; }
  PrefetchQueue& prefetches() { return prefetches_; }

 private:
  Session(std::unique_ptr<Cluster> cluster, absl::Duration timeout)
      : cluster_(std::move(cluster)), timeout_(timeout) {}

  absl::StatusOr<std::unique_ptr<Write>> Prepare(WriteKind kind, std::span<const WriteInput> inputs,
                                                 const net::CallContext& context);

  const std::unique_ptr<Cluster> cluster_;
  const absl::Duration timeout_;
  // How long the destructor waits for an answer: the timeout of the last write, or else zero.
  std::atomic<double> closing_seconds_ = 0;
  WriteQueue writes_{*cluster_};
  client::LookAhead ahead_{*cluster_, writes_};
  ThreadPool readers_{4};
  PrefetchQueue prefetches_{*cluster_};
};

// Does what Session::Begin does for a call that has no session yet. `timeout` is the default.
absl::StatusOr<net::CallContext> ContextFor(const CallOptions& call, absl::Duration timeout);

}  // namespace rowbank::client
