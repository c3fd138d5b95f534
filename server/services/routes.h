// Every RPC of the server: which lane admits it, and what answers it.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "core/thread_pool.h"
#include "rowbank/v1/rowbank.pb.h"
#include "server/config/memory_plan.h"
#include "server/coordinator/coordinator.h"
#include "server/gateway/gateway.h"
#include "server/node/data_directory.h"
#include "server/node/local_shards.h"
#include "server/node/prefetcher.h"
#include "server/rpc/budget.h"
#include "server/rpc/method.h"
#include "server/rpc/traffic.h"
#include "server/services/server_service.h"
#include "server/services/shard_service.h"
#include "server/services/verify_service.h"

namespace rowbank::server {

class Member;

// What answers the calls once the server has recovered and has met its peers.
struct Services {
  std::function<v1::ShardMap()> map;
  net::Dialer dialer;
  Member* member;  // Null without etcd.
  LocalShards& shards;
  ShardService shard_service;
  VerifyService verify_service;
  Gateway gateway;
  Prefetcher prefetcher;
  std::unique_ptr<SnapshotHost> snapshot_host;
  Coordinator coordinator;
};

// Calls wait only for lanes further down this list, so none can starve one that it needs: plain
// calls, catalog calls, the shards' own calls, the copies' calls. Thread-safe. It must outlive the
// RpcServer.
class Routes {
 public:
  // Each may move only to the next.
  enum class Stage { kRecovering, kMeeting, kServing };

  Routes(const Launch& launch, const MemoryPlan& memory, const Placement& placement,
         const DataDirectory& directory);

  std::vector<Method> Methods();
  Traffic& traffic() { return traffic_; }
  // Unavailable until it serves.
  absl::StatusOr<v1::ServerStatus> Status() const;

  void StartMeeting() { stage_ = Stage::kMeeting; }
  // `services` must outlive the RpcServer.
  void StartServing(Services& services);

 private:
  absl::Status Require(Stage stage) const;
  Handler WhenServing(Handler handler) const;
  // For a call that reads or writes shards here, and may be repeated.
  Handler OfShards(Handler handler) const;
  // Where such a call runs: with etcd it may wait for other servers.
  ThreadPool* ShardPool() { return placement_.on_etcd ? &shard_pool_ : nullptr; }
  template <typename Request, typename Reply, typename Part>
  Handler ToCoordinator(Part Coordinator::State::*part,
                        absl::StatusOr<Reply> (Part::*method)(const Request&,
                                                              const net::CallContext&));
  template <typename Request, typename Function>
  Handler OfCluster(Function function);
  template <typename Request, typename Reply>
  Handler ToCatalog(absl::StatusOr<Reply> (CatalogManager::*method)(const Request&,
                                                                    const net::CallContext&));
  template <typename Request, typename Reply>
  Handler ToGateway(absl::StatusOr<Reply> (Gateway::*method)(Request&, Call&));
  template <typename Request, typename Reply>
  Handler ToSnapshots(absl::StatusOr<Reply> (SnapshotLeader::*method)(const Request&,
                                                                      const net::CallContext&));
  template <typename Request, typename Reply>
  Handler ToSnapshots(absl::StatusOr<Reply> (SnapshotHost::*method)(const Request&));
  absl::StatusOr<v1::MeetResponse> Meet() const;
  std::vector<Method> TableMethods();
  std::vector<Method> SnapshotMethods();
  std::vector<Method> PolicyMethods();
  std::vector<Method> ChangeMethods();
  std::vector<Method> InspectionMethods();
  std::vector<Method> ClusterMethods();  // In routes_cluster.cc.

  const Launch launch_;
  const MemoryPlan memory_;
  const Placement& placement_;
  const DataDirectory& directory_;
  std::atomic<Stage> stage_ = Stage::kRecovering;
  Services* services_ = nullptr;  // Set before the stage is kServing.
  Traffic traffic_;

  Budget shard_calls_;
  Budget plain_requests_;
  Budget small_plain_calls_;
  Budget scans_;
  Budget catalog_calls_;
  Budget peer_calls_;
  Budget page_calls_;
  Budget replica_calls_;
  Budget lease_calls_;
  ThreadPool plain_pool_{32};
  ThreadPool scan_pool_{64};
  ThreadPool catalog_pool_{4};
  ThreadPool snapshot_pool_{2};
  ThreadPool cut_pool_{4};
  ThreadPool page_pool_{16};
  ThreadPool shard_pool_{64};
  ThreadPool replica_pool_{64};
  ThreadPool walk_pool_{(UsableCores() + 1) / 2};  // At a low priority.
};

}  // namespace rowbank::server
