#include "server/coordinator/catalog_manager.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "core/policies.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "server/coordinator/audit.h"

namespace rowbank::server {

absl::Status CheckMayRemove(const ShardTable& table) {
  // A model's own copy of a frozen table is frozen too.
  if (!table.live()->frozen || table.is_staged() || table.temporary) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "table %s is frozen, and cannot be reset, replaced or dropped until it is unfrozen",
      Quoted(table.name())));
}

absl::StatusOr<v1::FindTablesResponse> CatalogManager::Find(const v1::FindTablesRequest& request,
                                                            const net::CallContext& context) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.names_size()));
  const absl::MutexLock lock(&committer_.mutex());
  RB_RETURN_IF_ERROR(committer_.Finish(context));
  v1::FindTablesResponse reply;
  if (request.names().empty()) {
    for (const auto& table : committer_.catalog().All()) {
      if (table->ns == request.namespace_()) *reply.add_tables() = table->ToEntry();
    }
  }
  for (const std::string& name : request.names()) {
    const std::shared_ptr<ShardTable> table =
        committer_.catalog().FindByName(request.namespace_(), name);
    if (table == nullptr) return absl::NotFoundError("there is no table " + Quoted(name));
    *reply.add_tables() = table->ToEntry();
  }
  return reply;
}

absl::StatusOr<v1::AddTableResponse> CatalogManager::Add(const v1::AddTableRequest& request,
                                                         const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const TableSpec wanted, wire::FromProto(request.spec()));
  TableSpec spec = WithSeed(wanted);
  const absl::MutexLock lock(&committer_.mutex());
  RB_RETURN_IF_ERROR(committer_.Finish(context));
  if (spec.pattern) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "table %s: a sparse variable is created from its entries, not from a spec alone",
        Quoted(spec.name)));
  }
  spec.altered.clear();
  const Catalog& catalog = committer_.catalog();
  const std::shared_ptr<ShardTable> existing = catalog.FindByName(request.namespace_(), spec.name);
  v1::AddTableResponse reply;
  if (existing != nullptr && (!request.reset() || existing->id == request.id())) {
    RB_RETURN_IF_ERROR(CheckSameSpec(*existing->live(), wanted));
    *reply.mutable_table() = existing->ToEntry();
    return reply;
  }
  RB_RETURN_IF_ERROR(namespaces_.CheckRoomFor(
      request.namespace_(), spec, UsageKey::Of(spec.name, /*staged=*/false, /*temporary=*/false),
      context));
  RB_RETURN_IF_ERROR(existing == nullptr ? wire::CheckTableCount(catalog.All().size() + 1)
                                         : CheckMayRemove(*existing));

  *reply.mutable_table() = ShardTable(request.id(), catalog.last_generation() + 1, spec).ToEntry();
  reply.mutable_table()->set_namespace_(request.namespace_());
  v1::CatalogChange change;
  if (existing != nullptr) change.add_dropped(existing->generation);
  *change.add_added() = reply.table();
  RB_RETURN_IF_ERROR(committer_.Commit(std::move(change), context));
  Audit(request.namespace_(), context.caller,
        (existing != nullptr ? "reset table " : "created table ") + Quoted(spec.name));
  return reply;
}

absl::StatusOr<v1::RemoveTableResponse> CatalogManager::Remove(
    const v1::RemoveTableRequest& request, const net::CallContext& context) {
  const absl::MutexLock lock(&committer_.mutex());
  RB_RETURN_IF_ERROR(committer_.Finish(context));
  // If the table is gone already, this is a repeat.
  const std::shared_ptr<ShardTable> table =
      committer_.catalog().Find(request.table().namespace_(), request.table().generation());
  if (table != nullptr && table->id == request.table().id() &&
      (table->is_staged() || !request.only_draft())) {
    RB_RETURN_IF_ERROR(table->CheckName(request.table().name()));
    RB_RETURN_IF_ERROR(CheckMayRemove(*table));
    v1::CatalogChange change;
    change.add_dropped(table->generation);
    RB_RETURN_IF_ERROR(committer_.Commit(std::move(change), context));
    if (!table->is_staged())
      Audit(table->ns, context.caller, "dropped table " + Quoted(table->name()));
  }
  return v1::RemoveTableResponse();
}

absl::StatusOr<v1::AddTableResponse> CatalogManager::Alter(const v1::AlterEntryRequest& request,
                                                           const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const Alteration alteration, wire::FromProto(request.alteration()));
  if (alteration.optimizer) {
    return absl::InvalidArgumentError("malformed message: another optimizer needs a new table");
  }
  if (request.step() != 0) RB_RETURN_IF_ERROR(wire::CheckStep(request.step()));
  const absl::MutexLock lock(&committer_.mutex());
  RB_RETURN_IF_ERROR(committer_.Finish(context));
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table,
                      committer_.catalog().Find(request.table()));
  // Its replacement would not have the change.
  RB_RETURN_IF_ERROR(committer_.catalog().CheckNotHeld(*table));
  const std::shared_ptr<const TableSpec> before = table->live();
  RB_ASSIGN_OR_RETURN(const TableSpec after, Altered(*before, alteration));
  v1::AddTableResponse reply;
  *reply.mutable_table() = table->ToEntry();
  if (after == *before) return reply;  // As in a repeat.

  *reply.mutable_table()->mutable_spec() = wire::ToProto(after);
  reply.mutable_table()->set_settling(after.frozen &&
                                      (!before->frozen || reply.table().settling()));
  v1::CatalogChange change;
  *change.mutable_altered() = reply.table();
  change.set_altered_step(request.step());
  RB_RETURN_IF_ERROR(committer_.Commit(std::move(change), context));
  Audit(table->ns, context.caller,
        absl::StrFormat("altered table %s: %s", Quoted(after.name),
                        DescribeAlteration(*before, after)));
  return reply;
}

absl::StatusOr<v1::AddTableResponse> CatalogManager::Rename(const v1::RenameEntryRequest& request,
                                                            const net::CallContext& context) {
  const std::string& name = request.new_name();
  RB_RETURN_IF_ERROR(Validate({.name = name, .dim = 1}));
  const absl::MutexLock lock(&committer_.mutex());
  RB_RETURN_IF_ERROR(committer_.Finish(context));
  const Catalog& catalog = committer_.catalog();
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<ShardTable> table,
                      catalog.FindUnderAnyName(request.table()));
  v1::AddTableResponse reply;
  *reply.mutable_table() = table->ToEntry();
  const std::string old_name = table->name();
  if (old_name == name) return reply;  // As in a repeat.
  RB_RETURN_IF_ERROR(table->CheckName(request.table().name()));
  RB_RETURN_IF_ERROR(catalog.CheckNotHeld(*table));
  if (table->is_staged() || table->temporary) {
    return table->Annotate(
        absl::FailedPreconditionError("it is temporary, and belongs to the process that made it"));
  }
  if (catalog.FindByName(table->ns, name) != nullptr) {
    return absl::AlreadyExistsError(
        absl::StrFormat("table %s exists already: drop it or rename it first", Quoted(name)));
  }
  reply.mutable_table()->mutable_spec()->set_name(name);
  v1::CatalogChange change;
  *change.mutable_altered() = reply.table();
  RB_RETURN_IF_ERROR(committer_.Commit(std::move(change), context));
  Audit(table->ns, context.caller,
        absl::StrFormat("renamed table %s to %s", Quoted(old_name), Quoted(name)));
  return reply;
}

}  // namespace rowbank::server
