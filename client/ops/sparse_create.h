// The two ways in which a sparse variable comes to be. Each is all or nothing.
#pragma once

#include <span>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "client/engine/remote_table.h"
#include "rowbank/sparse.h"

namespace rowbank::client {

// See Bank::CreateSparse.
absl::StatusOr<FoundTable> CreateSparse(Cluster& cluster, TableSpec spec, const Coo& entries,
                                        bool reset, const net::CallContext& context);

// Gives some rows of a draft their entries, all of them. `values` are in CSR order.
absl::Status FillSparse(const Cluster& cluster, const RemoteTable& draft, SparsePattern rows,
                        std::span<const float> values, const net::CallContext& context);

// See Bank::Prune. It is in prune.cc.
absl::StatusOr<FoundTable> Prune(Cluster& cluster, const RemoteTable& table, const Keep& keep,
                                 const net::CallContext& context);

}  // namespace rowbank::client
