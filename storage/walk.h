// Going through the latest values of one table and kind without getting in the way: no checkpoint
// is forced, nothing enters the cache or counts as used, and a lock is held only to copy a few
// values. Each value that exists from start to end is visited once, as it was at the start or
// later.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "storage/key.h"

namespace rowbank::storage {

class Store;

// Only the first chunk of each id is visited.
struct WalkOptions {
  uint32_t table = 0;
  Kind kind = Kind::kRow;
  size_t bytes_wanted = 0;  // Of each value.
  absl::Duration time_limit = absl::InfiniteDuration();
  // A page ends after so many ids that await a checkpoint. It takes 16 bytes for each.
  size_t most_unwritten = size_t{1} << 17;
};

struct WalkedValue {
  int64_t id;
  size_t size;
  std::string_view head;  // At least the bytes wanted, if it has so many. Not aligned.
};

// Runs with no lock held, so it may call the store.
using WalkVisitor = absl::FunctionRef<void(const WalkedValue&)>;

// The quick way, for a table that is all in the cache. Returns false if that is not so, or stops
// being so, or the time runs out. The visits so far are then to be forgotten.
bool WalkCached(const Store& store, const WalkOptions& options, WalkVisitor visit);

// Visits, in no stated order, the ids from `first_id` up to the one that it returns, which is the
// first of the next page. Returns nullopt once none is left.
absl::StatusOr<std::optional<int64_t>> WalkPage(Store& store, const WalkOptions& options,
                                                int64_t first_id, WalkVisitor visit);

}  // namespace rowbank::storage
