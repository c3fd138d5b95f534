#include "server/node/local_shards.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/clock.h"
#include "core/kill_point.h"
#include "core/log.h"
#include "core/status.h"
#include "server/catalog/snapshot_files.h"
#include "server/config/machine_limits.h"
#include "server/rows/gradient_record.h"
#include "server/shard/change_pages.h"
#include "server/shard/table_clocks.h"

namespace rowbank::server {
namespace {

// A cache reserves addresses for all that it may grow to.
constexpr uint64_t kMostCacheGrowth = 16;

}  // namespace

absl::Status RunInParallel(ThreadPool& pool, size_t count,
                           absl::FunctionRef<absl::Status(size_t)> work) {
  std::vector<absl::Status> results(count);
  pool.ParallelFor(count, [&](size_t i) { results[i] = work(i); });
  for (const absl::Status& result : results) RB_RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

LocalShards::LocalShards(DataDirectory& directory, const ServerOptions& options,
                         const MemoryPlan& memory, int planned)
    : directory_(directory),
      identities_(directory.identities()),
      is_fixed_(options.etcd.endpoints.empty()),
      sync_(options.sync),
      cache_bytes_(memory.cache_per_shard * planned),
      log_bytes_(options.log_size.value_or(DefaultLogSize(options.memory, options.sync))),
      environment_(directory.path(), memory.block_cache, directory.file_system(),
                   options.direct_reads),
      slots_(identities_.size()),
      expected_(planned),
      maintenance_(std::make_unique<storage::Maintenance>(environment_)),
      sweeper_(std::make_unique<ExpirySweeper>([this] { return AllServed(); })) {
  environment_.LimitOpenFiles(MostOpenTableFiles(is_fixed_ ? planned : count()));
  expirer_.Start(absl::Seconds(10), [this] { ExpireClients(); });
  trimmer_.Start(absl::Seconds(1), [this] { TrimAllChanges(); });
}

absl::Status LocalShards::OpenFixed(std::span<const int> own) {
  if (directory_.is_blank()) {
    RB_RETURN_IF_ERROR(directory_.BeginShards());
    RB_RETURN_IF_ERROR(InParallel(own.size(), [&](size_t i) { return CreateStore(own[i]); }));
    KillPoint("first_start.made");
    RB_RETURN_IF_ERROR(directory_.FinishShards());
  }
  return InParallel(own.size(), [&](size_t i) -> absl::Status {
    RB_ASSIGN_OR_RETURN(auto store, OpenStore(own[i]));
    return Serve(own[i], std::make_shared<Journal>(std::move(store)), UINT32_MAX);
  });
}

int LocalShards::Shares() const {
  const auto open = std::ranges::count_if(slots_, [](const Slot& slot) { return !!slot.store; });
  return std::max({expected_, static_cast<int>(open), 1});
}

storage::StoreOptions LocalShards::OptionsOf(int index) const {
  const absl::ReaderMutexLock lock(&mutex_);
  const uint64_t share = cache_bytes_ / Shares();
  return {.directory = directory_.ShardPath(index),
          .identity = identities_[index],
          .cache_bytes = share,
          .log_bytes = std::max(log_bytes_ / Shares(), storage::kShortestLogBytes),
          .most_cache_bytes = is_fixed_ ? 0 : std::min(cache_bytes_, kMostCacheGrowth * share),
          .redo_update = RedoGradients};
}

absl::Status LocalShards::CreateStore(int index) {
  return storage::Store::Create(environment_, OptionsOf(index));
}

absl::StatusOr<std::shared_ptr<storage::Store>> LocalShards::OpenStore(int index) {
  RB_ASSIGN_OR_RETURN(std::shared_ptr<storage::Store> store,
                      storage::Store::Open(environment_, OptionsOf(index)));
  RemovePartialSnapshots(*store).IgnoreError();  // It is tried again at the next start.
  maintenance_->Add(*store);
  {
    const absl::MutexLock lock(&mutex_);
    slots_[index].store = store;
  }
  if (!is_fixed_) DivideMemory();
  return store;
}

void LocalShards::CloseStore(int index) {
  mutex_.Lock();
  std::shared_ptr<storage::Store> store = std::move(slots_[index].store);
  mutex_.Unlock();
  if (store == nullptr) return;
  maintenance_->Remove(*store);
  while (store.use_count() > 1) absl::SleepFor(absl::Milliseconds(5));
  store = nullptr;
  DivideMemory();
}

void LocalShards::ExpectCopies(int count) {
  mutex_.Lock();
  const bool changed = std::exchange(expected_, count) != count;
  mutex_.Unlock();
  if (changed) DivideMemory();
}

void LocalShards::DivideMemory() {
  const absl::MutexLock lock(&divide_mutex_);
  const storage::StoreOptions share = OptionsOf(0);
  for (int index = 0; index < count(); ++index) {
    if (const auto store = StoreOf(index)) store->Resize(share.cache_bytes, share.log_bytes);
  }
}

absl::Status LocalShards::Serve(int index, std::shared_ptr<Journal> journal,
                                uint32_t stranded_through) {
  const ShardOptions options = {
      .index = index, .count = count(), .sync = sync_, .stranded_through = stranded_through};
  RB_ASSIGN_OR_RETURN(std::shared_ptr<Shard> shard, Shard::Open(std::move(journal), options));
  const absl::MutexLock lock(&mutex_);
  slots_[index].shard.swap(shard);
  return absl::OkStatus();
}

void LocalShards::Withdraw(int index, const Journal& journal) {
  std::shared_ptr<Shard> gone;  // It is destroyed outside the lock.
  const absl::MutexLock lock(&mutex_);
  std::shared_ptr<Shard>& shard = slots_[index].shard;
  if (shard == nullptr || &shard->journal() != &journal) return;
  gone.swap(shard);
  ++withdrawals_;
}

std::shared_ptr<Shard> LocalShards::Served(int index) const {
  const absl::ReaderMutexLock lock(&mutex_);
  return slots_[index].shard;
}

std::shared_ptr<storage::Store> LocalShards::StoreOf(int index) const {
  const absl::ReaderMutexLock lock(&mutex_);
  return slots_[index].store;
}

ShardList LocalShards::AllServed() const {
  ShardList served;
  const absl::ReaderMutexLock lock(&mutex_);
  for (const Slot& slot : slots_) {
    if (slot.shard != nullptr) served.push_back(slot.shard);
  }
  return served;
}

absl::StatusOr<std::shared_ptr<Shard>> LocalShards::Find(uint32_t index) const {
  const bool exists = index < identities_.size();
  if (std::shared_ptr<Shard> shard = exists ? Served(static_cast<int>(index)) : nullptr) {
    RB_RETURN_IF_ERROR(shard->journal().CheckCurrent());
    return shard;
  }
  if (exists && !is_fixed_) {
    return absl::UnavailableError(absl::StrFormat("it is not the primary of shard %d", index));
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("shard %d is not on this server: check that every server has the same "
                      "--peers, in the same order",
                      index));
}

absl::StatusOr<ShardList> LocalShards::Select(
    const google::protobuf::RepeatedField<uint32_t>& indexes) const {
  if (indexes.empty() && is_fixed_) return AllServed();
  if (indexes.empty() || indexes.size() > count()) {
    return absl::InvalidArgumentError("malformed message: it must name its shards, once each");
  }
  ShardList selected;
  for (const uint32_t index : indexes) {
    RB_ASSIGN_OR_RETURN(selected.emplace_back(), Find(index));
  }
  return selected;
}

absl::Status LocalShards::ChangeCatalog(const v1::ChangeCatalogRequest& request) {
  RB_ASSIGN_OR_RETURN(const ShardList shards, Select(request.shards()));
  return InParallel(shards.size(), [&](size_t i) {
    RB_RETURN_IF_ERROR(shards[i]->ChangeCatalog(request.change()));
    return shards[i]->catalog().SyncStaged(
        {request.sealed().data(), static_cast<size_t>(request.sealed_size())});
  });
}

absl::StatusOr<v1::ShareUsageResponse> LocalShards::ShareUsage(
    const v1::ShareUsageRequest& request) const {
  RB_ASSIGN_OR_RETURN(const ShardList shards, Select(request.shards()));
  const std::set<std::string> counted(request.counted().begin(), request.counted().end());
  v1::ShareUsageResponse reply;
  for (const std::shared_ptr<Shard>& shard : shards) {
    shard->NoteFull(request);
    for (const auto& table : shard->catalog().TablesIn(counted)) {
      (*reply.mutable_rows_stored())[table->generation] += table->rows_stored;
    }
  }
  return reply;
}

absl::Status LocalShards::Checkpoint() {
  // Each takes buffers out of --memory, so only enough run at once to keep the cores busy.
  ThreadPool pool(UsableCores() + 1);
  return RunInParallel(pool, count(), [&](size_t i) {
    const std::shared_ptr<storage::Store> store = StoreOf(static_cast<int>(i));
    return store != nullptr ? store->checkpointer().Checkpoint() : absl::OkStatus();
  });
}

absl::Status LocalShards::Close() {
  expirer_.Stop();
  trimmer_.Stop();
  sweeper_ = nullptr;
  maintenance_ = nullptr;
  // A replicated shard has been handed over by now, and its next primary keeps its clocks.
  for (const std::shared_ptr<Shard>& shard : is_fixed_ ? AllServed() : ShardList()) {
    LockedWriter writer(*shard);
    SaveClocks(writer, shard->catalog().TablesWithTerms()).IgnoreError();
  }
  return InParallel(count(), [&](size_t i) {
    const std::shared_ptr<storage::Store> store = StoreOf(static_cast<int>(i));
    return store != nullptr ? store->Close() : absl::OkStatus();
  });
}

void LocalShards::ExpireClients() {
  const bool all_due = SteadyNow() >= next_expiry_;
  if (all_due) next_expiry_ = SteadyNow() + absl::Hours(6);
  for (const std::shared_ptr<Shard>& shard : AllServed()) {
    if (expirer_.stopping() || !(all_due || shard->ledger().IsCrowded())) continue;
    const absl::Status expired = shard->ExpireClients();
    if (expired.ok() || absl::IsUnavailable(expired)) continue;
    LogWarning("cannot expire idle clients: %s", expired.message());
  }
}

void LocalShards::TrimAllChanges() {
  for (const std::shared_ptr<Shard>& shard : AllServed()) {
    if (trimmer_.stopping()) return;
    const absl::Status trimmed = TrimChanges(*shard);
    if (trimmed.ok() || absl::IsUnavailable(trimmed) || SteadyNow() < next_warning_) continue;
    LogWarning("cannot trim old changes: %s", trimmed.message());
    next_warning_ = SteadyNow() + absl::Minutes(1);
  }
}

}  // namespace rowbank::server
