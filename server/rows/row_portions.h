// Builds rows from a part of other rows: their values alone, or everything but their values.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/values.h"
#include "rowbank/v1/snapshot_shards.pb.h"
#include "server/catalog/catalog.h"
#include "storage/readable.h"

namespace rowbank::server {

// Returns a page of whole values for the dense table `staged`, made from that portion of `values`.
// With ROW_PORTION_STATE it reads the rows that `staged` has in `store`.
absl::StatusOr<std::string> CompleteRows(storage::Readable& store, const ShardTable& staged,
                                         std::span<const wire::Value> values,
                                         v1::RowPortion portion);

}  // namespace rowbank::server
