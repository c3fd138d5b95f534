#include "server/node/sweep.h"

#include <algorithm>

#include "core/clock.h"
#include "core/log.h"
#include "core/policies.h"
#include "core/status.h"
#include "core/text.h"
#include "server/catalog/stored.h"
#include "server/rows/expiry.h"
#include "server/shard/locked_writer.h"
#include "server/shard/table_clocks.h"
#include "storage/walk.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kSweepPageTime = absl::Seconds(1);
// What one log record deletes, and so how long a write may have to wait.
constexpr size_t kMostRowsAtOnce = 1024;
constexpr size_t kMostBytesAtOnce = size_t{128} << 10;
// A deleted row takes about this much of the cache until the next checkpoint.
constexpr size_t kDeletedRowBytes = 64;

constexpr absl::Duration kShortestPause = absl::Milliseconds(500);
constexpr absl::Duration kPauseAfterError = absl::Seconds(10);
constexpr int kPauseOverWork = 9;
constexpr int kSweepsPerLifetime = 8;
constexpr absl::Duration kLongestBetweenSweeps = absl::Hours(1);

// Returns how many of the first `ids` one record may delete. A list of changes holds the string key
// of every deleted row, and those can be far longer than the rows.
absl::StatusOr<size_t> CountFitting(const storage::Store& store, const ShardTable& table,
                                    std::span<const int64_t> ids) {
  constexpr size_t kKeysAtOnce = 16;
  if (!table.has_keys() || !KeepsChanges(table)) return ids.size();
  size_t count = 0;
  size_t bytes = 0;
  while (count < ids.size() && bytes < kMostBytesAtOnce) {
    const auto some = ids.subspan(count, std::min(kKeysAtOnce, ids.size() - count));
    RB_RETURN_IF_ERROR(store.Peek(
        table.KeysFor(storage::Kind::kKey, some),
        [&](size_t, std::optional<std::string_view> key) { bytes += key.value_or("").size(); }));
    count += some.size();
  }
  return count;
}

absl::Status RemoveExpired(Shard& shard, ShardTable& table, std::vector<int64_t>& ids,
                           SweptPage& page) {
  int64_t removed = 0;
  for (std::span<const int64_t> rest = ids; !rest.empty();) {
    RB_ASSIGN_OR_RETURN(const size_t count, CountFitting(shard.store(), table, rest));
    RB_ASSIGN_OR_RETURN(const int64_t expired, ExpireRows(shard, table, rest.first(count)));
    removed += expired;
    rest = rest.subspan(count);
  }
  ids.clear();
  page.removed += removed;
  // The deletes get an eighth of the cache at most.
  const auto most = static_cast<int64_t>(shard.store().cache_capacity() / 8 / kDeletedRowBytes) + 1;
  const int64_t before = table.rows_swept.fetch_add(removed);
  return before / most == (before + removed) / most ? absl::OkStatus()
                                                    : shard.store().checkpointer().Checkpoint();
}

// Compaction would come to deleted rows only if writes went on. So once they are a quarter of the
// table, this asks for it.
absl::Status ReclaimSpace(storage::Store& store, ShardTable& table) {
  const int64_t swept = table.rows_swept;
  const int64_t all = swept + table.rows_stored;
  if (swept == 0 || swept < all / 4) return absl::OkStatus();
  RB_RETURN_IF_ERROR(store.checkpointer().Checkpoint());
  store.NoteDeleted(table.generation,
                    static_cast<double>(table.rows_swept.exchange(0)) / static_cast<double>(all));
  return absl::OkStatus();
}

// `listed` has the tables of any one shard. A clock that cannot be saved now is due again soon.
void SaveDueClocks(const ExpirySweeper::Shards& shards,
                   std::vector<std::shared_ptr<ShardTable>> listed) {
  std::erase_if(listed, [](const auto& table) { return table->live()->expire_after_seconds == 0; });
  for (const std::shared_ptr<Shard>& shard : shards) {
    std::vector<std::shared_ptr<ShardTable>> due;
    for (const std::shared_ptr<ShardTable>& other : listed) {
      std::shared_ptr<ShardTable> table = shard->catalog().Find(other->generation);
      if (table != nullptr && IsClockDue(*table, shard->moment())) due.push_back(std::move(table));
    }
    if (due.empty()) continue;
    LockedWriter writer(*shard);
    SaveClocks(writer, due).IgnoreError();
  }
}

void KeepOldest(const RowHeader& header, RowHeader& oldest) {
  oldest.last_step = std::min(oldest.last_step, header.last_step);
  oldest.write_time = std::min(oldest.write_time, header.write_time);
}

}  // namespace

absl::StatusOr<int64_t> ExpireRows(Shard& shard, ShardTable& table, std::span<const int64_t> ids) {
  const std::vector<storage::Key> keys = table.KeysFor(storage::Kind::kRow, ids);
  storage::Batch batch((2 * ids.size() + 2) * storage::Batch::EntryBytes(0));
  int64_t removed = 0;

  LockedWriter writer(shard);
  RB_RETURN_IF_ERROR(table.CheckNotDropped());
  const Expiry expiry(table, table.Time(shard.moment()));
  RB_RETURN_IF_ERROR(shard.store().Peek(keys, [&](size_t i, std::optional<std::string_view> row) {
    if (!row || row->size() != table.layout.stored_bytes() || !expiry.Covers(&row->front())) return;
    batch.Delete(keys[i]);
    if (table.has_keys()) batch.Delete(NameKey(table.generation, ids[i]));
    ++removed;
  }));
  if (removed == 0) return 0;
  RB_RETURN_IF_ERROR(writer.LogAndCommit(batch, {table, table.rows_stored - removed, table.step}));
  return removed;
}

absl::StatusOr<SweptPage> SweepPage(Shard& shard, ShardTable& table,
                                    std::optional<int64_t> first_id) {
  const absl::Time now = table.Time(shard.moment());
  SweptPage page = {.oldest = {.last_step = table.step,
                               .write_time = static_cast<uint32_t>(absl::ToUnixSeconds(now))}};
  const Expiry expiry(table, now);
  if (!expiry.is_active()) return SweptPage();

  const size_t row_bytes = table.layout.stored_bytes();
  const size_t at_once = std::min(kMostBytesAtOnce / row_bytes + 1, kMostRowsAtOnce);
  std::vector<int64_t> ids;
  absl::Status status;
  const auto visit = [&](const storage::WalkedValue& row) {
    if (row.size != row_bytes || !status.ok()) return;  // Whoever reads a damaged row reports it.
    ++page.seen;
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): its size has been checked.
    const RowHeader header = Expiry::HeaderOf(row.head.data());
    if (!expiry.Covers(header)) return KeepOldest(header, page.oldest);
    ids.push_back(row.id);
    if (ids.size() == at_once) status = RemoveExpired(shard, table, ids, page);
  };
  const storage::WalkOptions options = {
      .table = table.generation, .bytes_wanted = sizeof(RowHeader), .time_limit = kSweepPageTime};
  if (first_id || !storage::WalkCached(shard.store(), options, visit)) {
    // The rows that are still there come again, and an id that came twice would count twice.
    ids.clear();
    page.seen = page.removed;
    RB_ASSIGN_OR_RETURN(page.next_id, storage::WalkPage(shard.store(), options,
                                                        first_id.value_or(INT64_MIN), visit));
  }
  RB_RETURN_IF_ERROR(status);
  RB_RETURN_IF_ERROR(RemoveExpired(shard, table, ids, page));
  if (!page.next_id) RB_RETURN_IF_ERROR(ReclaimSpace(shard.store(), table));
  return page;
}

ExpirySweeper::ExpirySweeper(std::function<Shards()> shards) : shards_(std::move(shards)) {
  task_.StartPaced(kShortestPause, [this] { return std::max(Round(), kShortestPause); });
}

// A sweep reads every row, so while the table is trained it waits until there is more to find.
bool ExpirySweeper::IsDue(const ShardTable& table, absl::Time now, Progress& progress) {
  const std::shared_ptr<const TableSpec> spec = table.live();
  if (progress.spec != spec) progress = {.spec = spec};
  const int64_t step = table.step;
  const bool at_rest = std::exchange(progress.seen_step, step) == step;
  if (!Expiry(table, now).Covers(progress.oldest)) return false;
  const bool by_steps =
      spec->expire_after_steps > 0 && step > progress.swept_step &&
      (at_rest || step - progress.swept_step >= spec->expire_after_steps / kSweepsPerLifetime);
  const absl::Duration between = std::min(
      absl::Seconds(spec->expire_after_seconds) / kSweepsPerLifetime, kLongestBetweenSweeps);
  return by_steps || (spec->expire_after_seconds > 0 && now - progress.swept_time >= between);
}

absl::Duration ExpirySweeper::Round() {
  absl::Duration pause;
  auto known = std::exchange(progress_, {});
  Shards served = shards_();
  if (served.empty()) return pause;
  const auto tables = served.front()->catalog().All();
  // A shard that moves away is not kept waiting for the others' sweeps.
  const std::vector<std::weak_ptr<Shard>> shards(served.begin(), served.end());
  SaveDueClocks(served, tables);
  served.clear();
  for (const std::shared_ptr<ShardTable>& listed : tables) {
    if (!Expires(*listed->live())) continue;
    for (const std::weak_ptr<Shard>& weak : shards) {
      const std::shared_ptr<Shard> shard = weak.lock();
      if (shard == nullptr) continue;
      const std::shared_ptr<ShardTable> table = shard->catalog().Find(listed->generation);
      const std::pair key(shard->index(), listed->generation);
      Progress& progress = progress_[key] = std::move(known[key]);
      if (table == nullptr || !IsDue(*table, table->Time(shard->moment()), progress)) continue;
      const absl::StatusOr<absl::Duration> swept = Sweep(*shard, *table, progress);
      if (task_.stopping()) return pause;
      if (swept.ok()) {
        pause += *swept;
      } else if (!table->dropped && !absl::IsUnavailable(swept.status())) {
        LogWarning("cannot delete the expired rows of table %s: %s", Quoted(table->name()),
                   swept.status().message());
        pause = std::max(pause, kPauseAfterError);
      }
    }
  }
  return pause;
}

absl::StatusOr<absl::Duration> ExpirySweeper::Sweep(Shard& shard, ShardTable& table,
                                                    Progress& progress) {
  const absl::Time start = SteadyNow();
  Progress done = progress;
  done.oldest = {.last_step = INT64_MAX, .write_time = UINT32_MAX};
  done.swept_step = table.step;
  done.swept_time = table.Time(shard.moment());
  int64_t seen = 0;
  int64_t removed = 0;
  std::optional<int64_t> next_id;
  do {
    RB_ASSIGN_OR_RETURN(const SweptPage page, SweepPage(shard, table, next_id));
    KeepOldest(page.oldest, done.oldest);
    seen += page.seen;
    removed += page.removed;
    next_id = page.next_id;
  } while (next_id && !task_.stopping());
  progress = done;
  // Sweeping takes a tenth of a core at most, unless expired rows are piling up.
  return removed > seen / 4 ? absl::ZeroDuration() : kPauseOverWork * (SteadyNow() - start);
}

}  // namespace rowbank::server
