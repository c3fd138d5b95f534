#include "server/replication/remote_follower.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "proto/replication_protocol.h"

namespace rowbank::server {

absl::Status RemoteFollower::Append(const LogRecords& records, const storage::WriteOptions& options,
                                    const net::CallContext& context) {
  v1::AppendRequest request;
  *request.mutable_after() = records.after.ToProto();
  request.set_sync(options.sync);
  request.set_urgent(options.urgent);
  const wire::Piece piece = {records.buffer.owner(),
                             records.buffer.As<std::byte>().first(records.bytes)};
  v1::LogPoint at;
  const bool is_long = records.bytes > wire::kMaxShippedBytes;
  RB_RETURN_IF_ERROR(
      Call(is_long ? wire::kAppendLong : wire::kAppend, request, at, context, {&piece, 1}));
  if (LogPoint::Of(at) == records.last) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrFormat("its log ends at record %d of epoch %d, and not at record %d of epoch %d",
                      at.position(), at.epoch(), records.last.position, records.last.epoch));
}

absl::Status RemoteFollower::Sync(const net::CallContext& context) {
  v1::AppendRequest request;
  request.set_sync(true);
  v1::LogPoint at;
  return Call(wire::kAppend, request, at, context);
}

absl::Status RemoteFollower::RemoveStrays(const v1::GreetResponse& theirs,
                                          std::span<const uint64_t> ours,
                                          const net::CallContext& context) {
  v1::MirrorSnapshotsRequest request;
  for (const uint64_t id : theirs.snapshots()) {
    if (std::ranges::count(ours, id) == 0) request.add_remove(id);
  }
  if (request.remove().empty()) return absl::OkStatus();
  v1::LogPoint at;
  return Call(wire::kMirrorSnapshots, request, at, context);
}

// Of two answers at once the earlier may win, which only shortens the lease.
void RemoteFollower::NoteAnswer(absl::Duration sent) {
  lease_end_ = std::max(lease_end_.load(), absl::ToInt64Nanoseconds(sent + kLease));
  silences_ = 0;
}

void RemoteFollower::NoteSilence(absl::Duration sent) {
  if (silences_ == 0) silent_since_ = absl::ToInt64Nanoseconds(sent);
  ++silences_;
}

bool RemoteFollower::HasBeenSilentFor(absl::Duration time) const {
  return silences_ > 1 && SinceBoot() - absl::Nanoseconds(silent_since_.load()) >= time;
}

void RemoteFollower::Fail(const absl::Status& cause) {
  const absl::MutexLock lock(&mutex_);
  failure_.Update(cause);
}

absl::Status RemoteFollower::failure() const {
  const absl::MutexLock lock(&mutex_);
  return failure_;
}

}  // namespace rowbank::server
