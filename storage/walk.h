// Visits the latest values of one table and kind without disturbing other calls. A walk forces no
// checkpoint, leaves the cache as it is, and holds a lock only to copy a few values. Each value
// that exists throughout is visited once, as it was at the start or later. Thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "storage/key.h"

namespace rowbank::storage {

class Database;
class Store;

// Only the first chunk of each id is visited.
struct WalkOptions {
  uint32_t table = 0;
  Kind kind = Kind::kRow;
  size_t bytes_wanted = 0;  // How much of each value the visitor reads.
  absl::Duration time_limit = absl::InfiniteDuration();
  // A page ends after this many ids that await a checkpoint, each of which takes 16 bytes.
  size_t most_unwritten = size_t{1} << 17;
};

struct WalkedValue {
  int64_t id;
  size_t size;
  std::string_view head;  // The value, or at least its first bytes_wanted bytes. Not aligned.
};

// Runs with no lock held, so it may call the store.
using WalkVisitor = absl::FunctionRef<void(const WalkedValue&)>;

// Walks a table that is entirely in the cache, which is the faster way. Returns false if a value is
// not cached or the time runs out. The caller must then discard what it has visited.
bool WalkCached(const Store& store, const WalkOptions& options, WalkVisitor visit);

// Visits, in no stated order, the ids from `first_id` up to the one that it returns, which is the
// first of the next page. Returns nullopt once none is left.
absl::StatusOr<std::optional<int64_t>> WalkPage(Store& store, const WalkOptions& options,
                                                int64_t first_id, WalkVisitor visit);
// Does the same in a database that no store writes to, such as a snapshot's.
absl::StatusOr<std::optional<int64_t>> WalkPage(Database& database, const WalkOptions& options,
                                                int64_t first_id, WalkVisitor visit);

// Returns the keys of one table and kind that have changed since the last checkpoint. A later
// Store::ScanCheckpoint sees every key that this misses.
std::vector<Key> UnwrittenKeys(const Store& store, uint32_t table, Kind kind);

}  // namespace rowbank::storage
