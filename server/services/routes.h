// How the services that work on this server's shards register their methods.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "absl/status/statusor.h"
#include "core/status.h"
#include "server/coordinator/coordinator.h"
#include "server/membership/membership.h"
#include "server/node/local_shards.h"
#include "server/node/prefetcher.h"
#include "server/node/snapshot_host.h"
#include "server/rpc/method_table.h"
#include "server/services/shard_service.h"
#include "server/services/verify_service.h"

namespace rowbank::server {

// The objects that answer calls. They exist only once the server has joined its cluster.
struct Services {
  Services(Membership& membership, const ServerOptions& options, const MemoryPlan& memory);

  LocalShards& shards;
  const size_t max_row_entries;
  ShardService shard_service;
  VerifyService verify_service;
  Prefetcher prefetcher;
  SnapshotHost snapshot_host;
  Coordinator coordinator;
};

// gRPC must know every method before the server listens, which is before the Services exist. So a
// handler is given them at each call, and takes one of two forms:
//
//   (Services&, Call&) -> StatusOr<grpc::ByteBuffer>       It decodes and checks its request.
//   (Services&, const Request&, Call&) -> StatusOr<Reply>  The cluster's id has been checked.
//
// It must outlive the RpcServer, and so must the table and the Services.
class Routes {
 public:
  // Adds the methods of the shards and of the coordinator to `methods`.
  explicit Routes(MethodTable& methods);

  // Call it before MethodTable::StartServing.
  void Bind(Services& services) { services_ = &services; }

  const Lanes& lanes() const { return methods_.lanes(); }

  template <typename Rpc, typename Function>
  void Add(Rpc rpc, const Lane& lane, const Rule& rule, Function function) {
    methods_.Add(rpc, lane, rule, WithServices(rpc, function));
  }
  // For a method that reads or writes shards, and may be repeated. Its call fails if this server
  // loses a shard meanwhile, since another primary may then be writing to the store.
  template <typename Rpc, typename Function>
  void AddOnShards(Rpc rpc, const Lane& lane, const Rule& rule, Function function) {
    methods_.Add(rpc, lane, rule, UnlessWithdrawn(WithServices(rpc, function)));
  }

 private:
  template <typename Request, typename Reply, typename Function>
  Handler WithServices(wire::Rpc<Request, Reply> rpc, Function function) {
    if constexpr (std::is_invocable_v<Function, Services&, Call&>) {
      return [this, function](Call& call) { return function(*services_, call); };
    } else {
      return HandlerOf(rpc, [this, function](Request& request, Call& call) -> absl::StatusOr<Reply> {
        RB_RETURN_IF_ERROR(services_->shard_service.CheckCluster(request.cluster_id()));
        return function(*services_, request, call);
      });
    }
  }
  Handler UnlessWithdrawn(Handler handler);

  MethodTable& methods_;
  Services* services_ = nullptr;
};

// Each of these lies in the file of its service.
void AddShardMethods(Routes& routes);
void AddSparseMethods(Routes& routes);
void AddVerifyMethods(Routes& routes);
void AddNodeMethods(Routes& routes);
void AddCoordinatorMethods(Routes& routes);

}  // namespace rowbank::server
