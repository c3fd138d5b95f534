// The calls that read a shard's rows. They check what a request says, and any thread may call them.
// They never take the writer lock, so they go on beside writes. If `ref` names a snapshot, the
// caller opens that and passes it as `snapshot`.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/v1/sparse_shards.pb.h"
#include "server/catalog/snapshot_files.h"
#include "server/rows/sparse_rows.h"
#include "server/shard/shard.h"

namespace rowbank::server {

// A table, where its values are, and the moment at which its rows are tested for expiry.
struct ReadSource {
  std::shared_ptr<ShardTable> table;
  storage::Readable* store;
  Moment now;
};

// `check`, unless it is null, may refuse the table's spec.
absl::StatusOr<ReadSource> FindSource(Shard& shard, const v1::TableRef& ref,
                                      ShardSnapshot* snapshot,
                                      absl::Status (*check)(const TableSpec&) = nullptr);

// Writes one row of `dtype` for each id to `out`, padded to a multiple of 4 bytes in all. If the
// ids came in a segment with string keys, it refuses a row that is stored under another key.
absl::Status LookupRows(Shard& shard, const v1::TableRef& ref, std::span<const int64_t> ids,
                        void* out, Dtype dtype = Dtype::kFloat32,
                        const v1::Segment& segment = v1::Segment::default_instance(),
                        ShardSnapshot* snapshot = nullptr);

// Returns a version that the rows of any later lookup are at least as new as. It has no instance if
// the table's rows can change without a write, or lie in a snapshot.
absl::StatusOr<v1::ShardVersion> VersionOfRows(Shard& shard, const v1::TableRef& ref);
// Writes to `out` a bit for each id, and then the rows that may have changed since the segment's
// version, as v1::ReadPartsResponse describes. Returns the number of bytes.
absl::StatusOr<size_t> LookupChangedRows(Shard& shard, const v1::TableRef& ref,
                                         std::span<const int64_t> ids, char* out, Dtype dtype,
                                         const v1::Segment& segment);

struct ScanPage {
  std::vector<int64_t> ids;
  std::vector<float> values;
  v1::KeyList keys;  // It is empty unless the table has string keys.
};

// Returns the next stored rows, by id, or an empty page at the end. The first page checkpoints.
// With `as_stored`, the page's values are the bytes of whole rows, with their headers and their
// state.
absl::StatusOr<ScanPage> ScanStoredRows(Shard& shard, const v1::TableRef& ref,
                                        std::optional<int64_t> after_id, bool as_stored = false,
                                        ShardSnapshot* snapshot = nullptr);

// Writes four bytes to `out` for each entry of the given rows of a sparse variable.
absl::Status LookupEntries(Shard& shard, const v1::TableRef& ref, v1::EntryField field,
                           const SparseRows& rows, char* out, ShardSnapshot* snapshot = nullptr);

// Returns the next rows of a sparse variable that have entries, with their lengths.
absl::StatusOr<PatternPage> ScanPattern(Shard& shard, const v1::TableRef& ref,
                                        std::optional<int64_t> after_id,
                                        ShardSnapshot* snapshot = nullptr);

}  // namespace rowbank::server
