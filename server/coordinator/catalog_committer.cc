#include "server/coordinator/catalog_committer.h"

#include <algorithm>
#include <utility>

#include "core/status.h"
#include "proto/rpcs.h"

namespace rowbank::server {
namespace {

// A change waits for the logs to be synced.
constexpr absl::Duration kChangeTimeout = absl::Seconds(20);

// A server of release 0.1.0 would take such a change for one in the default namespace, or skip it.
bool NeedsThisRelease(const v1::CatalogChange& change, const Catalog& catalog) {
  const auto in_namespace = [](const auto& entry) { return !entry.namespace_().empty(); };
  const std::shared_ptr<ShardTable> altered = catalog.Find(change.altered().generation());
  return change.has_quota() || in_namespace(change.added_snapshot()) ||
         std::ranges::any_of(change.added(), in_namespace) ||
         (altered != nullptr && altered->name() != change.altered().spec().name());
}

}  // namespace

absl::Status CatalogCommitter::Transact(const net::CallContext& context,
                                        absl::FunctionRef<absl::Status(v1::CatalogChange&)> work) {
  const absl::MutexLock lock(&mutex_);
  RB_RETURN_IF_ERROR(Finish(context));
  v1::CatalogChange change;
  RB_RETURN_IF_ERROR(work(change));
  return change.ByteSizeLong() == 0 ? absl::OkStatus() : Commit(std::move(change), context);
}

absl::Status CatalogCommitter::Finish(const net::CallContext& context) {
  RB_RETURN_IF_ERROR(first_.journal().CheckCurrent());
  return spread_ ? absl::OkStatus() : Spread(context);
}

absl::Status CatalogCommitter::Spread(const net::CallContext& context,
                                      std::span<const uint32_t> sealed) {
  v1::ChangeCatalogRequest request;
  request.set_cluster_id(cluster_id_);
  *request.mutable_change() = first_.catalog().last_change();
  request.mutable_sealed()->Add(sealed.begin(), sealed.end());
  // After a restart shard 0 may have replayed a change that it had not synced yet.
  if (!spread_) RB_RETURN_IF_ERROR(first_.journal().Sync());
  const ShardFanOut peers = FanOut();
  RB_RETURN_IF_ERROR(shards_.ChangeCatalog(peers.Here(request)));

  const auto ignore = [](size_t, const grpc::ByteBuffer&) { return absl::OkStatus(); };
  RB_RETURN_IF_ERROR(peers.Call(wire::kChangeCatalog, request, ignore, kChangeTimeout, context));
  spread_ = true;
  return absl::OkStatus();
}

absl::Status CatalogCommitter::Commit(v1::CatalogChange change, const net::CallContext& context) {
  if (NeedsThisRelease(change, catalog()) && !first_.journal().IsOnOneRelease()) {
    return absl::FailedPreconditionError(
        "namespaces, quotas and renames need every server of the cluster to be upgraded");
  }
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
