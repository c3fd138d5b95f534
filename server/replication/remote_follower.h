// Another member's copy of a shard, as its primary calls it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/replication/context.h"

namespace rowbank::server {

// Keeps the lease that the copy has granted, and whether the primary has given up on it. A call
// fails with Aborted if the copy knows of a later epoch. Thread-safe.
class Follower {
 public:
  Follower(Links& links, v1::CopyRef ref) : links_(links), ref_(std::move(ref)) {}

  const v1::CopyRef& ref() const { return ref_; }
  uint64_t member() const { return ref_.member(); }

  template <typename Request>
  absl::Status Call(const char* method, Request request, google::protobuf::MessageLite& reply,
                    const net::CallContext& call_context,
                    std::span<const wire::Piece> payload = {}) {
    *request.mutable_copy() = ref_;
    const absl::Duration sent = SinceBoot();
    absl::Status status = links_.Call(member(), method, request, reply, call_context, payload);
    if (status.ok()) NoteAnswer(sent);
    return status;
  }
  // Fails unless the copy then ends with the last of the records. There may be none.
  absl::Status Append(const Records& records, const storage::WriteOptions& options,
                      const net::CallContext& call_context);
  absl::Status Sync(const net::CallContext& call_context);
  // Removes those of `theirs` that are not among `ours`.
  absl::Status RemoveStrays(const v1::GreetResponse& theirs, std::span<const uint64_t> ours,
                            const net::CallContext& call_context);

  // It took a call that was sent at that time, or has let such a renewal go unanswered.
  void NoteAnswer(absl::Duration sent);
  void NoteSilence(absl::Duration sent);
  bool has_lease() const { return absl::ToInt64Nanoseconds(SinceBoot()) < lease_end_; }
  bool answers() const { return silences_ == 0; }
  // One silence does not count, as it may be this server that stood still.
  bool HasBeenSilentFor(absl::Duration time) const;

  // For good. Writes then wait until etcd no longer has it in sync, and it is `dropped`.
  void Fail(const absl::Status& cause);
  absl::Status failure() const;

  // It is known to have all of the primary's records.
  std::atomic<bool> matched = false;
  // From this version of the state on, it is listed as in sync, unless it has been taken out.
  std::atomic<uint64_t> listed_from = UINT64_MAX;
  std::atomic<bool> dropped = false;

 private:
  Links& links_;
  const v1::CopyRef ref_;
  std::atomic<int64_t> lease_end_ = 0;  // In nanoseconds of SinceBoot.
  std::atomic<int> silences_ = 0;       // In a row.
  std::atomic<int64_t> silent_since_ = 0;
  mutable absl::Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
