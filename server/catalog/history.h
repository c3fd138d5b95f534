// Tells whether one copy of a shard is an ancestor of another, or a fork of it.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "rowbank/v1/history.pb.h"
#include "storage/store.h"

namespace rowbank::server {

inline constexpr storage::Key kHistoryKey = {0, storage::Kind::kShardState, 2};

// Returns the history up to the store's last commit. It has at least one term, as every history
// that the functions below take must have.
absl::StatusOr<v1::History> ReadHistory(storage::Store& store);

// Returns what another server has reported of a copy whose last record has this position and epoch.
// A server of release 0.1.0 reports no terms.
v1::History CompletedHistory(v1::History reported, uint64_t position, uint64_t epoch);

// Adds a term that begins with the next record, and forgets the oldest if there are many.
void BeginTerm(v1::History& history, uint64_t epoch);
inline uint64_t LastEpoch(const v1::History& history) { return history.terms().rbegin()->epoch(); }

v1::HistoryPoint PointAt(const v1::History& history, uint64_t position);
// A point from before the oldest term that is remembered counts as included.
bool Includes(const v1::History& history, const v1::HistoryPoint& point);
// Returns the last position up to the point that the history has of the point's term, or 0.
uint64_t KeptPosition(const v1::History& history, const v1::HistoryPoint& point);

// Whether `other` has a record that is known to differ from `kept`'s, or that `kept` lacks.
bool HasOtherRecords(const v1::History& kept, const v1::History& other);

// Whether `kept` has every write of `other` that can have been acknowledged, apart from those that
// an operator gave up by promoting a copy at `promoted_epoch`. Of two forks, neither supersedes the
// other.
bool Supersedes(const v1::History& kept, const v1::History& other, uint64_t promoted_epoch);

}  // namespace rowbank::server
