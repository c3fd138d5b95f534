#include "client/engine/infos.h"

#include "core/status.h"
#include "proto/convert.h"

namespace rowbank::client {

v1::TableInfo ToProto(const TableInfo& info) {
  v1::TableInfo message;
  *message.mutable_spec() = wire::ToProto(info.spec);
  message.set_id(info.id);
  message.set_generation(info.generation);
  message.set_rows_stored(info.rows_stored);
  message.set_step(info.step);
  message.set_temporary(info.temporary);
  message.mutable_writers()->Add(info.writers.begin(), info.writers.end());
  return message;
}

absl::StatusOr<TableInfo> FromProto(const v1::TableInfo& message) {
  TableInfo info;
  RB_ASSIGN_OR_RETURN(info.spec, wire::FromProto(message.spec()));
  info.id = message.id();
  info.generation = message.generation();
  info.rows_stored = message.rows_stored();
  info.step = message.step();
  info.temporary = message.temporary();
  info.writers = {message.writers().begin(), message.writers().end()};
  return info;
}

SnapshotInfo FromProto(const v1::SnapshotInfo& message) {
  const v1::SnapshotOrigin& origin = message.origin();
  const int64_t expires = message.expires_unix_ms();
  return {
      .name = message.name(),
      .id = message.id(),
      .created = absl::FromUnixMillis(message.created_unix_ms()),
      .table_count = message.table_count(),
      .rows_stored = message.rows_stored(),
      .pause = absl::Microseconds(message.pause_us()),
      .unfinished_writes = message.unfinished_writes(),
      .unfinished_tables = {message.unfinished_tables().begin(), message.unfinished_tables().end()},
      .temporary = message.temporary(),
      .partial = message.partial(),
      .purpose = v1::SnapshotOrigin::Purpose_IsValid(origin.purpose())
                     ? static_cast<SnapshotPurpose>(origin.purpose())
                     : SnapshotPurpose::kManual,
      .user = origin.user(),
      .host = origin.host(),
      .path = origin.path(),
      .expires = expires != 0 ? std::optional(absl::FromUnixMillis(expires)) : std::nullopt};
}

TableDiff FromProto(const v1::TableDiff& message) {
  TableDiff diff = {message.table(),        static_cast<TableDiff::Change>(message.change()),
                    message.rows_added(),   message.rows_removed(),
                    message.rows_changed(), {}};
  diff.moved_most.reserve(message.moved_most_size());
  for (const auto& row : message.moved_most()) {
    diff.moved_most.push_back(
        {row.id(), row.distance(), row.has_key() ? std::optional(row.key()) : std::nullopt});
  }
  return diff;
}

Quota FromProto(const v1::Quota& message) {
  Quota quota;
  if (message.has_bytes()) quota.bytes = message.bytes();
  if (message.has_tables()) quota.tables = message.tables();
  if (message.has_snapshots()) quota.snapshots = message.snapshots();
  return quota;
}

}  // namespace rowbank::client
