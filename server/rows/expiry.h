// Decides which rows of a table have expired.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "absl/time/time.h"
#include "core/policies.h"
#include "core/row_layout.h"
#include "server/catalog/catalog.h"

namespace rowbank::server {

// Every read and write treats a row that this covers as absent, so no result depends on when the
// sweep deletes it. A push tests rows at its own step, because the sweep may already use that step
// once another part of the push has applied. The object is immutable.
class Expiry {
 public:
  // Covers no row.
  Expiry() = default;
  // Tests rows at the table's step, or at `step` if that is higher. `now` is by the table's clock.
  Expiry(const ShardTable& table, absl::Time now, int64_t step = 0) {
    const std::shared_ptr<const TableSpec> spec = table.live();
    if (!Expires(*spec) || table.is_staged()) return;
    if (spec->expire_after_steps > 0) {
      first_step_ = std::max(step, table.step.load()) - spec->expire_after_steps;
    }
    if (spec->expire_after_seconds > 0) {
      first_time_ = absl::ToUnixSeconds(now) - spec->expire_after_seconds;
    }
  }

  // Whether it can cover any row.
  bool is_active() const { return first_step_ > 0 || first_time_ > 0; }

  bool Covers(const RowHeader& header) const {
    return header.last_step < first_step_ || header.write_time < first_time_;
  }
  // `row` is the stored bytes of a dense row, and need not be aligned.
  bool Covers(const char* row) const { return is_active() && Covers(HeaderOf(row)); }

  static RowHeader HeaderOf(const char* row) {
    RowHeader header;
    std::memcpy(&header, row, sizeof(header));
    return header;
  }

 private:
  // A row is kept if it was written at or after both.
  int64_t first_step_ = INT64_MIN;
  int64_t first_time_ = INT64_MIN;
};

// Turns write times by a table's clock into those by the wall clock that give the same age. Every
// row that leaves a server goes through it, since each shard has its own clock. It is immutable.
class WallTimes {
 public:
  WallTimes(const ShardTable& table, const Moment& now)
      : lag_(absl::ToInt64Seconds(
            absl::Floor(now.wall - table.Time(now) + absl::Seconds(0.5), absl::Seconds(1)))) {}

  bool differ() const { return lag_ != 0; }
  RowHeader Convert(RowHeader header) const {
    header.write_time = std::clamp<int64_t>(header.write_time + lag_, 0, UINT32_MAX);
    return header;
  }
  // `row` begins with a header, and need not be aligned.
  void Convert(char* row) const {
    const RowHeader header = Convert(Expiry::HeaderOf(row));
    std::memcpy(row, &header, sizeof(header));
  }

 private:
  int64_t lag_;  // In seconds.
};

}  // namespace rowbank::server
