#include "server/replication/replica.h"

#include <algorithm>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/rpcs.h"
#include "rocksdb/file_system.h"
#include "server/catalog/history.h"
#include "server/catalog/stored.h"
#include "server/node/manifest.h"
#include "server/replication/comparison.h"
#include "server/replication/snapshot_comparison.h"

namespace rowbank::server {
namespace {

// A file that several snapshots share counts once.
uint64_t BytesUnder(const std::string& path) {
  uint64_t bytes = 0;
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator it(path, error), end; !error && it != end;
       it.increment(error)) {
    std::error_code not_a_file;
    const uint64_t size = it->file_size(not_a_file);
    if (!not_a_file) bytes += size / std::max<uint64_t>(it->hard_link_count(not_a_file), 1);
  }
  return bytes;
}

}  // namespace

Replica::Replica(const MemberContext& context, int index)
    : context_(context),
      index_(index),
      incoming_(context.shards.environment(),
                IncomingPathIn(context.shards.directory().path(), index)) {}

absl::Status Replica::Open() {
  const absl::MutexLock lock(&writer_);
  const ShardState shard = context_.registry.state()->shards(index_);
  RemoveTree(OutgoingPathIn(context_.shards.directory().path(), index_));
  if (shard.epoch() == 0 && shard.in_sync(0) == context_.member) {
    RB_RETURN_IF_ERROR(incoming_.Discard(path()));
    RB_RETURN_IF_ERROR(context_.shards.CreateStore(index_));
  }
  incoming_.Clear();
  has_directory_ = context_.shards.environment().fs().FileExists(path(), {}, nullptr).ok();
  const bool is_last = shard.in_sync_size() == 1 && shard.in_sync(0) == context_.member;
  if (!has_directory_ && !is_last) return absl::OkStatus();
  absl::Status opened = OpenStore();
  if (opened.ok()) opened = LastGeneration().status();
  if (opened.ok()) {
    RB_ASSIGN_OR_RETURN(has_unreported_loss_, LacksSnapshots(*context_.shards.StoreOf(index_)));
  }
  if (is_last || !absl::IsDataLoss(opened)) return opened;
  Close();
  LogWarning("%s. Another copy will replace it", opened.message());
  return absl::OkStatus();
}

absl::Status Replica::OpenStore() {
  RB_ASSIGN_OR_RETURN(const auto store, context_.shards.OpenStore(index_));
  return context_.sync ? store->Sync() : absl::OkStatus();
}

void Replica::Close() {
  context_.shards.CloseStore(index_);
  SetLastRecord({});
  has_unreported_loss_ = false;
}

absl::StatusOr<uint32_t> Replica::LastGeneration() {
  stored::Catalog catalog;
  if (const auto store = context_.shards.StoreOf(index_)) {
    RB_RETURN_IF_ERROR(Load(*store, kCatalogKey, catalog).status());
  }
  return catalog.last_generation();
}

absl::StatusOr<std::shared_ptr<storage::Store>> Replica::WritableStore() const {
  std::shared_ptr<storage::Store> store = context_.shards.StoreOf(index_);
  if (store == nullptr) return absl::DataLossError("its copy is missing or damaged");
  if (!store->failure().ok()) return absl::DataLossError(store->failure().message());
  return store;
}

bool Replica::IsInSync() const {
  return Has(context_.registry.state()->shards(index_).in_sync(), context_.member);
}

absl::StatusOr<v1::History> Replica::History() const {
  const std::shared_ptr<storage::Store> store = context_.shards.StoreOf(index_);
  if (store == nullptr) return absl::DataLossError("its only copy is missing or damaged");
  return ReadHistory(*store);
}

bool Replica::IsConfirmed(const ClusterState& state) const {
  const ShardState& shard = state.shards(index_);
  return Has(shard.in_sync(), context_.member) &&
         std::cmp_greater_equal(confirmed_at_.load(), shard.doubted_epoch());
}

bool Replica::AwaitsFirstWrite(const ClusterState& state) const {
  const std::shared_ptr<storage::Store> store = context_.shards.StoreOf(index_);
  return store != nullptr && store->committed().position == 0 &&
         RunsFirstRelease(*FindMember(state, state.shards(index_).in_sync(0)));
}

void Replica::Hold(absl::FunctionRef<void(storage::Store*)> read) {
  absl::ReleasableMutexLock lock(&writer_);
  const std::shared_ptr<storage::Store> store = context_.shards.StoreOf(index_);
  if (store != nullptr) lock.Release();  // Close waits for the store, and writes go on.
  read(store.get());
}

std::shared_ptr<ReplicatedJournal> Replica::journal() const {
  const absl::MutexLock lock(&mutex_);
  return journal_;
}

void Replica::SetJournal(std::shared_ptr<ReplicatedJournal> journal) {
  const absl::MutexLock lock(&mutex_);
  journal_ = std::move(journal);
}

void Replica::EndJournal() {
  mutex_.Lock();
  const std::shared_ptr<ReplicatedJournal> ended = std::move(journal_);
  mutex_.Unlock();
  if (ended == nullptr) return;
  ended->Retire();
  ended->AwaitWriter();
}

LogRecords Replica::last_record() const {
  const absl::MutexLock lock(&mutex_);
  return last_record_;
}

void Replica::SetLastRecord(LogRecords record) {
  const absl::MutexLock lock(&mutex_);
  last_record_ = std::move(record);
}

IncomingFiles& Replica::BeginReceiving() {
  has_incoming_ = true;
  return incoming_;
}

absl::Status Replica::Replace(const v1::InstallRequest& request) {
  Close();
  has_directory_ = true;
  const uint64_t identity = context_.registry.state()->shards(index_).identity();
  RB_RETURN_IF_ERROR(incoming_.InstallStore(request, path(), identity));
  return OpenStore();
}

void Replica::DropIncomingFiles() {
  if (has_incoming_.exchange(false)) incoming_.Clear();
}

absl::Status Replica::DeleteStore() {
  EndJournal();
  Close();
  RB_RETURN_IF_ERROR(incoming_.Discard(path()));
  if (has_directory_.exchange(false)) LogInfo("shard %d: deleted the copy here", index_);
  return absl::OkStatus();
}

absl::Status Replica::MakeRoom(uint64_t bytes) {
  storage::Environment& environment = context_.shards.environment();
  const std::string& directory = context_.shards.directory().path();
  // What a full disk has free is its reserve.
  const uint64_t free =
      environment.reserve().CheckRoom().ok() ? environment.reserve().FreeBytes() : 0;
  const uint64_t wanted = bytes + bytes / 4;
  if (free > wanted) return absl::OkStatus();
  if (free + BytesUnder(path()) > wanted) {
    RB_RETURN_IF_ERROR(DeleteStore());
    environment.reserve().Refresh();
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(
      absl::StrFormat("the disk that holds %s is too full for a copy of %s: free some space there, "
                      "or add a server",
                      directory, FormatBytes(bytes)));
}

absl::Status Replica::CheckSuperseded(const ClusterState& state) const {
  const absl::StatusOr<v1::History> ours = History();
  if (!ours.ok()) return absl::IsDataLoss(ours.status()) ? absl::OkStatus() : ours.status();
  const ShardState& shard = state.shards(index_);
  v1::DescribeCopiesRequest request;
  request.set_history_of(index_);
  v1::DescribeCopiesResponse reply;
  RB_RETURN_IF_ERROR(context_.members.Call(shard.in_sync(0), wire::kDescribeCopies, request, reply,
                                           {kRenewTimeout}));
  const auto theirs =
      std::ranges::find(reply.copies(), index_, &v1::DescribeCopiesResponse::Copy::shard);
  if (reply.member() != shard.in_sync(0) || theirs == reply.copies().end() || !theirs->serving()) {
    return absl::UnavailableError("the primary is not serving");
  }
  v1::History kept = CompletedHistory(theirs->history(), theirs->position(), theirs->epoch());
  if (LastEpoch(kept) < shard.epoch()) BeginTerm(kept, shard.epoch());
  if (Supersedes(kept, *ours, shard.promoted_epoch())) return absl::OkStatus();
  return DemandComparison(context_, index_, shard.epoch(), context_.member);
}

void Replica::DropObsoleteFiles() {
  if (!has_incoming_ && !has_directory_) return;
  const auto is_needed = [this](const ClusterState& state) {
    const ShardState& shard = state.shards(index_);
    // While the primary is down, a stale copy may be the best that is left.
    return Has(shard.in_sync(), context_.member) || Has(shard.wanted(), context_.member) ||
           Has(shard.to_compare(), context_.member) || !IsUp(state, shard.in_sync(0));
  };
  const auto has_leftovers = [this](const ClusterState& state) {
    return has_incoming_ && Has(state.shards(index_).in_sync(), context_.member);
  };
  StatePtr state = context_.registry.state();
  const bool is_obsolete = !is_needed(*state) && CheckSuperseded(*state).ok();
  if (!is_obsolete && !has_leftovers(*state)) return;
  const absl::MutexLock lock(&writer_);
  state = context_.registry.state();
  if (is_obsolete && !is_needed(*state)) {
    if (!DeleteStore().ok()) return;
  } else if (!has_leftovers(*state)) {
    return;
  }
  has_incoming_ = false;
  incoming_.Clear();
}

}  // namespace rowbank::server
