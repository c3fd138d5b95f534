#include "server/replication/remote_follower.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "core/status.h"
#include "proto/replication_protocol.h"
#include "server/catalog/history.h"

namespace rowbank::server {

v1::CopyRef RefTo(const ClusterState& state, int index, uint64_t member) {
  v1::CopyRef ref;
  ref.set_member(member);
  ref.set_shard(index);
  ref.set_epoch(state.shards(index).epoch());
  ref.set_version(state.version());
  return ref;
}

absl::Status RenewalStatus(const v1::RenewResponse& reply, int index) {
  if (index >= reply.codes_size()) return absl::UnavailableError("it has not renewed the lease");
  const auto code = static_cast<absl::StatusCode>(reply.codes(index));
  return {code, code == absl::StatusCode::kDataLoss
                    ? "its copy is missing, is damaged, or lacks records or a snapshot"
                    : "it has refused to renew the lease"};
}

absl::StatusOr<v1::GreetResponse> RemoteFollower::Greet(const net::CallContext& context,
                                                        uint64_t needed_bytes) {
  v1::GreetRequest request;
  request.set_needed_bytes(needed_bytes);
  v1::GreetResponse reply;
  RB_RETURN_IF_ERROR(Call(wire::kGreet, request, reply, context));
  *reply.mutable_history() =
      CompletedHistory(reply.history(), reply.at().position(), reply.at().epoch());
  return reply;
}

void RemoteFollower::AddRenewal(std::optional<LogPoint> committed,
                                v1::RenewRequest& request) const {
  *request.add_copies() = ref_;
  request.add_positions(committed.value_or(LogPoint()).position);
  request.add_epochs(committed.value_or(LogPoint()).epoch);
  request.add_matched(committed.has_value());
}

absl::Status RemoteFollower::Confirm(LogPoint committed, uint64_t version,
                                     const net::CallContext& context) {
  v1::RenewRequest request;
  request.set_version(version);
  AddRenewal(committed, request);
  v1::RenewResponse reply;
  RB_RETURN_IF_ERROR(members_.Call(member(), wire::kRenew, request, reply, context));
  has_room = !reply.disk_full();
  return RenewalStatus(reply, 0);
}

absl::Status RemoteFollower::Append(const LogRecords& records, const storage::WriteOptions& options,
                                    const net::CallContext& context) {
  v1::AppendRequest request;
  *request.mutable_after() = records.after.ToProto();
  request.set_sync(options.sync);
  request.set_sync_later(options.sync_later);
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

absl::Status RemoteFollower::RemoveSnapshots(std::span<const uint64_t> ids,
                                             const net::CallContext& context) {
  if (ids.empty()) return absl::OkStatus();
  v1::MirrorSnapshotsRequest request;
  request.mutable_remove()->Add(ids.begin(), ids.end());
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
