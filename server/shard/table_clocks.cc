#include "server/shard/table_clocks.h"

#include <algorithm>
#include <vector>

namespace rowbank::server {
namespace {

constexpr int kClockSavesPerTerm = 8;
constexpr absl::Duration kLongestUnsavedClock = absl::Seconds(10);

bool NeedsClock(const ShardTable& table) {
  return !table.dropped && table.rows_stored > 0 && table.live()->expire_after_seconds > 0;
}

}  // namespace

bool IsClockDue(const ShardTable& table, const Moment& now) {
  const absl::Duration term = absl::Seconds(table.live()->expire_after_seconds);
  return NeedsClock(table) && table.Time(now) - absl::FromUnixMillis(table.saved_clock_ms) >=
                                  std::min(term / kClockSavesPerTerm, kLongestUnsavedClock);
}

absl::Status SaveClocks(LockedWriter& writer, std::span<const std::shared_ptr<ShardTable>> tables) {
  std::vector<TableUpdate> updates;
  for (const std::shared_ptr<ShardTable>& table : tables) {
    if (NeedsClock(*table)) updates.push_back({*table, table->rows_stored, table->step});
  }
  if (updates.empty()) return absl::OkStatus();
  storage::Batch batch;
  return writer.LogAndCommit(batch, updates, Durability::kUnsynced);
}

}  // namespace rowbank::server
