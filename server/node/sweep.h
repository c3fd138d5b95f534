// Deletes expired rows. Reads and writes already ignore them, so this only frees their space.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/periodic_task.h"
#include "core/row_layout.h"
#include "server/shard/shard.h"

namespace rowbank::server {

// Deletes those of the rows, whose ids are distinct, that are still expired under the writer lock.
// Returns how many it has deleted.
absl::StatusOr<int64_t> ExpireRows(Shard& shard, ShardTable& table, std::span<const int64_t> ids);

struct SweptPage {
  int64_t seen = 0;
  int64_t removed = 0;
  // No row that is left, or is written later, has an earlier step or time.
  RowHeader oldest = {};
  std::optional<int64_t> next_id = {};  // Unset after the last page.
};

// Sweeps about a second's worth of a table's rows, beside any other calls. Neither the rows
// that it reads nor its deletes push the rows in use out of the cache.
absl::StatusOr<SweptPage> SweepPage(Shard& shard, ShardTable& table,
                                    std::optional<int64_t> first_id);

// Sweeps the tables of some shards in the background until it is destroyed. It has no durable
// state: a new one begins by sweeping every table that has expiry.
class ExpirySweeper {
 public:
  using Shards = std::vector<std::shared_ptr<Shard>>;

  // It calls `shards` at the start of each round.
  explicit ExpirySweeper(std::function<Shards()> shards);

 private:
  // What it knows of one shard's part of one table.
  struct Progress {
    std::shared_ptr<const TableSpec> spec;  // The other fields are valid while this spec is live.
    RowHeader oldest = {};
    int64_t swept_step = 0;
    absl::Time swept_time = absl::InfinitePast();
    int64_t seen_step = 0;  // The table's step in the previous round.
  };

  static bool IsDue(const ShardTable& table, absl::Time now, Progress& progress);
  // These two return how long to pause afterwards.
  absl::Duration Round();
  absl::StatusOr<absl::Duration> Sweep(Shard& shard, ShardTable& table, Progress& progress);

  const std::function<Shards()> shards_;
  std::map<std::pair<int, uint32_t>, Progress> progress_;  // By shard and generation.
  PeriodicTask task_;
};

}  // namespace rowbank::server
