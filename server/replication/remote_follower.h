#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/replication/context.h"

namespace rowbank::server {

// For calls from the primary of that state. They require the member to have read it.
v1::CopyRef RefTo(const ClusterState& state, int index, uint64_t member);
// Returns the outcome for the request's copy at that index.
absl::Status RenewalStatus(const v1::RenewResponse& reply, int index);

// A primary's handle on another server's replica. It makes the calls, and keeps the lease that
// their answers grant. A call fails with Aborted if the follower knows of a later epoch.
// Thread-safe.
class RemoteFollower {
 public:
  RemoteFollower(MemberChannels& members, v1::CopyRef ref)
      : members_(members), ref_(std::move(ref)) {}

  const v1::CopyRef& ref() const { return ref_; }
  uint64_t member() const { return ref_.member(); }

  template <typename Request>
  absl::Status Call(const char* method, Request request, google::protobuf::MessageLite& reply,
                    const net::CallContext& call_context,
                    std::span<const wire::Piece> payload = {}) {
    *request.mutable_copy() = ref_;
    const absl::Duration sent = SinceBoot();
    absl::Status status = members_.Call(member(), method, request, reply, call_context, payload);
    if (status.ok()) NoteAnswer(sent);
    return status;
  }
  // A reply that has `at` has a history too.
  absl::StatusOr<v1::GreetResponse> Greet(const net::CallContext& call_context,
                                          uint64_t needed_bytes = 0);
  // With `committed`, the renewal also confirms the follower's copy if it has that record.
  void AddRenewal(std::optional<LogPoint> committed, v1::RenewRequest& request) const;
  // Sends such a renewal alone, by that version of the state.
  absl::Status Confirm(LogPoint committed, uint64_t version, const net::CallContext& call_context);
  // Fails unless the follower's log then ends at `records.last`. There may be no records.
  absl::Status Append(const LogRecords& records, const storage::WriteOptions& options,
                      const net::CallContext& call_context);
  absl::Status Sync(const net::CallContext& call_context);
  absl::Status RemoveSnapshots(std::span<const uint64_t> ids, const net::CallContext& call_context);

  // These record that a call that was sent at `sent` was taken, or that a renewal went unanswered.
  void NoteAnswer(absl::Duration sent);
  void NoteSilence(absl::Duration sent);
  bool has_lease() const { return absl::ToInt64Nanoseconds(SinceBoot()) < lease_end_; }
  bool answers() const { return silences_ == 0; }
  // A single unanswered renewal does not count, since this server may have been the one to stall.
  bool HasBeenSilentFor(absl::Duration time) const;

  // Gives up on the follower for good. Writes then wait until it has left the in-sync set in etcd.
  void Fail(const absl::Status& cause);
  absl::Status failure() const;

  // The follower is known to have all of the primary's records.
  std::atomic<bool> matched = false;
  // The version of the state that put it in the in-sync set.
  std::atomic<uint64_t> listed_from = UINT64_MAX;
  // It has answered the last renewal, and its disk is not full.
  std::atomic<bool> has_room = false;
  // It has left the in-sync set, so writes no longer wait for it.
  std::atomic<bool> dropped = false;

 private:
  MemberChannels& members_;
  const v1::CopyRef ref_;
  std::atomic<int64_t> lease_end_ = 0;  // In nanoseconds of SinceBoot.
  std::atomic<int> silences_ = 0;       // In a row.
  std::atomic<int64_t> silent_since_ = 0;
  mutable absl::Mutex mutex_;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rowbank::server
