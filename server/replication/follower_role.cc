// A replica's copy, and what it does as a follower.
#include "server/replication/replica.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/kill_point.h"
#include "core/log.h"
#include "core/status.h"
#include "rocksdb/file_system.h"
#include "server/catalog/snapshot_files.h"
#include "server/catalog/stored.h"
#include "server/node/manifest.h"

namespace rowbank::server {
namespace {

// For news of etcd that the caller has had first.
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

Replica::Replica(const MemberContext& context, int index, JoinerPool& joiners)
    : context_(context),
      index_(index),
      joiners_(joiners),
      staging_(context.shards.environment(),
               IncomingPathIn(context.shards.directory().path(), index)),
      // The last run may have promised just before it ended.
      promised_until_(SinceBoot() + kPromise) {}

absl::Status Replica::Open() {
  const absl::MutexLock lock(&writer_);
  const DataDirectory& directory = context_.shards.directory();
  const ShardState shard = context_.registry.state()->shards(index_);
  RemoveTree(OutgoingPathIn(directory.path(), index_));
  if (shard.epoch() == 0 && shard.in_sync(0) == context_.member) {
    RB_RETURN_IF_ERROR(staging_.Discard(directory.ShardPath(index_)));
    RB_RETURN_IF_ERROR(context_.shards.CreateStore(index_));
  }
  staging_.Clear();
  has_directory_ =
      context_.shards.environment().fs().FileExists(directory.ShardPath(index_), {}, nullptr).ok();
  const bool is_last = shard.in_sync_size() == 1 && shard.in_sync(0) == context_.member;
  if (!has_directory_ && !is_last) return absl::OkStatus();
  absl::Status opened = OpenCopy();
  if (opened.ok()) opened = LastGeneration().status();
  if (is_last || !absl::IsDataLoss(opened)) return opened;
  CloseCopy();
  LogWarning("%s. Another copy will replace it", opened.message());
  return absl::OkStatus();
}

absl::Status Replica::OpenCopy() {
  RB_ASSIGN_OR_RETURN(const auto store, context_.shards.OpenStore(index_));
  return context_.sync ? store->log().Sync() : absl::OkStatus();
}

void Replica::CloseCopy() {
  context_.shards.CloseStore(index_);
  const absl::MutexLock lock(&mutex_);
  last_record_ = {};
}

absl::StatusOr<uint32_t> Replica::LastGeneration() {
  stored::Catalog catalog;
  if (const auto store = context_.shards.StoreOf(index_)) {
    RB_RETURN_IF_ERROR(Load(*store, kCatalogKey, catalog).status());
  }
  return catalog.last_generation();
}

absl::StatusOr<std::shared_ptr<storage::Store>> Replica::Copy() const {
  std::shared_ptr<storage::Store> store = context_.shards.StoreOf(index_);
  if (store == nullptr) return absl::DataLossError("its copy is missing or damaged");
  if (!store->failure().ok()) return absl::DataLossError(store->failure().message());
  return store;
}

std::shared_ptr<ReplicatedJournal> Replica::term() const {
  const absl::MutexLock lock(&mutex_);
  return term_;
}

void Replica::EndTerm() {
  mutex_.Lock();
  const std::shared_ptr<ReplicatedJournal> ended = std::move(term_);
  mutex_.Unlock();
  if (ended == nullptr) return;
  ended->Retire();
  ended->AwaitWriter();
}

bool Replica::Describe(const v1::DescribeCopiesRequest& request,
                       v1::DescribeCopiesResponse::Copy& out) const {
  const std::shared_ptr<storage::Store> store = context_.shards.StoreOf(index_);
  if (store == nullptr) return false;
  out.set_shard(index_);
  const Point at = Point::Of(store->committed());
  out.set_position(at.position);
  out.set_epoch(at.epoch);
  if (stored::Catalog catalog; request.catalogs() && Load(*store, kCatalogKey, catalog).ok()) {
    out.set_catalog_version(catalog.last_change().version());
    out.set_last_generation(catalog.last_generation());
  }
  const absl::MutexLock lock(&mutex_);
  out.set_serving(term_ != nullptr && term_->is_serving());
  if (joiner_ != nullptr) {
    out.set_joiner(joiner_->member());
    out.set_bytes_sent(joiner_->bytes_sent());
    out.set_bytes_left(joiner_->bytes_left());
  }
  return true;
}

// etcd alone gives out epochs, and a member reads it before it takes any call. So the state fences
// a former primary across restarts too.
absl::Status Replica::Admit(const v1::CopyRef& ref) {
  const absl::MutexLock lock(&mutex_);
  const StatePtr state = context_.registry.state();
  const ShardState& shard = state->shards(index_);
  if (ref.member() != context_.member) {
    return absl::FailedPreconditionError("another server has taken its address");
  }
  if (ref.epoch() < shard.epoch()) {
    return absl::AbortedError(absl::StrFormat("shard %d has a later primary", index_));
  }
  if (ref.epoch() > shard.epoch() || ref.version() > state->version()) {
    return absl::UnavailableError("it has yet to read the cluster's latest state from etcd");
  }
  if (shard.in_sync(0) == context_.member ||
      (!Has(shard.in_sync(), context_.member) && !Has(shard.wanted(), context_.member))) {
    return absl::FailedPreconditionError(absl::StrFormat("it does not follow shard %d", index_));
  }
  promised_until_ = SinceBoot() + kPromise;
  return absl::OkStatus();
}

absl::Status Replica::Follow(const v1::CopyRef& ref) {
  context_.registry.AwaitVersion(ref.version(), kStateTimeout);
  RB_RETURN_IF_ERROR(Admit(ref));
  EndTerm();
  return absl::OkStatus();
}

absl::Status Replica::Renew(const v1::CopyRef& ref, uint64_t position) {
  RB_RETURN_IF_ERROR(Admit(ref));
  RB_ASSIGN_OR_RETURN(const auto store, Copy());
  // Its directory has been put back, and on an idle shard no write would show that.
  if (store->committed().position < position) return absl::DataLossError("it lacks records");
  return absl::OkStatus();
}

absl::StatusOr<v1::GreetResponse> Replica::Greet(const v1::GreetRequest& request) {
  const absl::MutexLock lock(&writer_);
  RB_RETURN_IF_ERROR(Follow(request.copy()));
  if (const std::pair attempt(request.copy().epoch(), request.copy().attempt());
      attempt > attempt_) {
    attempt_ = attempt;
    installed_ = false;
    if (has_staged_.exchange(false)) staging_.Clear();
  }
  v1::GreetResponse reply;
  const absl::StatusOr<std::shared_ptr<storage::Store>> store = Copy();
  if (!store.ok()) return reply;
  *reply.mutable_at() = Point::Of((*store)->committed()).ToProto();
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> snapshots, ListWholeSnapshots(**store));
  reply.mutable_snapshots()->Add(snapshots.begin(), snapshots.end());
  return reply;
}

absl::StatusOr<v1::LogPoint> Replica::Append(const v1::AppendRequest& request,
                                             wire::PayloadReader& records) {
  std::shared_ptr<storage::Store> store;
  Point head;
  {
    const absl::MutexLock lock(&writer_);
    RB_RETURN_IF_ERROR(Follow(request.copy()));
    RB_ASSIGN_OR_RETURN(store, Copy());
    head = Point::Of(store->committed());
    storage::RecordInfo info = {};
    for (Point after = Point::Of(request.after()); records.remaining() > 0;
         after = Point::Of(info)) {
      RB_ASSIGN_OR_RETURN(storage::Batch batch, ReadRecord(records, info));
      // It has this one already, or else its answer shows that it is somewhere else.
      if (after != head || info.position != head.position + 1) continue;
      RB_RETURN_IF_ERROR(store->Write(batch, {.urgent = request.urgent(), .epoch = info.epoch}));
      KillPoint("replication.followed");
      head = Point::Of(info);
      const StatePtr state = context_.registry.state();
      const bool is_last = *state->shards(index_).in_sync().rbegin() == context_.member;
      const absl::MutexLock record_lock(&mutex_);
      last_record_ = is_last ? Records() : Records{after, head, batch.buffer(), info.bytes};
    }
  }
  if (request.sync() || context_.sync) RB_RETURN_IF_ERROR(Journal(store).Sync());
  return head.ToProto();
}

absl::StatusOr<v1::LogPoint> Replica::Mirror(const v1::MirrorSnapshotsRequest& request) {
  std::shared_ptr<storage::Store> store;
  {
    const absl::MutexLock lock(&writer_);
    RB_RETURN_IF_ERROR(Follow(request.copy()));
    RB_ASSIGN_OR_RETURN(store, Copy());
    if (request.cut() != 0 && request.cut() != last_cut_) {
      if (store->committed().position != request.position()) {
        return absl::DataLossError("it is not at the position of the cut");
      }
      store->SettleCut();
      RB_RETURN_IF_ERROR(Journal(store).Cut(request.cut()));
      last_cut_ = request.cut();
    }
  }
  if (request.keep() != 0) {
    RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> whole, ListWholeSnapshots(*store));
    if (std::ranges::count(whole, request.keep()) == 0) {
      return absl::DataLossError("it could not write its part of a snapshot");
    }
  }
  for (const uint64_t id : request.remove()) {
    store->SettleCut();
    RB_RETURN_IF_ERROR(RemoveSnapshotFiles(*store, id));
  }
  return Point::Of(store->committed()).ToProto();
}

absl::Status Replica::CheckMayReceive(const v1::CopyRef& ref) {
  RB_RETURN_IF_ERROR(Follow(ref));
  if (std::pair(ref.epoch(), ref.attempt()) != attempt_ ||
      Has(context_.registry.state()->shards(index_).in_sync(), context_.member)) {
    return absl::FailedPreconditionError("that attempt to copy the shard has ended");
  }
  has_staged_ = true;
  return absl::OkStatus();
}

absl::Status Replica::Stage(const v1::StageRequest& request, std::string_view bytes) {
  const absl::MutexLock lock(&writer_);
  RB_RETURN_IF_ERROR(CheckMayReceive(request.copy()));
  return staging_.Receive(request, bytes);
}

absl::StatusOr<v1::LogPoint> Replica::Install(const v1::InstallRequest& request) {
  const absl::MutexLock lock(&writer_);
  RB_RETURN_IF_ERROR(CheckMayReceive(request.copy()));
  const DataDirectory& directory = context_.shards.directory();
  if (request.snapshot() != 0) {
    RB_RETURN_IF_ERROR(Copy().status());
    RB_RETURN_IF_ERROR(staging_.InstallSnapshot(request, directory.ShardPath(index_)));
  } else if (!installed_) {
    CloseCopy();
    has_directory_ = true;
    RB_RETURN_IF_ERROR(staging_.InstallStore(request, directory.ShardPath(index_),
                                             context_.registry.state()->shards(index_).identity()));
    RB_RETURN_IF_ERROR(OpenCopy());
    installed_ = true;
  }
  RB_ASSIGN_OR_RETURN(const auto store, Copy());
  return Point::Of(store->committed()).ToProto();
}

void Replica::DropObsoleteFiles() {
  if (!has_staged_ && !has_directory_) return;
  const auto is_needed = [this](const ClusterState& state) {
    const ShardState& shard = state.shards(index_);
    // While the primary is down, a stale copy may be the best that is left.
    return Has(shard.in_sync(), context_.member) || Has(shard.wanted(), context_.member) ||
           !IsUp(state, shard.in_sync(0));
  };
  const auto has_leftovers = [this](const ClusterState& state) {
    return has_staged_ && Has(state.shards(index_).in_sync(), context_.member);
  };
  StatePtr state = context_.registry.state();
  if (is_needed(*state) && !has_leftovers(*state)) return;
  const absl::MutexLock lock(&writer_);
  state = context_.registry.state();
  if (!is_needed(*state)) {
    EndTerm();
    CloseCopy();
    if (!staging_.Discard(context_.shards.directory().ShardPath(index_)).ok()) return;
    if (has_directory_.exchange(false)) LogInfo("shard %d: deleted the copy here", index_);
  } else if (!has_leftovers(*state)) {
    return;
  }
  has_staged_ = false;
  staging_.Clear();
}

}  // namespace rowbank::server
