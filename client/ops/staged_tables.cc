#include "client/engine/staged_tables.h"

#include <utility>

#include "client/engine/outcome.h"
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
    : cluster_(cluster), lease_(lease), keeper_(&StagedTables::KeepLeases, this) {}

StagedTables::~StagedTables() {
  stop_.Notify();
  keeper_.join();
  const absl::Time give_up = absl::Now() + kDropTimeout;
  const net::CallContext context = {kDropTimeout, [give_up] { return absl::Now() > give_up; }};
  for (const Draft& draft : drafts()) {
    v1::RemoveTableRequest request;
    request.set_cluster_id(cluster_.map().cluster_id);
    draft.table->FillRef(*request.mutable_table());
    request.set_only_draft(true);
    v1::RemoveTableResponse reply;
    const absl::Status dropped = cluster_.channels().Call(
        Cluster::kCoordinatorShard, wire::kRemoveTable, request, reply, context);
    if (!dropped.ok() || context.interrupted()) break;
  }
}

absl::StatusOr<std::shared_ptr<RemoteTable>> StagedTables::Add(const TableSpec& spec,
                                                               Replaces replaces,
                                                               const net::CallContext& context) {
  RB_RETURN_IF_ERROR(Validate(spec));
  v1::AddTableRequest request;
  request.set_cluster_id(cluster_.map().cluster_id);
  request.set_id(RandomId());
  *request.mutable_spec() = wire::ToProto(spec);
  // So that a client which may not replace a table hears so before it fills the draft.
  request.set_reset(replaces.anything || replaces.table_id.has_value());
  request.set_draft_lease_ms(absl::ToInt64Milliseconds(lease_));
  v1::AddTableResponse reply;
  RB_RETURN_IF_ERROR(Prefixed("table " + Quoted(spec.name),
                              cluster_.channels().Call(Cluster::kCoordinatorShard, wire::kAddTable,
                                                       request, reply, context)));
  RB_ASSIGN_OR_RETURN(FoundTable found, cluster_.Adopt(reply.table()));
  const absl::MutexLock lock(&mutex_);
  drafts_.push_back({found.table, replaces});
  return std::move(found.table);
}

absl::Status StagedTables::Publish(const net::CallContext& context) {
  v1::PublishDraftsRequest request;
  request.set_cluster_id(cluster_.map().cluster_id);
  for (const auto& [table, replaces] : drafts()) {
    v1::PublishDraftsRequest::Draft& draft = *request.add_drafts();
    table->FillRef(*draft.mutable_table());
    if (replaces.anything) draft.set_anything(true);
    if (replaces.table_id) draft.set_table_id(*replaces.table_id);
  }
  v1::PublishDraftsResponse reply;
  const absl::Status published = cluster_.channels().Call(
      Cluster::kCoordinatorShard, wire::kPublishDrafts, request, reply, context);
  if (absl::IsDeadlineExceeded(published) || absl::IsCancelled(published)) {
    return WithOutcome(
        Prefixed("the last step has been done for all tables or for none", published),
        WriteOutcome::kUnknown);
  }
  RB_RETURN_IF_ERROR(published);
  const absl::MutexLock lock(&mutex_);
  drafts_.clear();
  return absl::OkStatus();
}

std::vector<StagedTables::Draft> StagedTables::drafts() const {
  const absl::MutexLock lock(&mutex_);
  return drafts_;
}

void StagedTables::KeepLeases() {
  const net::CallContext context = {lease_ / 4, [this] { return stop_.HasBeenNotified(); }};
  while (!stop_.WaitForNotificationWithTimeout(lease_ / 8)) {
    v1::KeepDraftsRequest request;
    request.set_cluster_id(cluster_.map().cluster_id);
    for (const Draft& draft : drafts()) request.add_generations(draft.table->generation());
    v1::KeepDraftsResponse reply;
    // A lease that is lost shows in the next write, or in Publish.
    cluster_.channels()
        .Call(Cluster::kCoordinatorShard, wire::kKeepDrafts, request, reply, context)
        .IgnoreError();
  }
}

}  // namespace rowbank::client
