// The methods that only the primary of shard 0 answers. The C++ client calls them itself, so each
// has the role of the gateway's method that it serves.
#include <algorithm>
#include <tuple>

#include "core/status.h"
#include "proto/rpcs.h"
#include "server/services/routes.h"

namespace rowbank::server {
namespace {

const char* DropsTable(const v1::RemoveTableRequest& request) {
  return request.only_draft() ? nullptr : "to drop a table";
}

const char* ReplacesTables(const v1::PublishDraftsRequest& request) {
  const auto replaces = [](const auto& table) { return table.anything() || table.has_table_id(); };
  return std::ranges::any_of(request.drafts(), replaces) ? kToReplaceTable : nullptr;
}

const char* DeletesSnapshot(const v1::AddSnapshotRequest& request) {
  if (request.lease_ms() > 0) return "to take a temporary snapshot, which is deleted afterwards";
  return request.replace() ? kToReplaceSnapshot : nullptr;
}

// Makes a handler of a method of one of the coordinator's managers.
template <typename Request, typename Reply, typename Manager>
auto ToCoordinator(absl::StatusOr<Reply> (Manager::*method)(const Request&,
                                                            const net::CallContext&)) {
  return [method](Services& services, const Request& request, Call& call) -> absl::StatusOr<Reply> {
    RB_ASSIGN_OR_RETURN(const auto state, services.coordinator.Find());
    Manager& manager =
        std::get<Manager&>(std::tie(state->tables, state->staged, state->snapshots, state->users));
    absl::StatusOr<Reply> reply = (manager.*method)(request, ContextOf(call));
    // What went wrong may be that another server has taken over.
    if (!reply.ok()) RB_RETURN_IF_ERROR(state->first->journal().CheckCurrent());
    return reply;
  };
}

// One method adds both live and staged tables.
absl::StatusOr<v1::AddTableResponse> AddAnyTable(Services& services,
                                                 const v1::AddTableRequest& request, Call& call) {
  return request.draft_lease_ms() > 0
             ? ToCoordinator(&StagedTableManager::Add)(services, request, call)
             : ToCoordinator(&CatalogManager::Add)(services, request, call);
}

}  // namespace

void AddCoordinatorMethods(Routes& routes) {
  using enum Role;
  const Lanes& lanes = routes.lanes();
  const auto add = [&](auto rpc, const Lane& lane, const Rule& rule, auto method) {
    routes.Add(rpc, lane, rule, ToCoordinator(method));
  };
  routes.Add(wire::kAddTable, lanes.catalog, Rule::TrainOrAdmin(ResetsTable<v1::AddTableRequest>),
             AddAnyTable);
  add(wire::kFindTables, lanes.catalog, kRead, &CatalogManager::Find);
  add(wire::kRemoveTable, lanes.catalog, Rule::TrainOrAdmin(DropsTable), &CatalogManager::Remove);
  add(wire::kAlterEntry, lanes.catalog, kAdmin, &CatalogManager::Alter);
  add(wire::kKeepDrafts, lanes.quick, kTrain, &StagedTableManager::Keep);
  add(wire::kPublishDrafts, lanes.catalog, Rule::TrainOrAdmin(ReplacesTables),
      &StagedTableManager::Publish);
  add(wire::kReportUse, lanes.quick, kTrain, &UserRegistry::Report);
  add(wire::kFindUsers, lanes.quick, kRead, &UserRegistry::Find);
  add(wire::kFindSnapshots, lanes.catalog, kRead, &SnapshotManager::Find);
  add(wire::kAddSnapshot, lanes.snapshot, Rule::TrainOrAdmin(DeletesSnapshot),
      &SnapshotManager::Add);
  add(wire::kAddTemporarySnapshot, lanes.snapshot, kRead, &SnapshotManager::AddTemporary);
  add(wire::kReleaseSnapshot, lanes.snapshot, kRead, &SnapshotManager::Release);
  add(wire::kGetWriteMark, lanes.snapshot, kRead, &SnapshotManager::GetWriteMark);
  add(wire::kRemoveSnapshot, lanes.snapshot, kAdmin, &SnapshotManager::Remove);
  add(wire::kSettleWrites, lanes.snapshot, kAdmin, &SnapshotManager::SettleWrites);
}

}  // namespace rowbank::server
