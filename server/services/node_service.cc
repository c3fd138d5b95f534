// The methods by which clients and the coordinator reach this server's shards for something other
// than lookups and writes: snapshots, inspection, changes and the catalog.
#include <algorithm>
#include <memory>
#include <type_traits>

#include "core/status.h"
#include "proto/rpcs.h"
#include "rowbank/v1/change_shards.pb.h"
#include "server/node/inspection.h"
#include "server/search/search_shard.h"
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
  storage::Environment::EnterBackground("inspection");
  if (call.abandoned()) return absl::UnavailableError("it is stopping");
  RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> shard, services.shards.Find(request.shard()));
  return WalkShard(*shard, request, call.time_left());
}

// Returns `read(shard, snapshot)` for the shard and the snapshot, if any, that the request names.
template <typename Request, typename Read>
auto ReadNamedTable(Services& services, const Request& request, const Read& read) {
  std::invoke_result_t<Read, Shard&, ShardSnapshot*> reply;
  const absl::StatusOr<std::shared_ptr<Shard>> shard = services.shards.Find(request.shard());
  const absl::Status opened =
      !shard.ok()
          ? shard.status()
          : services.snapshot_host.Read(**shard, request.table(), [&](ShardSnapshot* snapshot) {
              reply = read(**shard, snapshot);
              return reply.status();
            });
  if (!opened.ok()) reply = opened;
  return reply;
}

absl::StatusOr<v1::InspectRowsResponse> ReadStates(Services& services,
                                                   const v1::ReadRowStatesRequest& request,
                                                   Call& /*call*/) {
  return ReadNamedTable(services, request, [&](Shard& shard, ShardSnapshot* snapshot) {
    return ReadRowStates(shard, snapshot, request);
  });
}

absl::StatusOr<v1::SearchShardResponse> SearchInBackground(Services& services,
                                                           const v1::SearchShardRequest& request,
                                                           Call& call) {
  storage::Environment::EnterBackground("search");
  if (call.abandoned()) return absl::UnavailableError("it is stopping");
  if (call.cancelled()) return absl::CancelledError("the client has gone");
  return ReadNamedTable(services, request, [&](Shard& shard, ShardSnapshot* snapshot) {
    return SearchShard(shard, snapshot, request, call.time_left());
  });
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
  routes.AddOnShards(wire::kReadRowStates, lanes.row_states, kRead, ReadStates);
  routes.AddOnShards(wire::kWalkShard, lanes.walk, kRead, WalkInBackground);
  routes.AddOnShards(wire::kSearchShard, lanes.search, kRead, SearchInBackground);
  routes.AddOnShards(wire::kShareUsage, lanes.quick, kServer,
                     [](Services& services, const v1::ShareUsageRequest& request, Call&) {
                       return services.shards.ShareUsage(request);
                     });

  const auto add = [&](auto rpc, const Lane& lane, Role role, auto method) {
    routes.AddOnShards(rpc, lane, role, [method](Services& services, const auto& request, Call&) {
      return (services.snapshot_host.*method)(request);
    });
  };
  add(wire::kCountSnapshot, lanes.page, kRead, &SnapshotHost::Count);
  add(wire::kReadValues, lanes.page, kRead, &SnapshotHost::ReadValues);
  add(wire::kDiffRows, lanes.page, kRead, &SnapshotHost::Diff);
  add(wire::kCopyValues, lanes.page, kOwner, &SnapshotHost::CopyValues);
  add(wire::kLoadValues, lanes.page, kOwner, &SnapshotHost::LoadValues);
  add(wire::kHoldTable, lanes.page, kOwner, &SnapshotHost::Hold);
  add(wire::kSurvey, lanes.peer, kServer, &SnapshotHost::Survey);
  add(wire::kCut, lanes.peer, kServer, &SnapshotHost::Cut);
  add(wire::kKeepCut, lanes.peer, kServer, &SnapshotHost::KeepCut);
  add(wire::kSweepSnapshots, lanes.peer, kServer, &SnapshotHost::Sweep);
}

}  // namespace rowbank::server
