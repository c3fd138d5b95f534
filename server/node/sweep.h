// Deleting the rows that are past their age.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "core/row_layout.h"
#include "server/shard/shard.h"

namespace rowbank::server {

struct SweptPage {
  int64_t seen = 0;
  int64_t removed = 0;
  // No row that is left, or is written later, has an earlier step or time.
  RowHeader oldest = {};
  std::optional<int64_t> next_id = {};  // Unset after the last page.
};

// Goes through about a second's worth of a table's rows, beside any other calls. Neither the rows
// that it reads nor its deletes push the rows in use out of the cache.
absl::StatusOr<SweptPage> SweepPage(Shard& shard, ShardTable& table,
                                    std::optional<int64_t> first_id);

// Sweeps the tables of some shards, on a thread of its own, until it is destroyed. It keeps nothing
// that has to outlive it: a new one begins by sweeping every table that has expiry.
class Sweeper {
 public:
  using Shards = std::vector<std::shared_ptr<Shard>>;

  // `shards` is asked anew for each round.
  explicit Sweeper(std::function<Shards()> shards);
  ~Sweeper();

 private:
  // What it knows of one shard's part of one table.
  struct Progress {
    std::shared_ptr<const TableSpec> spec;  // The rest holds for as long as this is the live one.
    RowHeader oldest = {};
    int64_t swept_step = 0;
    absl::Time swept_time = absl::InfinitePast();
    int64_t seen_step = 0;  // In the last round.
  };

  static bool IsDue(const ShardTable& table, absl::Time now, Progress& progress);
  // These return how long to rest.
  absl::Duration Round();
  absl::StatusOr<absl::Duration> Sweep(Shard& shard, ShardTable& table, Progress& progress);

  const std::function<Shards()> shards_;
  std::map<std::pair<int, uint32_t>, Progress> progress_;  // By shard and generation.
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace rowbank::server
