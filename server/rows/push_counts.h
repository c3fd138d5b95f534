// Admission: counting the pushes of ids that have no row yet.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "rowbank/spec.h"
#include "storage/batch.h"
#include "storage/store.h"

namespace rowbank::server {

// The counts lie in a fixed number of buckets, each of which keeps the ids that were pushed last
// and forgets the rest. So no stream can fill them up, as it would a sketch. A bucket is a value in
// the store: it is cached within the memory budget, and logged in the record of the push that it
// counts. docs/internals/formats.md gives its bytes.
//
// Counts one push for each of `ids`, which are distinct, by adding buckets to `batch`. Returns the
// places in `ids` of those that have now had spec.admit_after, and forgets their counts.
absl::StatusOr<std::vector<uint32_t>> CountPushes(storage::Store& store, uint32_t generation,
                                                  const TableSpec& spec,
                                                  std::span<const int64_t> ids,
                                                  storage::Batch& batch);

}  // namespace rowbank::server
