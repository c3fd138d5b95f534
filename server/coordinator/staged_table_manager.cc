#include "server/coordinator/staged_table_manager.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/log.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "server/coordinator/audit.h"
#include "server/coordinator/catalog_manager.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kSweepInterval = absl::Seconds(1);
constexpr absl::Duration kSweepTimeout = absl::Seconds(20);
constexpr absl::Duration kLongestLease = absl::Hours(1);
// For a temporary table, and for one that was staged under another primary.
constexpr absl::Duration kInheritedLease = absl::Seconds(60);

using Publication = v1::PublishDraftsRequest::Draft;

// A frozen table gives way only to another frozen one, as in a restore of it or a new import.
absl::Status CheckKeepsFreeze(const TableSpec& replacement, const ShardTable& existing) {
  return replacement.frozen ? absl::OkStatus() : CheckMayRemove(existing);
}

// `existing` has the staged table's name, or is null.
absl::Status CheckMayReplace(const Publication& staged, const TableSpec& spec,
                             const ShardTable* existing) {
  if (staged.has_table_id() && (existing == nullptr || existing->id != staged.table_id())) {
    return wire::StaleTableError(staged.table().name());
  }
  if (existing == nullptr) return absl::OkStatus();
  if (staged.has_table_id() || staged.anything()) return CheckKeepsFreeze(spec, *existing);
  return absl::AlreadyExistsError(
      absl::StrFormat("table %s exists already", Quoted(existing->name())));
}

}  // namespace

StagedTableManager::StagedTableManager(CatalogCommitter& committer, NamespaceManager& namespaces)
    : committer_(committer), namespaces_(namespaces) {
  for (const std::shared_ptr<ShardTable>& table : committer_.catalog().StagedTables()) {
    if (table->stage == ShardTable::Stage::kStaged)
      leases_.Grant(table->generation, kInheritedLease);
  }
  for (const std::shared_ptr<ShardTable>& table : committer_.catalog().All()) {
    if (table->temporary) leases_.Grant(table->generation, kInheritedLease);
  }
  sweeper_.Start(kSweepInterval, [this] { DropAbandoned(); });
}

absl::StatusOr<v1::AddTableResponse> StagedTableManager::Add(const v1::AddTableRequest& request,
                                                             const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const TableSpec wanted, wire::FromProto(request.spec()));
  const TableSpec spec = WithSeed(wanted);
  const absl::MutexLock lock(&committer_.mutex());
  RB_RETURN_IF_ERROR(committer_.Finish(context));
  const Catalog& catalog = committer_.catalog();
  const std::string& ns = request.namespace_();
  // Publish decides, but the client should hear of a freeze before it fills the new table.
  if (const auto existing = catalog.FindByName(ns, spec.name);
      existing != nullptr && request.reset()) {
    RB_RETURN_IF_ERROR(CheckKeepsFreeze(spec, *existing));
  }
  const std::vector<std::shared_ptr<ShardTable>> all_staged = catalog.StagedTables();
  v1::AddTableResponse reply;
  v1::CatalogChange change;
  // An earlier attempt's table is still empty, but a restart may have stranded it on some shard.
  for (const std::shared_ptr<ShardTable>& staged : all_staged) {
    if (staged->id == request.id() && staged->ns == ns) change.add_dropped(staged->generation);
  }
  RB_RETURN_IF_ERROR(wire::CheckTableCount(all_staged.size() - change.dropped_size() + 1));
  if (change.dropped().empty()) {
    const UsageKey key = UsageKey::Of(spec.name, /*staged=*/true, request.temporary());
    RB_RETURN_IF_ERROR(namespaces_.CheckRoomFor(ns, spec, key, context));
  }
  const uint32_t generation = catalog.last_generation() + 1;
  *reply.mutable_table() = ShardTable(request.id(), generation, spec).ToEntry();
  reply.mutable_table()->set_namespace_(ns);
  reply.mutable_table()->set_draft(true);
  reply.mutable_table()->set_temporary(request.temporary());
  *change.add_added() = reply.table();
  RB_RETURN_IF_ERROR(committer_.Commit(std::move(change), context));
  leases_.Grant(generation, std::min(absl::Milliseconds(request.draft_lease_ms()), kLongestLease));
  return reply;
}

absl::StatusOr<v1::KeepDraftsResponse> StagedTableManager::Keep(
    const v1::KeepDraftsRequest& request, const net::CallContext& /*context*/) {
  for (const uint32_t generation : request.generations()) {
    if (committer_.catalog().Find(request.namespace_(), generation) != nullptr)
      leases_.Renew(generation);
  }
  return v1::KeepDraftsResponse();
}

absl::StatusOr<v1::PublishDraftsResponse> StagedTableManager::Publish(
    const v1::PublishDraftsRequest& request, const net::CallContext& context) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.drafts_size()));
  const absl::MutexLock lock(&committer_.mutex());
  RB_RETURN_IF_ERROR(committer_.Finish(context));
  const Catalog& catalog = committer_.catalog();
  v1::CatalogChange change;
  std::map<std::string, bool> replaces;  // By name.
  for (const Publication& staged : request.drafts()) {
    const absl::StatusOr<std::shared_ptr<ShardTable>> table = catalog.Find(staged.table());
    if (absl::IsNotFound(table.status())) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "table %s was given up while it was being filled, because a server restarted or this "
          "client fell silent: try again",
          Quoted(staged.table().name())));
    }
    RB_RETURN_IF_ERROR(table.status());
    if (!(*table)->is_staged()) return v1::PublishDraftsResponse();  // This is a repeat.
    const std::string& name = (*table)->spec.name;
    const std::shared_ptr<ShardTable> existing = catalog.FindByName((*table)->ns, name);
    if (!replaces.emplace(name, existing != nullptr).second) {
      return absl::InvalidArgumentError(absl::StrFormat("table %s comes twice", Quoted(name)));
    }
    RB_RETURN_IF_ERROR(CheckMayReplace(staged, (*table)->spec, existing.get()));
    if (existing != nullptr) change.add_dropped(existing->generation);
    if ((*table)->temporary) leases_.Grant((*table)->generation, kInheritedLease);
    change.add_published((*table)->generation);
  }
  if (replaces.empty()) return v1::PublishDraftsResponse();
  RB_RETURN_IF_ERROR(
      wire::CheckTableCount(catalog.All().size() + replaces.size() - change.dropped_size()));
  RB_RETURN_IF_ERROR(committer_.Commit(std::move(change), context));
  for (const auto& [name, replaced] : replaces) {
    Audit(request.drafts(0).table().namespace_(), context.caller,
          (replaced ? "replaced table " : "filled table ") + Quoted(name));
  }
  return v1::PublishDraftsResponse();
}

std::vector<uint32_t> StagedTableManager::Abandoned() {
  leases_.Expire();
  std::vector<uint32_t> abandoned;
  for (const std::shared_ptr<ShardTable>& staged : committer_.catalog().StagedTables()) {
    if (!leases_.Has(staged->generation)) abandoned.push_back(staged->generation);
  }
  for (const std::shared_ptr<ShardTable>& table : committer_.catalog().All()) {
    if (table->temporary && !leases_.Has(table->generation)) abandoned.push_back(table->generation);
  }
  return abandoned;
}

void StagedTableManager::DropAbandoned() {
  if (Abandoned().empty()) return;
  const net::CallContext context = {kSweepTimeout, [this] { return sweeper_.stopping(); }};
  const absl::MutexLock lock(&committer_.mutex());
  v1::CatalogChange change;
  for (const uint32_t generation : Abandoned()) change.add_dropped(generation);
  const int count = change.dropped_size();
  // While a server is away this fails, and is tried again.
  if (count > 0 && committer_.Commit(std::move(change), context).ok()) {
    LogInfo("dropped %d table(s) that were temporary or half filled, and whose clients had gone",
            count);
  }
}

}  // namespace rowbank::server
