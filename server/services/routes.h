// How the services of this folder register their methods.
#pragma once

#include <cstddef>
#include <type_traits>

#include "absl/status/statusor.h"
#include "core/status.h"
#include "server/coordinator/coordinator.h"
#include "server/membership/membership.h"
#include "server/node/local_shards.h"
#include "server/node/prefetcher.h"
#include "server/node/snapshot_host.h"
#include "server/rpc/method_table.h"
#include "server/services/request_scope.h"
#include "server/services/shard_service.h"
#include "server/services/shared_regions.h"
#include "server/services/verify_service.h"

namespace rowbank::server {

// The objects that answer calls. They exist only once the server has joined its cluster.
struct Services {
  // Checks that a client's request is meant for this cluster, and confines it to the namespace of
  // its call. No handler may look into a request before this.
  template <typename Request>
  absl::Status Accept(Request& request, const Call& call) const {
    SetNamespace(request, call.caller().ns);
    if constexpr (requires { request.stamp(); }) {
      v1::WriteStamp& stamp = *request.mutable_stamp();
      stamp.set_client(ClientInNamespace(stamp.client(), call.caller().ns, secret));
    }
    return CheckCluster(request);
  }
  template <typename Request>
  absl::Status CheckCluster(const Request& request) const {
    if constexpr (requires { request.cluster_id(); }) {
      return shard_service.CheckCluster(request.cluster_id());
    } else {
      return absl::OkStatus();
    }
  }

  const Launch launch;
  const Traffic& traffic;
  Membership& membership;
  const MemoryPlan memory;
  const bool sync;
  const bool shares_memory;

  LocalShards& shards = membership.shards();
  // Every server of the cluster knows it, and no client does.
  const uint64_t secret = shards.directory().identities().front();
  const size_t max_row_entries = memory.max_row_entries;
  ShardService shard_service{shards, membership.cluster_id(), sync};
  SharedRegions shared_regions{shares_memory ? memory.shared_memory : 0};
  VerifyService verify_service{membership};
  Prefetcher prefetcher{memory.prefetch_queue};
  SnapshotHost snapshot_host{shards};
  Coordinator coordinator{shards, membership.peers(), snapshot_host, membership.cluster_id()};
};

// gRPC must know every method before the server listens, which is before the Services exist. So a
// handler is given them at each call, and takes one of two forms:
//
//   (Services&, Call&) -> StatusOr<grpc::ByteBuffer>       It decodes its request, and calls
//   Accept. (Services&, const Request&, Call&) -> StatusOr<Reply>  That has been done for it.
//
// It must outlive the RpcServer, and so must the table and the Services.
class Routes {
 public:
  // Has every service add its methods to `methods`.
  Routes(MethodTable& methods, Membership& membership);

  void StartServing(Services& services);

  const Lanes& lanes() const { return methods_.lanes(); }

  template <typename Rpc, typename Function>
  void Add(Rpc rpc, const Lane& lane, const Rule& rule, Function function) {
    methods_.Add(rpc, lane, rule, WithServices(rpc, rule.role, function));
  }
  // For a method that reads or writes shards, and may be repeated. Its call fails if this server
  // loses a shard meanwhile, since another primary may then be writing to the store.
  template <typename Rpc, typename Function>
  void AddOnShards(Rpc rpc, const Lane& lane, const Rule& rule, Function function) {
    methods_.Add(rpc, lane, rule, UnlessWithdrawn(WithServices(rpc, rule.role, function)));
  }

 private:
  template <typename Request, typename Reply, typename Function>
  Handler WithServices(wire::Rpc<Request, Reply> rpc, Role role, Function function) {
    if constexpr (std::is_invocable_v<Function, Services&, Call&>) {
      return [this, function](Call& call) { return function(*services_, call); };
    } else {
      return HandlerOf(
          rpc, [this, role, function](Request& request, Call& call) -> absl::StatusOr<Reply> {
            // What servers say to one another names its own namespaces.
            RB_RETURN_IF_ERROR(role == Role::kServer ? services_->CheckCluster(request)
                                                     : services_->Accept(request, call));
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
void AddClusterMethods(Routes& routes);
void AddServerMethods(Routes& routes);

// Answers GetStatus of server.proto, and the status page.
v1::ServerStatus GetStatus(Services& services, const Caller& caller);

}  // namespace rowbank::server
