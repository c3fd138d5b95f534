// What a shard's calls do on a table of string keys, beyond what they do on any other.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/v1/shards.pb.h"
#include "server/rows/rows.h"

namespace rowbank::server {

struct ScanPage;

// The segment's keys, which point into it, or none if it has none. InvalidArgument unless they hash
// to `ids` and the table has string keys.
absl::StatusOr<std::vector<std::string_view>> KeysOf(const ShardTable& table,
                                                     const v1::Segment& segment,
                                                     std::span<const int64_t> ids);

// The same check for a write, which cannot store a row without its key.
absl::Status CheckWrittenKeys(const ShardTable& table, v1::WriteKind kind,
                              const v1::Segment& segment, std::span<const int64_t> ids);

// As ComputeRows, and puts and deletes each name with its row. A row that is stored under another
// key is left alone. `keys` has been checked, and only a delete may have none.
absl::StatusOr<ChangedRows> ComputeNamedRows(storage::Store& store, const ShardTable& table,
                                             const RowChanges& changes, const v1::KeyList& keys,
                                             storage::Batch& batch);

// Gives the rows of a scan their keys. It takes out those that have been deleted meanwhile, and
// cuts the page short after `max_bytes` of keys. Returns the last id that it has dealt with.
absl::StatusOr<int64_t> NameRows(storage::Store& store, const ShardTable& table, size_t max_bytes,
                                 ScanPage& page);

}  // namespace rowbank::server
