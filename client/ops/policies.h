// Altering a table, and sweeping its expired rows.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"

namespace rowbank::client {

// These implement Table::Alter and Table::Sweep. They do not flush the connection's writes.
absl::StatusOr<TableInfo> Alter(Cluster& cluster, const RemoteTable& table,
                                const Alteration& alteration, const net::CallContext& context);
absl::StatusOr<int64_t> Sweep(const Cluster& cluster, const RemoteTable& table,
                              const net::CallContext& context);

}  // namespace rowbank::client
