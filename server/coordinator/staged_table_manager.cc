// The life of a draft, as the CatalogManager sees it: added, kept, and then published or swept
// away.
#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/protocol.h"
#include "server/coordinator/catalog_manager.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kSweepInterval = absl::Seconds(1);
constexpr absl::Duration kSweepTimeout = absl::Seconds(20);
constexpr absl::Duration kLongestLease = absl::Hours(1);

using Publication = v1::PublishDraftsRequest::Draft;

// `existing` has the draft's name, or is null.
absl::Status CheckMayReplace(const Publication& draft, const ShardTable* existing) {
  if (draft.has_table_id() && (existing == nullptr || existing->id != draft.table_id())) {
    return wire::StaleTableError(draft.table().name());
  }
  if (existing == nullptr || draft.has_table_id() || draft.anything()) return absl::OkStatus();
  return absl::AlreadyExistsError(
      absl::StrFormat("table %s exists already", Quoted(existing->spec.name)));
}

}  // namespace

absl::StatusOr<v1::AddTableResponse> CatalogManager::AddDraft(const v1::AddTableRequest& request,
                                                              const TableSpec& spec,
                                                              const net::CallContext& context) {
  const Catalog& catalog = first_.catalog();
  const std::vector<std::shared_ptr<ShardTable>> drafts = catalog.StagedTables();
  v1::AddTableResponse reply;
  v1::CatalogChange change;
  // An earlier attempt's draft is still empty, but a restart may have stranded it on some shard.
  for (const std::shared_ptr<ShardTable>& draft : drafts) {
    if (draft->id == request.id()) change.add_dropped(draft->generation);
  }
  RB_RETURN_IF_ERROR(wire::CheckTableCount(drafts.size() - change.dropped_size() + 1));
  const uint32_t generation = catalog.last_generation() + 1;
  *reply.mutable_table() = ShardTable(request.id(), generation, spec).ToEntry();
  reply.mutable_table()->set_draft(true);
  *change.add_added() = reply.table();
  RB_RETURN_IF_ERROR(Decide(std::move(change), context));
  leases_.Grant(generation, std::min(absl::Milliseconds(request.draft_lease_ms()), kLongestLease));
  return reply;
}

absl::StatusOr<v1::KeepDraftsResponse> CatalogManager::Keep(const v1::KeepDraftsRequest& request,
                                                            const net::CallContext& /*context*/) {
  for (const uint32_t generation : request.generations()) leases_.Renew(generation);
  return v1::KeepDraftsResponse();
}

absl::StatusOr<v1::PublishDraftsResponse> CatalogManager::Publish(
    const v1::PublishDraftsRequest& request, const net::CallContext& context) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.drafts_size()));
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Finish(context));
  const Catalog& catalog = first_.catalog();
  v1::CatalogChange change;
  absl::flat_hash_set<std::string> names;
  for (const Publication& draft : request.drafts()) {
    const absl::StatusOr<std::shared_ptr<ShardTable>> table = catalog.Find(draft.table());
    if (absl::IsNotFound(table.status())) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "table %s was given up while it was being filled, because a server restarted or this "
          "client fell silent: try again",
          Quoted(draft.table().name())));
    }
    RB_RETURN_IF_ERROR(table.status());
    if (!(*table)->is_draft()) return v1::PublishDraftsResponse();  // This is a repeat.
    const std::string& name = (*table)->spec.name;
    if (!names.insert(name).second) {
      return absl::InvalidArgumentError(absl::StrFormat("table %s comes twice", Quoted(name)));
    }
    const std::shared_ptr<ShardTable> existing = catalog.FindByName(name);
    RB_RETURN_IF_ERROR(CheckMayReplace(draft, existing.get()));
    if (existing != nullptr) change.add_dropped(existing->generation);
    change.add_published((*table)->generation);
  }
  if (names.empty()) return v1::PublishDraftsResponse();
  RB_RETURN_IF_ERROR(
      wire::CheckTableCount(catalog.All().size() + names.size() - change.dropped_size()));
  RB_RETURN_IF_ERROR(Decide(std::move(change), context));
  for (const std::string& name : names) LogInfo("filled table %s", Quoted(name));
  return v1::PublishDraftsResponse();
}

std::vector<uint32_t> CatalogManager::AbandonedDrafts() {
  leases_.Expire();
  std::vector<uint32_t> abandoned;
  for (const std::shared_ptr<ShardTable>& draft : first_.catalog().StagedTables()) {
    if (!leases_.Has(draft->generation)) abandoned.push_back(draft->generation);
  }
  return abandoned;
}

void CatalogManager::Sweep() {
  const net::CallContext context = {kSweepTimeout, [this] { return stop_.HasBeenNotified(); }};
  while (!stop_.WaitForNotificationWithTimeout(kSweepInterval)) {
    if (AbandonedDrafts().empty()) continue;
    const absl::MutexLock lock(&mutex_);
    v1::CatalogChange change;
    for (const uint32_t generation : AbandonedDrafts()) change.add_dropped(generation);
    const int count = change.dropped_size();
    // While a server is away this fails, and is tried again.
    if (count > 0 && Decide(std::move(change), context).ok()) {
      LogInfo("dropped %d table(s) that had been left half filled", count);
    }
  }
}

void CatalogManager::StopSweeping() {
  if (!sweeper_.joinable()) return;
  stop_.Notify();
  sweeper_.join();
}

}  // namespace rowbank::server
