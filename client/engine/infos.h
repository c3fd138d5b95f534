// Converts descriptions of tables, snapshots and quotas between protobuf messages and the public
// structs.
#pragma once

#include "absl/status/statusor.h"
#include "rowbank/call.h"
#include "rowbank/snapshot.h"
#include "rowbank/v1/namespaces.pb.h"
#include "rowbank/v1/snapshots.pb.h"

namespace rowbank::client {

v1::TableInfo ToProto(const TableInfo& info);
// Validates the spec.
absl::StatusOr<TableInfo> FromProto(const v1::TableInfo& message);

SnapshotInfo FromProto(const v1::SnapshotInfo& message);
TableDiff FromProto(const v1::TableDiff& message);
Quota FromProto(const v1::Quota& message);

}  // namespace rowbank::client
