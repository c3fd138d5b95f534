// A Bank's calls for snapshots and backups.
#include <utility>

#include "client/engine/access.h"
#include "client/engine/infos.h"
#include "client/engine/session.h"
#include "client/ops/backup.h"
#include "client/ops/snapshots.h"
#include "core/status.h"
#include "rowbank/bank.h"

namespace rowbank {
namespace {

using client::Session;
using net::CallContext;

// The connection's own writes so far come before what follows.
absl::StatusOr<CallContext> BeginAfterWrites(Session& session, const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(CallContext context, session.Begin(call));
  RB_RETURN_IF_ERROR(session.writes().Run(nullptr, context).status());
  return context;
}

absl::StatusOr<std::vector<Table>> HandlesOf(
    const std::shared_ptr<Session>& session,
    const absl::StatusOr<std::vector<client::FoundTable>>& restored) {
  RB_RETURN_IF_ERROR(restored.status());
  std::vector<Table> tables;
  tables.reserve(restored->size());
  for (const client::FoundTable& found : *restored) {
    tables.push_back(client::Access::MakeTable(
        std::make_shared<client::TableState>(client::TableState{session, found.table})));
  }
  return tables;
}

}  // namespace

const char* ToString(TableDiff::Change change) {
  constexpr const char* kNames[] = {"kept", "created", "dropped", "reshaped"};
  return kNames[static_cast<int>(change) - 1];
}

absl::StatusOr<SnapshotInfo> Bank::CreateSnapshot(std::string_view name,
                                                  const SnapshotOptions& options,
                                                  const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, BeginAfterWrites(*session_, call));
  RB_ASSIGN_OR_RETURN(const v1::SnapshotInfo info,
                      client::CreateSnapshot(session_->cluster(), name, options.replace,
                                             absl::ZeroDuration(), context));
  return client::FromProto(info);
}

absl::StatusOr<std::vector<SnapshotInfo>> Bank::ListSnapshots(const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->Begin(call));
  RB_ASSIGN_OR_RETURN(const auto found, client::ListSnapshots(session_->cluster(), context));
  std::vector<SnapshotInfo> infos;
  infos.reserve(found.size());
  for (const v1::SnapshotInfo& info : found) infos.push_back(client::FromProto(info));
  return infos;
}

absl::StatusOr<std::vector<TableInfo>> Bank::ListSnapshotTables(std::string_view name,
                                                                const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->Begin(call));
  RB_ASSIGN_OR_RETURN(client::Snapshot snapshot,
                      client::OpenSnapshot(session_->cluster(), name, context));
  return std::move(snapshot.tables);
}

absl::Status Bank::DeleteSnapshot(std::string_view name, const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, session_->Begin(call));
  return client::DeleteSnapshot(session_->cluster(), name, context);
}

absl::StatusOr<std::vector<Table>> Bank::RestoreSnapshot(std::string_view name,
                                                         const RestoreOptions& options,
                                                         const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, BeginAfterWrites(*session_, call));
  return HandlesOf(session_, client::RestoreSnapshot(session_->cluster(), name, options, context));
}

absl::StatusOr<std::vector<TableDiff>> Bank::DiffSnapshot(std::string_view name,
                                                          const DiffOptions& options,
                                                          const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, BeginAfterWrites(*session_, call));
  RB_ASSIGN_OR_RETURN(const v1::DiffSnapshotResponse found,
                      client::DiffSnapshot(session_->cluster(), name, options, context));
  std::vector<TableDiff> diffs;
  diffs.reserve(found.tables_size());
  for (const v1::TableDiff& diff : found.tables()) diffs.push_back(client::FromProto(diff));
  return diffs;
}

absl::StatusOr<BackupInfo> Bank::Backup(const std::string& directory, const BackupOptions& options,
                                        const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, BeginAfterWrites(*session_, call));
  return client::WriteBackup(session_->cluster(), directory, options, context);
}

absl::StatusOr<std::vector<Table>> Bank::RestoreBackup(const std::string& directory,
                                                       const RestoreOptions& options,
                                                       const CallOptions& call) const {
  RB_ASSIGN_OR_RETURN(const CallContext context, BeginAfterWrites(*session_, call));
  return HandlesOf(session_,
                   client::RestoreBackup(session_->cluster(), directory, options, context));
}

}  // namespace rowbank
