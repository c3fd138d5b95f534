#include "server/coordinator/catalog_manager.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/log.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "server/coordinator/peers.h"

namespace rowbank::server {
namespace {

// A change waits for the logs to be synced.
constexpr absl::Duration kChangeTimeout = absl::Seconds(20);
// For a draft that was begun under another primary.
constexpr absl::Duration kInheritedLease = absl::Seconds(60);

}  // namespace

CatalogManager::CatalogManager(LocalShards& shards, Shard& first, const net::Channels& peers,
                               uint64_t cluster_id)
    : shards_(shards), first_(first), peers_(peers), cluster_id_(cluster_id) {
  for (const std::shared_ptr<ShardTable>& draft : first_.catalog().StagedTables()) {
    if (draft->stage == ShardTable::Stage::kDraft)
      leases_.Grant(draft->generation, kInheritedLease);
  }
  sweeper_ = std::thread(&CatalogManager::Sweep, this);
}

CatalogManager::~CatalogManager() { StopSweeping(); }

absl::StatusOr<v1::FindTablesResponse> CatalogManager::Find(const v1::FindTablesRequest& request,
                                                            const net::CallContext& context) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.names_size()));
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Finish(context));
  v1::FindTablesResponse reply;
  if (request.names().empty()) {
    for (const auto& table : first_.catalog().All()) *reply.add_tables() = table->ToEntry();
  }
  for (const std::string& name : request.names()) {
    const std::shared_ptr<ShardTable> table = first_.catalog().FindByName(name);
    if (table == nullptr) return absl::NotFoundError("there is no table " + Quoted(name));
    *reply.add_tables() = table->ToEntry();
  }
  return reply;
}

absl::StatusOr<v1::AddTableResponse> CatalogManager::Add(const v1::AddTableRequest& request,
                                                         const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const TableSpec wanted, wire::FromProto(request.spec()));
  TableSpec spec = WithSeed(wanted);
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Finish(context));
  if (request.draft_lease_ms() > 0) return AddDraft(request, spec, context);
  if (spec.pattern) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "table %s: a sparse variable is created from its entries, not from a spec alone",
        Quoted(spec.name)));
  }
  spec.altered.clear();
  const Catalog& catalog = first_.catalog();
  const std::shared_ptr<ShardTable> existing = catalog.FindByName(spec.name);
  v1::AddTableResponse reply;
  if (existing != nullptr && (!request.reset() || existing->id == request.id())) {
    RB_RETURN_IF_ERROR(CheckSameSpec(*existing->live(), wanted));
    *reply.mutable_table() = existing->ToEntry();
    return reply;
  }
  if (existing == nullptr) RB_RETURN_IF_ERROR(wire::CheckTableCount(catalog.All().size() + 1));

  *reply.mutable_table() = ShardTable(request.id(), catalog.last_generation() + 1, spec).ToEntry();
  v1::CatalogChange change;
  if (existing != nullptr) change.add_dropped(existing->generation);
  *change.add_added() = reply.table();
  RB_RETURN_IF_ERROR(Decide(std::move(change), context));
  LogInfo("%s table %s", existing != nullptr ? "reset" : "created", Quoted(spec.name));
  return reply;
}

absl::StatusOr<v1::RemoveTableResponse> CatalogManager::Remove(
    const v1::RemoveTableRequest& request, const net::CallContext& context) {
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Finish(context));
  // If the table is gone already, this is a repeat.
  const std::shared_ptr<ShardTable> table = first_.catalog().Find(request.table().generation());
  if (table != nullptr && table->id == request.table().id() &&
      (table->is_draft() || !request.only_draft())) {
    v1::CatalogChange change;
    change.add_dropped(table->generation);
    RB_RETURN_IF_ERROR(Decide(std::move(change), context));
    if (!table->is_draft()) LogInfo("dropped table %s", Quoted(table->spec.name));
  }
  return v1::RemoveTableResponse();
}

absl::Status CatalogManager::Transact(const net::CallContext& context,
                                      absl::FunctionRef<absl::Status(v1::CatalogChange&)> work) {
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Finish(context));
  v1::CatalogChange change;
  RB_RETURN_IF_ERROR(work(change));
  return change.ByteSizeLong() == 0 ? absl::OkStatus() : Decide(std::move(change), context);
}

absl::Status CatalogManager::Finish(const net::CallContext& context) {
  RB_RETURN_IF_ERROR(first_.journal().CheckCurrent());
  return spread_ ? absl::OkStatus() : Spread(context);
}

absl::Status CatalogManager::Spread(const net::CallContext& context,
                                    std::span<const uint32_t> sealed) {
  v1::ChangeCatalogRequest request;
  request.set_cluster_id(cluster_id_);
  *request.mutable_change() = first_.catalog().last_change();
  request.mutable_sealed()->Add(sealed.begin(), sealed.end());
  // After a restart shard 0 may have replayed a change that it had not synced yet.
  if (!spread_) RB_RETURN_IF_ERROR(first_.journal().Sync());
  const Peers peers(shards_, peers_);
  RB_RETURN_IF_ERROR(shards_.ChangeCatalog(peers.Here(request)));

  const auto ignore = [](size_t, const grpc::ByteBuffer&) { return absl::OkStatus(); };
  RB_RETURN_IF_ERROR(peers.Call(wire::kChangeCatalog, request, ignore, kChangeTimeout, context));
  spread_ = true;
  return absl::OkStatus();
}

absl::Status CatalogManager::Decide(v1::CatalogChange change, const net::CallContext& context) {
  // Spreading the last change again finds out whether a server is away, while that changes nothing.
  RB_RETURN_IF_ERROR(
      Spread(context, {change.published().data(), static_cast<size_t>(change.published_size())}));
  if (context.interrupted()) return absl::UnavailableError("");
  change.set_version(first_.catalog().last_change().version() + 1);
  spread_ = false;
  RB_RETURN_IF_ERROR(first_.ChangeCatalog(change));
  return Spread(context);
}

}  // namespace rowbank::server
