// Changing the settings of a live table.
#include "core/log.h"
#include "core/policies.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "server/coordinator/catalog_manager.h"

namespace rowbank::server {

absl::StatusOr<v1::AddTableResponse> CatalogManager::Alter(const v1::AlterEntryRequest& request,
                                                           const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const Alteration alteration, wire::FromProto(request.alteration()));
  if (request.step() != 0) RB_RETURN_IF_ERROR(wire::CheckStep(request.step()));
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Finish(context));
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table,
                      first_.catalog().Find(request.table()));
  // The prune's result would not have the change.
  RB_RETURN_IF_ERROR(first_.catalog().CheckNotPruned(*table));
  const std::shared_ptr<const TableSpec> before = table->live();
  RB_ASSIGN_OR_RETURN(const TableSpec after, Altered(*before, alteration));
  v1::AddTableResponse reply;
  *reply.mutable_table() = table->ToEntry();
  if (after == *before) return reply;  // As in a repeat.

  *reply.mutable_table()->mutable_spec() = wire::ToProto(after);
  v1::CatalogChange change;
  *change.mutable_altered() = reply.table();
  change.set_altered_step(request.step());
  RB_RETURN_IF_ERROR(Decide(std::move(change), context));
  LogInfo("altered table %s: %s", Quoted(after.name), DescribeAlteration(*before, after));
  return reply;
}

}  // namespace rowbank::server
