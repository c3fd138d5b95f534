#include "server/replication/follower_role.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/kill_point.h"
#include "core/status.h"
#include "server/catalog/snapshot_files.h"

namespace rowbank::server {
namespace {

// How long a call waits for this server to read a state that its caller has read already.
constexpr absl::Duration kStateTimeout = absl::Milliseconds(300);

absl::StatusOr<storage::Batch> ReadRecord(wire::PayloadReader& reader, storage::RecordInfo& info) {
  std::array<char, storage::Batch::kRecordHeaderBytes> header = {};
  absl::Status malformed = absl::InvalidArgumentError("malformed message: not a log record");
  if (reader.remaining() < header.size()) return malformed;
  reader.Read(header.data(), header.size());
  info = storage::InfoOfRecord(header.data());
  if (info.bytes < header.size() || info.bytes - header.size() > reader.remaining()) {
    return malformed;
  }
  Buffer record(info.bytes);
  std::memcpy(record.data(), header.data(), header.size());
  reader.Read(record.data() + header.size(), info.bytes - header.size());
  return storage::Batch::FromRecord(std::move(record));
}

}  // namespace

// etcd alone gives out epochs, and a member reads it before it takes any call. So the state fences
// a former primary across restarts too.
absl::Status FollowerRole::Admit(const v1::CopyRef& ref) {
  const absl::MutexLock lock(&mutex_);
  const StatePtr state = context_.registry.state();
  const ShardState& shard = state->shards(replica_.index());
  if (ref.member() != context_.member) {
    return absl::FailedPreconditionError("another server has taken its address");
  }
  if (ref.epoch() < shard.epoch()) {
    return absl::AbortedError(absl::StrFormat("shard %d has a later primary", replica_.index()));
  }
  if (ref.epoch() > shard.epoch() || ref.version() > state->version()) {
    return absl::UnavailableError("it has yet to read the cluster's latest state from etcd");
  }
  if (shard.in_sync(0) == context_.member ||
      (!Has(shard.in_sync(), context_.member) && !Has(shard.wanted(), context_.member) &&
       !Has(shard.to_compare(), context_.member))) {
    return absl::FailedPreconditionError(
        absl::StrFormat("it does not follow shard %d", replica_.index()));
  }
  promised_until_ = SinceBoot() + kPromise;
  return absl::OkStatus();
}

absl::Duration FollowerRole::promised_until() const {
  const absl::MutexLock lock(&mutex_);
  return promised_until_;
}

absl::Status FollowerRole::Follow(const v1::CopyRef& ref) {
  context_.registry.AwaitVersion(ref.version(), kStateTimeout);
  RB_RETURN_IF_ERROR(Admit(ref));
  replica_.EndJournal();
  return absl::OkStatus();
}

absl::Status FollowerRole::Renew(const v1::RenewRequest& request, int index) {
  const v1::CopyRef& ref = request.copies(index);
  RB_RETURN_IF_ERROR(Admit(ref));
  RB_ASSIGN_OR_RETURN(const auto store, replica_.WritableStore());
  const bool has_details = index < std::min(request.matched_size(), request.epochs_size());
  const uint64_t position = request.positions(index);
  if (has_details ? !request.matched(index) : position == 0) return absl::OkStatus();
  // Its directory may have been put back, and on an idle shard no write would show that.
  const LogPoint at = LogPoint::Of(store->committed());
  const bool has_record = !has_details || at.epoch == ref.epoch()
                              ? at.position >= position
                              : at == LogPoint{position, request.epochs(index)};
  if (!has_record) return absl::DataLossError("it lacks records");
  if (replica_.has_unreported_loss()) return absl::DataLossError("it lacks a snapshot");
  // An earlier renewal was meant for the last run, which may have taken more records since.
  if (request.version() >= context_.joined_version) replica_.Confirm(ref.epoch());
  return absl::OkStatus();
}

absl::StatusOr<v1::GreetResponse> FollowerRole::Greet(const v1::GreetRequest& request) {
  const absl::MutexLock lock(&replica_.writer_lock());
  RB_RETURN_IF_ERROR(Follow(request.copy()));
  if (const std::pair attempt(request.copy().epoch(), request.copy().attempt());
      attempt > attempt_) {
    attempt_ = attempt;
    installed_ = false;
    replica_.DropIncomingFiles();
  }
  if (request.needed_bytes() > 0) {
    RB_RETURN_IF_ERROR(Receive(request.copy()).status());
    RB_RETURN_IF_ERROR(replica_.MakeRoom(request.needed_bytes()));
  }
  v1::GreetResponse reply;
  const absl::StatusOr<std::shared_ptr<storage::Store>> store = replica_.WritableStore();
  if (!store.ok()) return reply;
  absl::StatusOr<v1::History> history = replica_.History();
  if (absl::IsDataLoss(history.status())) return reply;
  RB_ASSIGN_OR_RETURN(*reply.mutable_history(), std::move(history));
  reply.set_confirmed(replica_.IsConfirmed(*context_.registry.state()));
  *reply.mutable_at() = LogPoint::Of((*store)->committed()).ToProto();
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> snapshots, ListWholeSnapshots(**store));
  reply.mutable_snapshots()->Add(snapshots.begin(), snapshots.end());
  replica_.NoteSnapshotsReported();
  return reply;
}

absl::StatusOr<v1::LogPoint> FollowerRole::Append(const v1::AppendRequest& request,
                                                  wire::PayloadReader& records) {
  std::shared_ptr<storage::Store> store;
  LogPoint head;
  {
    const absl::MutexLock lock(&replica_.writer_lock());
    RB_RETURN_IF_ERROR(Follow(request.copy()));
    RB_ASSIGN_OR_RETURN(store, replica_.WritableStore());
    head = LogPoint::Of(store->committed());
    storage::RecordInfo info = {};
    for (LogPoint after = LogPoint::Of(request.after()); records.remaining() > 0;
         after = LogPoint::Of(info)) {
      RB_ASSIGN_OR_RETURN(storage::Batch batch, ReadRecord(records, info));
      // It has this one already, or else its answer shows that it is somewhere else.
      if (after != head || info.position != head.position + 1) continue;
      RB_RETURN_IF_ERROR(store->Derive(batch));
      RB_RETURN_IF_ERROR(store->Write(
          batch,
          {.sync_later = request.sync_later(), .urgent = request.urgent(), .epoch = info.epoch}));
      KillPoint("replication.followed");
      head = LogPoint::Of(info);
      const StatePtr state = context_.registry.state();
      const bool is_last = *state->shards(replica_.index()).in_sync().rbegin() == context_.member;
      replica_.SetLastRecord(is_last ? LogRecords()
                                     : LogRecords{after, head, batch.buffer(), info.bytes});
    }
  }
  if (request.sync() || (context_.sync && !request.sync_later())) {
    RB_RETURN_IF_ERROR(Journal(store).Sync());
  }
  return head.ToProto();
}

absl::StatusOr<v1::LogPoint> FollowerRole::MirrorSnapshots(
    const v1::MirrorSnapshotsRequest& request) {
  std::shared_ptr<storage::Store> store;
  {
    const absl::MutexLock lock(&replica_.writer_lock());
    RB_RETURN_IF_ERROR(Follow(request.copy()));
    RB_ASSIGN_OR_RETURN(store, replica_.WritableStore());
    if (request.cut() != 0 && request.cut() != last_cut_) {
      if (store->committed().position != request.position()) {
        return absl::DataLossError("it is not at the position of the cut");
      }
      store->checkpointer().SettleCut();
      RB_RETURN_IF_ERROR(Journal(store).Cut(request.cut()));
      last_cut_ = request.cut();
    }
  }
  if (request.keep() != 0) {
    RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> whole, ListWholeSnapshots(*store));
    if (std::ranges::count(whole, request.keep()) == 0) {
      return absl::DataLossError("it could not write its part of a snapshot");
    }
    const std::vector<uint32_t> trim_to(request.trim_to().begin(), request.trim_to().end());
    RB_RETURN_IF_ERROR(TrimSnapshot(*store, request.keep(), trim_to));
  }
  for (const uint64_t id : request.remove()) {
    store->checkpointer().SettleCut();
    RB_RETURN_IF_ERROR(RemoveSnapshotFiles(*store, id));
  }
  return LogPoint::Of(store->committed()).ToProto();
}

absl::StatusOr<IncomingFiles*> FollowerRole::Receive(const v1::CopyRef& ref) {
  RB_RETURN_IF_ERROR(Follow(ref));
  if (std::pair(ref.epoch(), ref.attempt()) != attempt_ || replica_.IsInSync()) {
    return absl::FailedPreconditionError("that attempt to copy the shard has ended");
  }
  return &replica_.BeginReceiving();
}

absl::StatusOr<v1::StageResponse> FollowerRole::Stage(const v1::StageRequest& request,
                                                      wire::PayloadReader& payload) {
  const Buffer piece = payload.ReadAll();
  const absl::MutexLock lock(&replica_.writer_lock());
  RB_ASSIGN_OR_RETURN(IncomingFiles* const incoming, Receive(request.copy()));
  RB_RETURN_IF_ERROR(incoming->Receive(request, {piece.data(), piece.size()}));
  KillPoint("replication.received");
  return v1::StageResponse();
}

absl::StatusOr<v1::LogPoint> FollowerRole::Install(const v1::InstallRequest& request) {
  const absl::MutexLock lock(&replica_.writer_lock());
  RB_ASSIGN_OR_RETURN(IncomingFiles* const incoming, Receive(request.copy()));
  if (request.snapshot() != 0) {
    RB_ASSIGN_OR_RETURN(const auto store, replica_.WritableStore());
    RB_RETURN_IF_ERROR(incoming->InstallSnapshot(request, replica_.path(), store->identity()));
  } else if (!installed_) {
    RB_RETURN_IF_ERROR(replica_.Replace(request));
    installed_ = true;
  }
  RB_ASSIGN_OR_RETURN(const auto store, replica_.WritableStore());
  return LogPoint::Of(store->committed()).ToProto();
}

}  // namespace rowbank::server
