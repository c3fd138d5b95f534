#include "server/shard/shard.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/ids.h"
#include "core/status.h"

namespace rowbank::server {

absl::StatusOr<std::unique_ptr<Shard>> Shard::Open(std::shared_ptr<Journal> journal,
                                                   ShardOptions options) {
  std::unique_ptr<Shard> shard(new Shard(std::move(journal), std::move(options)));
  // The last run may have ended between a write and its sync, and its repeat will be acknowledged.
  if (shard->options_.sync) RB_RETURN_IF_ERROR(shard->store().Sync());
  RB_RETURN_IF_ERROR(shard->catalog_.Load(shard->options_.stranded_through, shard->moment()));
  RB_RETURN_IF_ERROR(shard->ledger_.Load());
  {
    const absl::MutexLock lock(&shard->writer_);
    RB_RETURN_IF_ERROR(shard->changes_.Load(shard->catalog_));
  }
  return shard;
}

absl::Status Shard::CheckIds(const ShardTable& table, std::span<const int64_t> ids) const {
  const int64_t rows = table.row_limit;
  for (const int64_t id : ids) {
    if (rows > 0 && (id < 0 || id >= rows)) {
      return table.Annotate(
          absl::OutOfRangeError(absl::StrFormat("id %d is out of range [0, %d)", id, rows)));
    }
    if (ShardOf(id, options_.count) != options_.index) {
      return table.Annotate(absl::InvalidArgumentError(
          absl::StrFormat("id %d does not belong to shard %d", id, options_.index)));
    }
  }
  return absl::OkStatus();
}

void Shard::PrepareScan(bool first_page) {
  if (first_page || !scanned_) store().checkpointer().PrepareScans();
  scanned_ = true;
}

absl::Status Shard::ChangeCatalog(const v1::CatalogChange& change) {
  {
    const absl::MutexLock lock(&writer_);
    RB_RETURN_IF_ERROR(changes_.Prepare(catalog_, change));
    RB_RETURN_IF_ERROR(catalog_.Apply(change, moment()));
  }
  // A repeat is synced too, since the first attempt may not have been yet.
  return ChangesSnapshots(change) ? journal_->Sync() : absl::OkStatus();
}

absl::Status Shard::ExpireClients() {
  constexpr size_t kClientsExpiredAtOnce = 1024;
  RB_RETURN_IF_ERROR(store().checkpointer().Checkpoint());
  int64_t idle_since = 0;
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> idle,
                      ledger_.FindIdle(options_.clock(), idle_since));
  for (size_t start = 0; start < idle.size(); start += kClientsExpiredAtOnce) {
    const absl::MutexLock lock(&writer_);
    RB_RETURN_IF_ERROR(ledger_.Expire(
        std::span(idle).subspan(start, std::min(kClientsExpiredAtOnce, idle.size() - start)),
        idle_since));
  }
  return absl::OkStatus();
}

}  // namespace rowbank::server
