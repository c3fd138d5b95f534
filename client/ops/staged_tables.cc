#include "client/ops/staged_tables.h"

#include <utility>

#include "client/engine/outcome.h"
#include "core/clock.h"
#include "core/random.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/protocol.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::client {
namespace {

// Short, since the leases run out anyway.
constexpr absl::Duration kDropTimeout = absl::Seconds(2);

}  // namespace

StagedTables::StagedTables(Cluster& cluster, absl::Duration lease)
    : cluster_(cluster), lease_(lease) {
  renewal_.Start(lease / 8, [this] { RenewLeases(); });
}

StagedTables::~StagedTables() {
  renewal_.Stop();
  const absl::Time give_up = SteadyNow() + kDropTimeout;
  const net::CallContext context = {kDropTimeout, [give_up] { return SteadyNow() > give_up; }};
  for (const Entry& entry : entries()) {
    v1::RemoveTableRequest request;
    entry.table->FillRef(*request.mutable_table());
    request.set_only_draft(true);
    const auto dropped = cluster_.CallCoordinator(wire::kRemoveTable, request, context);
    if (!dropped.ok() || context.interrupted()) break;
  }
}

absl::StatusOr<std::shared_ptr<RemoteTable>> StagedTables::Add(const TableSpec& spec,
                                                               Replaces replaces,
                                                               const net::CallContext& context,
                                                               bool temporary) {
  RB_RETURN_IF_ERROR(Validate(spec));
  v1::AddTableRequest request;
  request.set_id(RandomId());
  *request.mutable_spec() = wire::ToProto(spec);
  // So that a client which may not replace a table hears so before it fills the new one.
  request.set_reset(replaces.anything || replaces.table_id.has_value());
  request.set_temporary(temporary);
  request.set_draft_lease_ms(absl::ToInt64Milliseconds(lease_));
  const auto reply = cluster_.CallCoordinator(wire::kAddTable, request, context);
  RB_RETURN_IF_ERROR(Prefixed("table " + Quoted(spec.name), reply.status()));
  RB_ASSIGN_OR_RETURN(FoundTable found, cluster_.Adopt(reply->table()));
  if (temporary) cluster_.uses().KeepTemporary(found.table->generation());
  const absl::MutexLock lock(&mutex_);
  entries_.push_back({found.table, replaces});
  return std::move(found.table);
}

absl::Status StagedTables::Publish(const net::CallContext& context) {
  v1::PublishDraftsRequest request;
  for (const auto& [table, replaces] : entries()) {
    v1::PublishDraftsRequest::Draft& staged = *request.add_drafts();
    table->FillRef(*staged.mutable_table());
    if (replaces.anything) staged.set_anything(true);
    if (replaces.table_id) staged.set_table_id(*replaces.table_id);
  }
  const absl::Status published =
      cluster_.CallCoordinator(wire::kPublishDrafts, request, context).status();
  if (absl::IsDeadlineExceeded(published) || absl::IsCancelled(published)) {
    return WithOutcome(
        Prefixed("the last step has been done for all tables or for none", published),
        WriteOutcome::kUnknown);
  }
  RB_RETURN_IF_ERROR(published);
  const absl::MutexLock lock(&mutex_);
  entries_.clear();
  return absl::OkStatus();
}

std::vector<StagedTables::Entry> StagedTables::entries() const {
  const absl::MutexLock lock(&mutex_);
  return entries_;
}

void StagedTables::RenewLeases() {
  const net::CallContext context = {lease_ / 4, [this] { return renewal_.stopping(); }};
  v1::KeepDraftsRequest request;
  for (const Entry& entry : entries()) request.add_generations(entry.table->generation());
  // A lease that is lost shows in the next write, or in Publish.
  cluster_.CallCoordinator(wire::kKeepDrafts, request, context).IgnoreError();
}

}  // namespace rowbank::client
