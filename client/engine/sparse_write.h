// Converts a write to a sparse variable, in any of its forms, into the packed values that are sent.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "client/engine/split.h"
#include "client/engine/write_input.h"
#include "proto/frame.h"
#include "rowbank/sparse.h"

namespace rowbank::client {

// Checks an input as CheckInput does for a dense table. The result has `entries` and their packed
// values. It may ask the shards for the pattern.
absl::StatusOr<CheckedInput> CheckSparseInput(const Cluster& cluster, WriteKind kind,
                                              const WriteInput& input,
                                              const net::CallContext& context);

// Returns the payload of a message whose parts all belong to `input`.
std::vector<wire::Piece> SparsePayload(const CheckedInput& input, std::span<const Part> parts);

// Fails unless the arrays are of one length and the coordinates lie within the shape. The values
// may be missing if `values_optional`.
absl::Status CheckCoo(const TableSpec& spec, const Coo& coo, bool values_optional = false);

// Returns InvalidArgument, naming the entry, unless the values of this row are all finite.
absl::Status CheckRowFinite(int64_t id, std::span<const int32_t> columns, const float* values);

}  // namespace rowbank::client
