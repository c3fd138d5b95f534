// Fetches the rows of coming batches in the background, for the lookups that will ask for them.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "client/engine/cluster.h"
#include "client/engine/lookup.h"
#include "client/engine/write_queue.h"
#include "core/thread_pool.h"

namespace rowbank::client {

// One table's share of a batch that will be looked up.
struct AheadInput {
  std::shared_ptr<RemoteTable> table;
  std::span<const int64_t> ids;
  const Keys* keys = nullptr;  // In place of `ids`.
};

// It decides only what is fetched when. No result depends on it, because a lookup asks the shards
// for every row that has changed since it was fetched.
//
// Its one thread also sends the tail of a step: the rows that no coming batch has. That thread
// gives way to lookups, which the trainer waits for. Thread-safe. The cluster and the queue must
// outlive it.
class LookAhead {
 public:
  // Holds back the background work for as long as it lives.
  class Foreground {
   public:
    explicit Foreground(LookAhead& ahead);
    Foreground(const Foreground&) = delete;
    Foreground& operator=(const Foreground&) = delete;
    ~Foreground();

   private:
    LookAhead& ahead_;
  };

  LookAhead(const Cluster& cluster, WriteQueue& writes) : cluster_(cluster), writes_(writes) {}
  ~LookAhead();

  // Checks and copies the ids, and queues their fetch. It passes over sparse variables and the
  // tables of snapshots.
  absl::Status Add(std::span<const AheadInput> inputs, absl::Duration timeout);

  // Gives each input the rows that have been fetched for the same ids, if there are any. Returns
  // whether the inputs are known to have none of the rows of the queue's tail.
  absl::StatusOr<bool> Take(std::span<LookupInput> inputs, const net::CallContext& context);

  // Tells the inputs of a step which ids are wanted soon. Returns a number for that step's tail.
  uint64_t BeginStep(std::span<WriteInput> inputs);
  // Has the queue's tail sent, once the lookups that are about to come have had their turn.
  void SendTail(absl::Duration timeout);

 private:
  struct Batch;
  using Batches = std::vector<std::shared_ptr<Batch>>;

  void Fetch(const Batches& batches, absl::Duration timeout);
  // Returns those of the table's batches that have been planned.
  RemoteTable::Filters FiltersOf(const RemoteTable& table) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void AwaitQuiet() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void DropExcess() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  net::CallContext BackgroundContext(absl::Duration timeout) const;

  const Cluster& cluster_;
  WriteQueue& writes_;
  absl::Mutex mutex_;
  std::list<std::shared_ptr<Batch>> batches_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  uint64_t steps_ ABSL_GUARDED_BY(mutex_) = 0;
  int foreground_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time quiet_since_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::atomic<bool> stopping_ = false;
  ThreadPool worker_{1};
};

}  // namespace rowbank::client
