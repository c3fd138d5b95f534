// Goes through a shard's stored rows a page at a time, for statistics and for searches.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/status.h"
#include "server/catalog/snapshot_files.h"
#include "storage/walk.h"

namespace rowbank::server {

// One page of a walk. It visits the values of a dense table's rows, and the first chunk of the
// columns of a sparse variable's.
struct RowWalk {
  // `make()` returns a visitor, whose Finish(next_id) returns the result. The first visitor is
  // discarded if a walk through the cache turns out not to cover the table.
  template <typename Make>
  auto Page(const Make& make) const -> decltype(make().Finish(std::nullopt)) {
    if (time_left <= absl::ZeroDuration()) {
      return absl::UnavailableError("it is busy with other walks");
    }
    if (MayEndInCache()) {
      auto whole = make();
      if (WalkCache(std::ref(whole))) return whole.Finish(std::nullopt);
    }
    auto page = make();
    RB_ASSIGN_OR_RETURN(const std::optional<int64_t> next_id, WalkDatabase(std::ref(page)));
    return page.Finish(next_id);
  }

  storage::Store& store;
  ShardSnapshot* snapshot;  // If not null, the rows are read from here.
  const ShardTable& table;
  std::optional<int64_t> first_id;                     // Unset for the first page.
  absl::Duration time_left;                            // The page ends well before it is over.
  absl::Duration time_per_row = absl::ZeroDuration();  // About what the visitor takes.

 private:
  bool MayEndInCache() const;
  bool WalkCache(storage::WalkVisitor visit) const;
  absl::StatusOr<std::optional<int64_t>> WalkDatabase(storage::WalkVisitor visit) const;
};

// The error for a visited row of the wrong size, or with a value that is not finite.
absl::Status DamagedRowError(const ShardTable& table, int64_t id);

}  // namespace rowbank::server
