#include "server/shard/locked_writer.h"

#include <vector>

#include "core/status.h"
#include "server/catalog/stored.h"

namespace rowbank::server {

absl::Status LockedWriter::LogAndCommit(storage::Batch& batch, std::span<const TableUpdate> updates,
                                        Durability durability) {
  const Moment now = shard_.moment();
  std::vector<const ShardTable*> followed;
  for (const TableUpdate& update : updates) {
    stored::TableState state;
    state.set_rows_stored(update.rows_stored);
    state.set_step(update.step);
    state.set_held_by(update.held_by);
    state.set_marked(update.marked);
    state.set_clock_loaded(update.table.is_staged() &&
                           (update.loaded_time || update.table.clock_loaded));
    StoreClock(*update.table.live(), update.loaded_time.value_or(update.table.Time(now)), now,
               state);
    Put(batch, TableStateKey(update.table.generation), state);
    if (KeepsChanges(update.table)) followed.push_back(&update.table);
  }
  RB_RETURN_IF_ERROR(
      changes().Write(batch, followed, now.wall,
                      {.sync = shard_.syncs() && durability == Durability::kSynced,
                       .sync_later = shard_.syncs() && durability == Durability::kSyncedLater}));
  for (const TableUpdate& update : updates) {
    update.table.rows_stored = update.rows_stored;
    update.table.step = update.step;
    update.table.held_by = update.held_by;
    update.table.marked = update.marked;
    if (update.loaded_time) {
      update.table.SetTime(*update.loaded_time, now);
      update.table.clock_loaded = true;
    }
    update.table.saved_clock_ms = absl::ToUnixMillis(update.table.Time(now));
  }
  return absl::OkStatus();
}

}  // namespace rowbank::server
