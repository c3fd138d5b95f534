// Creates a sparse variable from its entries, all or nothing.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "client/engine/remote_table.h"
#include "rowbank/sparse.h"

namespace rowbank::client {

// Implements Bank::CreateSparse.
absl::StatusOr<FoundTable> CreateSparse(Cluster& cluster, TableSpec spec, const Coo& entries,
                                        bool reset, const net::CallContext& context,
                                        bool resume = false);

// Stores some whole rows in a staged sparse variable. `values` are in CSR order.
absl::Status FillSparse(const Cluster& cluster, const RemoteTable& staged, SparsePattern rows,
                        std::span<const float> values, const net::CallContext& context);

}  // namespace rowbank::client
