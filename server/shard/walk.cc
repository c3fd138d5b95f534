#include "server/shard/walk.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace rowbank::server {
namespace {

// A walk through the cache cannot be taken up again, so it gets longer than a page of the database.
constexpr absl::Duration kCachedWalkTime = absl::Seconds(3);
constexpr absl::Duration kWalkPageTime = absl::Milliseconds(500);

storage::WalkOptions OptionsOf(const RowWalk& walk, absl::Duration longest) {
  const bool sparse = walk.table.spec.pattern.has_value();
  storage::WalkOptions options = {
      .table = walk.table.generation,
      .kind = sparse ? storage::Kind::kSparseColumns : storage::Kind::kRow,
      .bytes_wanted = sparse ? sizeof(uint32_t) : walk.table.layout.state_offset(),
      .time_limit = std::min(longest, walk.time_left / 3)};
  // The time limit does not cover the rows that await a checkpoint.
  const int64_t affordable = 2 * kWalkPageTime / std::max(walk.time_per_row, absl::Nanoseconds(1));
  options.most_unwritten = std::clamp<size_t>(affordable, 1024, options.most_unwritten);
  return options;
}

}  // namespace

bool RowWalk::MayEndInCache() const {
  return snapshot == nullptr && !first_id &&
         time_per_row * table.rows_stored.load() < kCachedWalkTime;
}

bool RowWalk::WalkCache(storage::WalkVisitor visit) const {
  return WalkCached(store, OptionsOf(*this, kCachedWalkTime), visit);
}

absl::StatusOr<std::optional<int64_t>> RowWalk::WalkDatabase(storage::WalkVisitor visit) const {
  const storage::WalkOptions options = OptionsOf(*this, kWalkPageTime);
  const int64_t first = first_id.value_or(INT64_MIN);
  return snapshot != nullptr ? WalkPage(snapshot->database(), options, first, visit)
                             : WalkPage(store, options, first, visit);
}

absl::Status DamagedRowError(const ShardTable& table, int64_t id) {
  return table.Annotate(absl::DataLossError(
      absl::StrFormat("row %d is damaged: its size is wrong, or a value is not finite", id)));
}

}  // namespace rowbank::server
