#include "client/ops/temporary_snapshot.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "client/ops/snapshots.h"
#include "core/random.h"
#include "core/status.h"
#include "proto/protocol.h"

namespace rowbank::client {
namespace {

constexpr absl::Duration kRenewalInterval = absl::Seconds(15);
// Short, since the lease runs out anyway.
constexpr absl::Duration kReleaseTimeout = absl::Seconds(5);

}  // namespace

absl::StatusOr<std::unique_ptr<TemporarySnapshot>> TemporarySnapshot::Take(
    const Cluster& cluster, const char* purpose, std::vector<std::string> tables,
    const net::CallContext& context) {
  for (const std::string& table : tables) RB_RETURN_IF_ERROR(Validate({.name = table, .dim = 1}));
  v1::AddSnapshotRequest request = SnapshotRequest(absl::StrFormat("%s-%016x", purpose, RandomId()),
                                                   {.tables = std::move(tables)});
  request.set_request_id(RandomId());
  RB_RETURN_IF_ERROR(
      cluster.CallCoordinator(wire::kAddTemporarySnapshot, request, context).status());
  return std::unique_ptr<TemporarySnapshot>(
      new TemporarySnapshot(cluster, request.name(), request.request_id()));
}

TemporarySnapshot::TemporarySnapshot(const Cluster& cluster, std::string name, uint64_t request_id)
    : cluster_(cluster), name_(std::move(name)), request_id_(request_id) {
  renewal_.Start(kRenewalInterval, [this] {
    // A lease that is lost shows in the next read.
    FindSnapshot(cluster_, name_, {kRenewalInterval, [this] { return renewal_.stopping(); }})
        .IgnoreError();
  });
}

TemporarySnapshot::~TemporarySnapshot() {
  renewal_.Stop();
  v1::ReleaseSnapshotRequest request;
  request.set_request_id(request_id_);
  cluster_.CallCoordinator(wire::kReleaseSnapshot, request, {kReleaseTimeout}).IgnoreError();
}

absl::StatusOr<FoundTable> TemporarySnapshot::Open(const RemoteTable& table,
                                                   const net::CallContext& context) const {
  RB_ASSIGN_OR_RETURN(FoundTable found,
                      OpenSnapshotTable(cluster_, name_, table.spec().name, context));
  if (found.info.generation != table.generation()) return wire::StaleTableError(table.spec().name);
  return found;
}

absl::StatusOr<uint64_t> GetWriteMark(const Cluster& cluster, const net::CallContext& context) {
  RB_ASSIGN_OR_RETURN(const auto reply, cluster.CallCoordinator(wire::kGetWriteMark,
                                                                v1::WriteMarkRequest(), context));
  return reply.mark();
}

}  // namespace rowbank::client
