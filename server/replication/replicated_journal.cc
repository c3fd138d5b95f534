#include "server/replication/replicated_journal.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "core/clock.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "proto/replication_protocol.h"
#include "server/catalog/history.h"
#include "server/rows/gradient_record.h"

namespace rowbank::server {
namespace {

// For a follower that renews its lease, but does not finish. A cut waits for a whole checkpoint.
constexpr absl::Duration kSlowestFollower = absl::Seconds(30);
constexpr absl::Duration kInUseFor = absl::Seconds(1);

int64_t NowMs() { return absl::ToInt64Milliseconds(SinceBoot()); }

}  // namespace

ReplicatedJournal::ReplicatedJournal(const MemberContext& context, int index,
                                     std::shared_ptr<storage::Store> store,
                                     const ClusterState& state, absl::Duration start)
    : Journal(std::move(store)),
      context_(context),
      index_(index),
      epoch_(state.shards(index).epoch()),
      start_(start) {
  for (const uint64_t member : state.shards(index).in_sync()) {
    if (member == context.member) continue;
    followers_.push_back(MakeFollower(member, state));
    followers_.back()->listed_from = state.version();
  }
}

std::shared_ptr<RemoteFollower> ReplicatedJournal::MakeFollower(uint64_t member,
                                                                const ClusterState& state) {
  v1::CopyRef ref = RefTo(state, index_, member);
  ref.set_epoch(epoch_);
  ref.set_attempt(++attempts_);
  return std::make_shared<RemoteFollower>(context_.members, std::move(ref));
}

Followers ReplicatedJournal::followers() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return followers_;
}

absl::StatusOr<v1::History> ReplicatedJournal::History() const {
  RB_ASSIGN_OR_RETURN(v1::History history, ReadHistory(store()));
  if (LastEpoch(history) != epoch_) BeginTerm(history, epoch_);
  return history;
}

absl::Status ReplicatedJournal::disk_error() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return disk_error_;
}

absl::Status ReplicatedJournal::RetiredError() const {
  return absl::UnavailableError(absl::StrFormat("it is no longer the primary of shard %d", index_));
}

absl::Status ReplicatedJournal::Readiness(bool leased) const {
  if (retired_) return RetiredError();
  if (SinceBoot() < start_) {
    return absl::UnavailableError(absl::StrFormat("it is taking over shard %d", index_));
  }
  const absl::ReaderMutexLock lock(&mutex_);
  for (const std::shared_ptr<RemoteFollower>& follower : followers_) {
    if (follower->matched && (!leased || follower->has_lease())) continue;
    return absl::UnavailableError(
        absl::StrFormat("it is waiting to hear from the copy of shard %d on %s, or from etcd",
                        index_, AddressOf(*context_.registry.state(), follower->member())));
  }
  return absl::OkStatus();
}

absl::Status ReplicatedJournal::CheckCurrent() {
  const bool was_idle = !is_in_use();
  used_at_ = NowMs();
  absl::Status status = Readiness(/*leased=*/true);
  if (was_idle && !status.ok()) context_.registry.Wake();
  return status;
}

bool ReplicatedJournal::IsOnOneRelease() const {
  const StatePtr state = context_.registry.state();
  return std::ranges::all_of(state->members(), [&](const MemberState& member) {
    return member.arithmetic() == kArithmeticVersion ||
           !(IsUp(*state, member.id()) || Has(state->shards(index_).in_sync(), member.id()));
  });
}

bool ReplicatedJournal::is_in_use() const {
  return absl::Milliseconds(NowMs() - used_at_) < kInUseFor;
}

absl::Status ReplicatedJournal::BeginChange() {
  used_at_ = NowMs();
  RB_RETURN_IF_ERROR(Readiness(/*leased=*/false));
  const auto is_free = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !paused_ || retired_; };
  const absl::MutexLock lock(&mutex_, absl::Condition(&is_free));
  if (retired_) return RetiredError();
  changing_ = true;
  return absl::OkStatus();
}

void ReplicatedJournal::EndChange() {
  const absl::MutexLock lock(&mutex_);
  changing_ = false;
}

absl::Status ReplicatedJournal::OnEach(Send send) {
  for (const std::shared_ptr<RemoteFollower>& follower : followers()) {
    const auto is_over = [&] {
      used_at_ = NowMs();
      return retired_ || follower->dropped;
    };
    absl::Status sent = follower->failure();
    if (sent.ok()) sent = send(*follower, {kSlowestFollower, is_over});
    if (sent.ok()) continue;
    if (absl::IsAborted(sent)) Retire();
    follower->Fail(sent);
    context_.registry.Wake();
    const auto is_settled = [&] { return retired_ || follower->dropped; };
    const absl::MutexLock lock(&mutex_, absl::Condition(&is_settled));
    if (retired_) return RetiredError();
  }
  return absl::OkStatus();
}

absl::StatusOr<storage::LogCursor> ReplicatedJournal::Append(storage::Batch& batch,
                                                             const storage::WriteOptions& options) {
  RB_RETURN_IF_ERROR(BeginChange());
  const LogPoint after = LogPoint::Of(store().committed());
  storage::WriteOptions in_epoch = options;
  in_epoch.epoch = epoch_;
  absl::StatusOr<storage::LogCursor> cursor = AppendToStore(batch, in_epoch);
  if (!cursor.ok()) {
    EndChange();
    // Another copy will take over, and knows whether the write applied.
    const Followers others = followers();
    const bool gives_way =
        absl::IsResourceExhausted(cursor.status()) && !options.urgent &&
        std::ranges::any_of(others, [](const auto& follower) { return follower->has_room.load(); });
    if (gives_way) {
      const absl::MutexLock lock(&mutex_);
      disk_error_ = cursor.status();
    } else if (store().failure().ok() || others.empty()) {
      return cursor;
    }
    Retire();
    return RetiredError();
  }
  KillPoint("replication.logged");
  const LogRecords record = {after, LogPoint::Of(*cursor), batch.buffer(), batch.record_bytes()};
  absl::Status shipped =
      OnEach([&](RemoteFollower& follower, const net::CallContext& call_context) {
        absl::Status sent = follower.Append(record, options, call_context);
        KillPoint("replication.shipped");
        return sent;
      });
  if (!shipped.ok()) {
    // The store must agree with its log. Nobody reads it any more through this journal.
    Commit(batch, *cursor);
    return shipped;
  }
  mutex_.Lock();
  const std::shared_ptr<CatchUpLog> catch_up_log = catch_up_log_;
  mutex_.Unlock();
  if (catch_up_log != nullptr) catch_up_log->Add({batch.record(), batch.record_bytes()});
  return cursor;
}

void ReplicatedJournal::Commit(const storage::Batch& batch, const storage::LogCursor& cursor) {
  Journal::Commit(batch, cursor);
  EndChange();
}

absl::Status ReplicatedJournal::Sync() {
  RB_RETURN_IF_ERROR(Readiness(/*leased=*/false));
  RB_RETURN_IF_ERROR(Journal::Sync());
  return OnEach(&RemoteFollower::Sync);
}

absl::Status ReplicatedJournal::Mirror(const v1::MirrorSnapshotsRequest& request) {
  return OnEach([&](RemoteFollower& follower, net::CallContext call_context) {
    if (request.keep() != 0) call_context.timeout = absl::Hours(1);  // Silence still drops it.
    v1::LogPoint at;
    return follower.Call(wire::kMirrorSnapshots, request, at, call_context);
  });
}

absl::Status ReplicatedJournal::Cut(uint64_t snapshot) {
  RB_RETURN_IF_ERROR(BeginChange());
  const absl::Cleanup end = [this] { EndChange(); };
  RB_RETURN_IF_ERROR(Journal::Cut(snapshot));
  ++snapshot_changes_;
  v1::MirrorSnapshotsRequest request;
  request.set_cut(snapshot);
  request.set_position(store().committed().position);
  return Mirror(request);
}

absl::Status ReplicatedJournal::FinishCut(uint64_t snapshot, std::span<const uint32_t> trim_to) {
  RB_RETURN_IF_ERROR(Readiness(/*leased=*/false));
  RB_RETURN_IF_ERROR(Journal::FinishCut(snapshot, trim_to));
  if (!trim_to.empty()) ++snapshot_changes_;
  v1::MirrorSnapshotsRequest request;
  request.set_keep(snapshot);
  request.mutable_trim_to()->Add(trim_to.begin(), trim_to.end());
  return Mirror(request);
}

absl::Status ReplicatedJournal::RemoveSnapshot(uint64_t snapshot) {
  RB_RETURN_IF_ERROR(Readiness(/*leased=*/true));
  RB_RETURN_IF_ERROR(Journal::RemoveSnapshot(snapshot));
  ++snapshot_changes_;
  v1::MirrorSnapshotsRequest request;
  request.add_remove(snapshot);
  return Mirror(request);
}

bool ReplicatedJournal::Pause(absl::Duration timeout) {
  const absl::MutexLock lock(&mutex_);
  if (std::exchange(paused_, true)) return false;
  const auto is_idle = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !changing_; };
  const bool idle = AwaitFor(mutex_, absl::Condition(&is_idle), timeout);
  return paused_ = idle && !retired_;
}

void ReplicatedJournal::Resume() {
  const absl::MutexLock lock(&mutex_);
  paused_ = false;
}

void ReplicatedJournal::CopyRecordsTo(std::shared_ptr<CatchUpLog> catch_up_log) {
  const absl::MutexLock lock(&mutex_);
  catch_up_log_ = std::move(catch_up_log);
}

void ReplicatedJournal::Attach(std::shared_ptr<RemoteFollower> follower) {
  follower->matched = true;
  const absl::MutexLock lock(&mutex_);
  catch_up_log_ = nullptr;
  followers_.push_back(std::move(follower));
}

void ReplicatedJournal::Drop(RemoteFollower& follower) {
  const absl::MutexLock lock(&mutex_);
  follower.dropped = true;
  std::erase_if(followers_, [&](const auto& one) { return one.get() == &follower; });
}

// A writer that sees it retired commits a record that the followers may lack, so by then the calls
// under way must know that what they read is void.
void ReplicatedJournal::Retire() {
  context_.shards.Withdraw(index_, *this);
  {
    const absl::MutexLock lock(&mutex_);
    retired_ = true;
  }
  context_.registry.Wake();
}

void ReplicatedJournal::AwaitWriter() {
  const auto is_idle = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return !changing_; };
  const absl::MutexLock lock(&mutex_, absl::Condition(&is_idle));
}

}  // namespace rowbank::server
