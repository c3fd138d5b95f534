#include "server/local_shards.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/kill_point.h"
#include "core/log.h"
#include "core/status.h"

namespace rowbank::server {
namespace {

// A longer log makes write-back cheaper, as a hot row is written once for more pushes, and makes
// a restart slower. But Linux sends all of the log to the disk about twice a minute, and every lap
// of it once a tenth of the memory is unwritten, and checkpoints wait behind that.
// docs/performance.md has the measurements.
uint64_t LogSize(const ServerOptions& options) {
  const uint64_t machine = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  return options.log_size.value_or(std::min({options.memory, machine / 16, uint64_t{4} << 30}));
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalShards>> LocalShards::Open(DataDirectory& directory,
                                                               std::vector<int> own,
                                                               const ServerOptions& options,
                                                               const MemoryPlan& memory) {
  std::unique_ptr<LocalShards> shards(new LocalShards(directory.path(), options, memory));
  const std::vector<uint64_t> identities = directory.identities();
  const auto store_options = [&](int index) {
    return storage::StoreOptions{
        .directory = directory.ShardPath(index),
        .identity = identities[index],
        .cache_bytes = memory.cache_per_shard,
        .log_bytes = std::max<uint64_t>(LogSize(options) / own.size(), 256 << 10)};
  };
  if (directory.is_blank()) {
    RB_RETURN_IF_ERROR(directory.BeginShards());
    RB_RETURN_IF_ERROR(shards->InParallel(own.size(), [&](size_t i) {
      return storage::Store::Create(shards->environment_, store_options(own[i]));
    }));
    KillPoint("first_start.made");
    RB_RETURN_IF_ERROR(directory.FinishShards());
  }

  shards->by_index_.resize(identities.size());
  RB_RETURN_IF_ERROR(shards->InParallel(own.size(), [&](size_t i) -> absl::Status {
    RB_ASSIGN_OR_RETURN(auto store,
                        storage::Store::Open(shards->environment_, store_options(own[i])));
    RB_ASSIGN_OR_RETURN(shards->by_index_[own[i]],
                        Shard::Open(std::move(store), {.index = own[i],
                                                       .count = static_cast<int>(identities.size()),
                                                       .sync = options.sync}));
    return absl::OkStatus();
  }));

  std::vector<storage::Store*> stores;
  for (const int index : own) {
    shards->all_.push_back(shards->by_index_[index].get());
    stores.push_back(&shards->all_.back()->store());
  }
  shards->maintenance_ =
      std::make_unique<storage::Maintenance>(shards->environment_, std::move(stores));
  shards->sweeper_ = std::make_unique<Sweeper>(shards->all_);
  shards->expirer_ = std::thread(&LocalShards::ExpireClients, shards.get());
  shards->trimmer_ = std::thread(&LocalShards::TrimChanges, shards.get());
  return shards;
}

LocalShards::~LocalShards() { StopBackgroundWork(); }

void LocalShards::StopBackgroundWork() {
  if (!expirer_.joinable()) return;
  stop_.Notify();
  expirer_.join();
  trimmer_.join();
  sweeper_ = nullptr;
  maintenance_ = nullptr;
}

absl::StatusOr<Shard*> LocalShards::Find(uint32_t index) const {
  if (index < by_index_.size() && by_index_[index] != nullptr) return by_index_[index].get();
  return absl::InvalidArgumentError(
      absl::StrFormat("shard %d is not on this server: check that every server has the same "
                      "--peers, in the same order",
                      index));
}

absl::Status LocalShards::InParallel(size_t count, absl::FunctionRef<absl::Status(size_t)> work) {
  std::vector<absl::Status> results(count);
  pool_.ParallelFor(count, [&](size_t i) { results[i] = work(i); });
  for (const absl::Status& result : results) RB_RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

absl::Status LocalShards::ChangeCatalog(const v1::ChangeCatalogRequest& request) {
  return InParallel(all_.size(), [&](size_t i) {
    RB_RETURN_IF_ERROR(all_[i]->ChangeCatalog(request.change()));
    return all_[i]->catalog().Seal(
        {request.sealed().data(), static_cast<size_t>(request.sealed_size())});
  });
}

absl::Status LocalShards::Checkpoint() {
  // Each takes buffers out of --memory, so only enough run at once to keep the cores busy.
  std::vector<absl::Status> results(all_.size());
  ThreadPool(UsableCores() + 1).ParallelFor(all_.size(), [&](size_t i) {
    results[i] = all_[i]->store().Checkpoint();
  });
  for (const absl::Status& result : results) RB_RETURN_IF_ERROR(result);
  return absl::OkStatus();
}

absl::Status LocalShards::Close() {
  StopBackgroundWork();
  return InParallel(all_.size(), [&](size_t i) { return all_[i]->store().Close(); });
}

void LocalShards::ExpireClients() {
  absl::Time next_sweep = absl::Now() + absl::Hours(1);
  while (!stop_.WaitForNotificationWithTimeout(absl::Seconds(10))) {
    const bool sweep = absl::Now() >= next_sweep;
    if (sweep) next_sweep = absl::Now() + absl::Hours(6);
    for (Shard* const shard : all_) {
      if (stop_.HasBeenNotified() || !(sweep || shard->IsCrowded())) continue;
      if (const absl::Status expired = shard->ExpireClients(); !expired.ok()) {
        LogWarning("cannot expire idle clients: %s", expired.message());
      }
    }
  }
}

void LocalShards::TrimChanges() {
  absl::Time next_warning = absl::InfinitePast();
  while (!stop_.WaitForNotificationWithTimeout(absl::Seconds(1))) {
    for (Shard* const shard : all_) {
      if (stop_.HasBeenNotified()) return;
      const absl::Status trimmed = shard->TrimChanges();
      if (trimmed.ok() || absl::Now() < next_warning) continue;
      LogWarning("cannot trim old changes: %s", trimmed.message());
      next_warning = absl::Now() + absl::Minutes(1);
    }
  }
}

}  // namespace rowbank::server
