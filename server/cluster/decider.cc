#include "server/cluster/decider.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/log.h"
#include "core/settings.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/convert.h"
#include "proto/protocol.h"

namespace rowbank::server {
namespace {

// Short, so that a client with little patience still learns which server is away.
constexpr absl::Duration kConnectTimeout = absl::Milliseconds(300);
// A change waits for the logs to be synced.
constexpr absl::Duration kChangeTimeout = absl::Seconds(20);

}  // namespace

absl::StatusOr<v1::FindTablesResponse> Decider::Find(const v1::FindTablesRequest& request,
                                                     const client::Patience& patience) {
  RB_RETURN_IF_ERROR(wire::CheckTableCount(request.names_size()));
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Finish(patience));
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

absl::StatusOr<v1::AddTableResponse> Decider::Add(const v1::AddTableRequest& request,
                                                  const client::Patience& patience) {
  RB_ASSIGN_OR_RETURN(TableSpec spec, wire::FromProto(request.spec()));
  spec = WithSeed(std::move(spec));
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Finish(patience));
  const Catalog& catalog = first_.catalog();
  const std::shared_ptr<ShardTable> existing = catalog.FindByName(spec.name);
  v1::AddTableResponse reply;
  if (existing != nullptr && (!request.reset() || existing->id == request.id())) {
    if (existing->spec != spec) {
      return absl::AlreadyExistsError(absl::StrFormat(
          "table %s exists with another spec: %s. Use the same spec to open it, or reset it",
          Quoted(spec.name), DescribeDifference(existing->spec, spec)));
    }
    *reply.mutable_table() = existing->ToEntry();
    return reply;
  }
  if (existing == nullptr) RB_RETURN_IF_ERROR(wire::CheckTableCount(catalog.size() + 1));

  *reply.mutable_table() = ShardTable(request.id(), catalog.last_generation() + 1, spec).ToEntry();
  v1::CatalogChange change;
  if (existing != nullptr) change.add_dropped(existing->generation);
  *change.add_added() = reply.table();
  RB_RETURN_IF_ERROR(Decide(std::move(change), patience));
  LogInfo("%s table %s", existing != nullptr ? "reset" : "created", Quoted(spec.name));
  return reply;
}

absl::StatusOr<v1::RemoveTableResponse> Decider::Remove(const v1::RemoveTableRequest& request,
                                                        const client::Patience& patience) {
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Finish(patience));
  // If the table is gone already, this is a repeat.
  if (const auto table = first_.catalog().Find(request.table()); table.ok()) {
    v1::CatalogChange change;
    change.add_dropped((*table)->generation);
    RB_RETURN_IF_ERROR(Decide(std::move(change), patience));
    LogInfo("dropped table %s", Quoted((*table)->spec.name));
  }
  return v1::RemoveTableResponse();
}

absl::Status Decider::Finish(const client::Patience& patience) {
  return spread_ ? absl::OkStatus() : Spread(patience);
}

absl::Status Decider::Spread(const client::Patience& patience) {
  v1::ChangeCatalogRequest request;
  request.set_cluster_id(cluster_id_);
  *request.mutable_change() = first_.catalog().last_change();
  // After a restart shard 0 may have replayed a change that it had not synced yet.
  if (!spread_) RB_RETURN_IF_ERROR(first_.store().log().Sync());
  RB_RETURN_IF_ERROR(shards_.ChangeCatalog(request.change()));

  const std::vector<int> others = placement_.OtherServers();
  if (!others.empty()) {
    client::Broadcast exchange(others, request,
                               [](size_t, const grpc::ByteBuffer&) { return absl::OkStatus(); });
    const auto gone = [&] { return !peers_.AreConnected(others) || patience.interrupted(); };
    absl::Status sent =
        peers_.AwaitConnected(others, {std::min(kConnectTimeout, patience.timeout)});
    if (sent.ok()) {
      // Half, so that the client hears in good time which server is silent.
      sent = peers_.Run(wire::kChangeCatalog, exchange,
                        {std::min(kChangeTimeout, patience.timeout / 2), gone});
    }
    // Without a message, so that the client keeps the cause that an earlier attempt gave.
    if (absl::IsCancelled(sent)) return absl::UnavailableError("");
    if (absl::IsDeadlineExceeded(sent)) return absl::UnavailableError(sent.message());
    RB_RETURN_IF_ERROR(sent);
  }
  spread_ = true;
  return absl::OkStatus();
}

absl::Status Decider::Decide(v1::CatalogChange change, const client::Patience& patience) {
  // Spreading the last change again finds out whether a server is away, while that changes nothing.
  RB_RETURN_IF_ERROR(Spread(patience));
  if (patience.interrupted()) return absl::UnavailableError("");
  change.set_version(first_.catalog().last_change().version() + 1);
  RB_RETURN_IF_ERROR(first_.ChangeCatalog(change));
  spread_ = false;
  return Spread(patience);
}

}  // namespace rowbank::server
