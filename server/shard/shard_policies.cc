// A shard's rules for frozen tables and for expired rows.
#include <optional>
#include <string_view>

#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "server/rows/expiry.h"
#include "server/rows/row_keys.h"
#include "server/shard/shard.h"
#include "server/catalog/stored.h"

namespace rowbank::server {

absl::Status Shard::CheckNotFrozen(const v1::WriteStamp& stamp, const Tables& tables) {
  if (stamp.begun()) return absl::OkStatus();
  for (const std::shared_ptr<ShardTable>& table : tables) {
    if (table->live()->frozen && !table->is_draft()) return wire::FrozenError(table->spec.name);
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Shard::Expire(ShardTable& table, std::span<const int64_t> ids) {
  std::vector<storage::Key> keys(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) keys[i] = RowKey(table.generation, ids[i]);
  storage::Batch batch((2 * ids.size() + 2) * storage::Batch::EntryBytes(0));
  int64_t removed = 0;

  const absl::MutexLock lock(&writer_);
  if (table.dropped) return wire::StaleTableError(table.spec.name);
  const Expiry expiry(table, now());
  RB_RETURN_IF_ERROR(store_->Peek(keys, [&](size_t i, std::optional<std::string_view> row) {
    if (!row || row->size() != table.layout.stored_bytes() || !expiry.Covers(&row->front())) return;
    batch.Delete(keys[i]);
    EraseKey(table, ids[i], batch);
    ++removed;
  }));
  if (removed == 0) return 0;
  const NewCounts counts = {&table, table.rows_stored - removed, table.step};
  RB_RETURN_IF_ERROR(CommitRows(batch, {&counts, 1}));
  return removed;
}

}  // namespace rowbank::server
