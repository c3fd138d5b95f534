// The methods that tell and change where the shards are, and those of replication.proto.
#include "core/namespaces.h"
#include "core/status.h"
#include "core/text.h"
#include "proto/frame.h"
#include "proto/rpcs.h"
#include "server/coordinator/audit.h"
#include "server/replication/replica_manager.h"
#include "server/services/routes.h"

namespace rowbank::server {
namespace {

v1::ShardMap GetShardMap(Services& services, const v1::GetShardMapRequest& /*request*/,
                         Call& call) {
  v1::ShardMap map = services.membership.map();
  map.set_namespace_(NamespaceName(call.caller().ns));
  return map;
}

absl::StatusOr<v1::ClusterStatus> GetClusterStatus(Services& services,
                                                   const v1::GetClusterStatusRequest& /*request*/,
                                                   Call& call) {
  if (!call.caller().confined) return services.membership.GetClusterStatus();
  return absl::PermissionDeniedError(
      "the cluster's status tells of all namespaces, and this token is confined to one");
}

template <typename Reply>
absl::StatusOr<Reply> Audited(absl::StatusOr<Reply> reply, const Call& call,
                              const std::string& what) {
  if (reply.ok()) Audit("", call.caller().name, what);
  return reply;
}

// Hands a primary's request to the follower of the shard that it names.
template <auto kMethod, typename Request>
absl::StatusOr<grpc::ByteBuffer> ToFollower(ReplicaManager& replicas,
                                            const grpc::ByteBuffer& bytes) {
  Request request;
  RB_RETURN_IF_ERROR(wire::Decode(bytes, request));
  RB_ASSIGN_OR_RETURN(FollowerRole* const follower, replicas.FindFollower(request.copy().shard()));
  RB_ASSIGN_OR_RETURN(const auto reply, (follower->*kMethod)(request));
  return wire::Encode(reply);
}

template <auto kMethod, typename Request>
absl::StatusOr<grpc::ByteBuffer> ToFollowerWithPayload(ReplicaManager& replicas,
                                                       const grpc::ByteBuffer& bytes) {
  wire::PayloadReader payload;
  Request request;
  RB_RETURN_IF_ERROR(payload.Open(bytes, request));
  RB_ASSIGN_OR_RETURN(FollowerRole* const follower, replicas.FindFollower(request.copy().shard()));
  RB_ASSIGN_OR_RETURN(const auto reply, (follower->*kMethod)(request, payload));
  return wire::Encode(reply);
}

absl::StatusOr<grpc::ByteBuffer> RenewLeases(ReplicaManager& replicas,
                                             const grpc::ByteBuffer& bytes) {
  v1::RenewRequest request;
  RB_RETURN_IF_ERROR(wire::Decode(bytes, request));
  replicas.context().registry.AwaitVersion(request.version(), absl::ZeroDuration());
  if (request.positions_size() != request.copies_size()) {
    return absl::InvalidArgumentError("malformed message: each copy needs a position");
  }
  v1::RenewResponse reply;
  reply.set_disk_full(!replicas.context().shards.environment().reserve().CheckRoom().ok());
  for (int i = 0; i < request.copies_size(); ++i) {
    const v1::CopyRef& copy = request.copies(i);
    RB_ASSIGN_OR_RETURN(FollowerRole* const follower, replicas.FindFollower(copy.shard()));
    reply.add_codes(static_cast<int>(follower->Renew(request, i).code()));
  }
  return wire::Encode(reply);
}

absl::StatusOr<grpc::ByteBuffer> DescribeCopies(ReplicaManager& replicas,
                                                const grpc::ByteBuffer& bytes) {
  v1::DescribeCopiesRequest request;
  RB_RETURN_IF_ERROR(wire::Decode(bytes, request));
  return wire::Encode(replicas.Describe(request));
}

}  // namespace

void AddClusterMethods(Routes& routes) {
  using enum Role;
  const Lanes& lanes = routes.lanes();
  routes.Add(wire::kGetShardMap, lanes.quick, kRead, GetShardMap);
  routes.Add(wire::kGetClusterStatus, lanes.cluster, kRead, GetClusterStatus);
  routes.Add(
      wire::kDrainServer, lanes.cluster, kAdmin, [](Services& s, const auto& asked, Call& call) {
        const char* const verb = asked.cancel() ? "stopped draining " : "began to drain ";
        return Audited(s.membership.DrainServer(asked), call, verb + Quoted(asked.address()));
      });
  routes.Add(
      wire::kRebalance, lanes.cluster, kAdmin, [](Services& s, const auto& asked, Call& call) {
        return Audited(s.membership.Rebalance(asked), call, "began to rebalance the cluster");
      });
  routes.Add(wire::kPromoteCopies, lanes.cluster, kAdmin,
             [](Services& s, const auto& asked, Call& call) {
               return Audited(s.membership.PromoteCopies(asked), call,
                              "promoted the latest copy of any shard that waited for servers");
             });

  using Function = absl::StatusOr<grpc::ByteBuffer> (*)(ReplicaManager&, const grpc::ByteBuffer&);
  const auto add = [&](auto rpc, const Lane& lane, Function function) {
    routes.Add(rpc, lane, kServer,
               [function](Services& s, Call& call) -> absl::StatusOr<grpc::ByteBuffer> {
                 RB_ASSIGN_OR_RETURN(ReplicaManager* const replicas, s.membership.replicas());
                 return function(*replicas, call.TakeRequest());
               });
  };
  add(wire::kRenew, lanes.lease, RenewLeases);
  add(wire::kDescribeCopies, lanes.replica_control, DescribeCopies);
  add(wire::kGreet, lanes.replica_control, ToFollower<&FollowerRole::Greet, v1::GreetRequest>);
  add(wire::kMirrorSnapshots, lanes.replica_control,
      ToFollower<&FollowerRole::MirrorSnapshots, v1::MirrorSnapshotsRequest>);
  add(wire::kInstall, lanes.replica_control,
      ToFollower<&FollowerRole::Install, v1::InstallRequest>);
  add(wire::kStage, lanes.replica_data,
      ToFollowerWithPayload<&FollowerRole::Stage, v1::StageRequest>);
  const Function append = ToFollowerWithPayload<&FollowerRole::Append, v1::AppendRequest>;
  add(wire::kAppend, lanes.replica_data, append);
  add(wire::kAppendLong, lanes.long_record, append);
}

}  // namespace rowbank::server
