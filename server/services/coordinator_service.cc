// The methods that only the primary of shard 0 answers. The C++ client calls them itself, so each
// has the role of the gateway's method that it serves.
#include <algorithm>
#include <string>
#include <tuple>
#include <utility>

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
    Manager& manager = std::get<Manager&>(
        std::tie(state->namespaces, state->tables, state->staged, state->snapshots, state->users));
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

absl::StatusOr<v1::FindTablesResponse> FindTablesAndWriters(Services& services,
                                                            const v1::FindTablesRequest& request,
                                                            Call& call) {
  RB_ASSIGN_OR_RETURN(auto reply, ToCoordinator (&CatalogManager::Find)(services, request, call));
  WritersByTable writers = services.coordinator.Writers(&request.namespace_());
  for (const v1::CatalogEntry& entry : reply.tables()) {
    for (std::string& one : std::exchange(writers[entry.generation()], {})) {
      (*reply.mutable_writers())[entry.generation()].add_descriptions(std::move(one));
    }
  }
  return reply;
}

absl::StatusOr<v1::ListNamespacesResponse> FindVisibleNamespaces(Services& services,
                                                                 v1::FindNamespacesRequest& request,
                                                                 Call& call) {
  if (call.caller().confined) request.clear_all();
  return ToCoordinator(&NamespaceManager::Find)(services, request, call);
}

absl::StatusOr<v1::ReportUseResponse> ReportUse(Services& services,
                                                const v1::ReportUseRequest& request, Call& call) {
  RB_ASSIGN_OR_RETURN(const auto state, services.coordinator.Find());
  // A gateway reports for all of its clients at once.
  return state->users.Report(request,
                             call.caller().role == Role::kServer ? "" : call.caller().name);
}

}  // namespace

void AddCoordinatorMethods(Routes& routes) {
  using enum Role;
  const Lanes& lanes = routes.lanes();
  const auto add = [&](auto rpc, const Lane& lane, const Rule& rule, auto method) {
    routes.Add(rpc, lane, rule, ToCoordinator(method));
  };
  routes.Add(wire::kAddTable, lanes.catalog, Rule::TrainOrOwner(ResetsTable<v1::AddTableRequest>),
             AddAnyTable);
  routes.Add(wire::kFindTables, lanes.catalog, kRead, FindTablesAndWriters);
  routes.Add(wire::kFindNamespaces, lanes.catalog, kRead, FindVisibleNamespaces);
  add(wire::kChangeQuota, lanes.catalog, kAdmin, &NamespaceManager::ChangeQuota);
  add(wire::kRenameEntry, lanes.catalog, kOwner, &CatalogManager::Rename);
  add(wire::kRemoveTable, lanes.catalog, Rule::TrainOrOwner(DropsTable), &CatalogManager::Remove);
  add(wire::kAlterEntry, lanes.catalog, kOwner, &CatalogManager::Alter);
  add(wire::kKeepDrafts, lanes.quick, kTrain, &StagedTableManager::Keep);
  add(wire::kPublishDrafts, lanes.catalog, Rule::TrainOrOwner(ReplacesTables),
      &StagedTableManager::Publish);
  routes.Add(wire::kReportUse, lanes.quick, kTrain, ReportUse);
  add(wire::kFindUsers, lanes.quick, kRead, &UserRegistry::Find);
  add(wire::kFindSnapshots, lanes.catalog, kRead, &SnapshotManager::Find);
  add(wire::kAddSnapshot, lanes.snapshot, Rule::TrainOrOwner(DeletesSnapshot),
      &SnapshotManager::Add);
  add(wire::kAddTemporarySnapshot, lanes.snapshot, kRead, &SnapshotManager::AddTemporary);
  add(wire::kReleaseSnapshot, lanes.snapshot, kRead, &SnapshotManager::Release);
  add(wire::kGetWriteMark, lanes.snapshot, kRead, &SnapshotManager::GetWriteMark);
  add(wire::kRemoveSnapshot, lanes.snapshot, kOwner, &SnapshotManager::Remove);
  add(wire::kSettleWrites, lanes.snapshot, kOwner, &SnapshotManager::SettleWrites);
}

}  // namespace rowbank::server
