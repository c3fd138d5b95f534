// Drops the tables whose names match a pattern, and the snapshots that go with them.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "rowbank/bank.h"

namespace rowbank::client {

// Implements Bank::DropTables.
absl::StatusOr<Dropped> DropTables(Cluster& cluster, std::string_view pattern,
                                   const DropOptions& options, const net::CallContext& context);

}  // namespace rowbank::client
