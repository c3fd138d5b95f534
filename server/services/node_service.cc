// The methods by which clients and the coordinator reach this server's shards for something other
// than lookups and writes: snapshots, inspection, changes and the catalog.
#include <algorithm>
#include <memory>
#include <utility>

#include "core/status.h"
#include "proto/rpcs.h"
#include "rowbank/v1/change_shards.pb.h"
#include "server/node/inspection.h"
#include "server/services/routes.h"
#include "server/shard/change_pages.h"
#include "storage/environment.h"

namespace rowbank::server {
namespace {

absl::StatusOr<v1::ChangeCatalogResponse> ChangeCatalog(Services& services,
                                                        const v1::ChangeCatalogRequest& request,
                                                        Call& /*call*/) {
  const bool names_first = request.shards().empty() ? services.shards.Served(0) != nullptr
                                                    : std::ranges::count(request.shards(), 0) > 0;
  if (names_first) return absl::InvalidArgumentError("shard 0 decides for itself");
  RB_RETURN_IF_ERROR(services.shards.ChangeCatalog(request));
  return v1::ChangeCatalogResponse();
}

absl::StatusOr<v1::WalkShardResponse> WalkInBackground(Services& services,
                                                       const v1::WalkShardRequest& request,
                                                       Call& call) {
  thread_local bool in_background = false;
  if (!std::exchange(in_background, true)) storage::Environment::EnterBackground("inspection");
  if (call.abandoned()) return absl::UnavailableError("it is stopping");
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, services.shards.Find(request.shard()));
  return WalkShard(*shard, request, call.time_left());
}

// Makes a handler of a function of the shard that the request names.
template <typename Request, typename Reply, typename Target>
auto ToNamedShard(absl::StatusOr<Reply> (*function)(Target&, const Request&)) {
  return [function](Services& services, const Request& request, Call&) -> absl::StatusOr<Reply> {
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, services.shards.Find(request.shard()));
    return function(*shard, request);
  };
}

}  // namespace

void AddNodeMethods(Routes& routes) {
  using enum Role;
  const Lanes& lanes = routes.lanes();
  routes.AddOnShards(wire::kChangeCatalog, lanes.peer, kServer, ChangeCatalog);
  routes.AddOnShards(wire::kReadChangePage, lanes.change_page, kRead, ToNamedShard(ReadChangePage));
  routes.AddOnShards(wire::kReadRowStates, lanes.row_states, kRead, ToNamedShard(ReadRowStates));
  routes.AddOnShards(wire::kWalkShard, lanes.walk, kRead, WalkInBackground);

  const auto add = [&](auto rpc, const Lane& lane, Role role, auto method) {
    routes.AddOnShards(rpc, lane, role, [method](Services& services, const auto& request, Call&) {
      return (services.snapshot_host.*method)(request);
    });
  };
  add(wire::kCountSnapshot, lanes.page, kRead, &SnapshotHost::Count);
  add(wire::kReadValues, lanes.page, kRead, &SnapshotHost::ReadValues);
  add(wire::kDiffRows, lanes.page, kRead, &SnapshotHost::Diff);
  add(wire::kCopyValues, lanes.page, kAdmin, &SnapshotHost::CopyValues);
  add(wire::kLoadValues, lanes.page, kAdmin, &SnapshotHost::LoadValues);
  add(wire::kHoldTable, lanes.page, kAdmin, &SnapshotHost::Hold);
  add(wire::kSurvey, lanes.peer, kServer, &SnapshotHost::Survey);
  add(wire::kCut, lanes.peer, kServer, &SnapshotHost::Cut);
  add(wire::kKeepCut, lanes.peer, kServer, &SnapshotHost::KeepCut);
  add(wire::kSweepSnapshots, lanes.peer, kServer, &SnapshotHost::Sweep);
}

}  // namespace rowbank::server
