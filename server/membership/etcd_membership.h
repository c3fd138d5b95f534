#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "server/etcd/etcd.h"
#include "server/membership/membership.h"
#include "server/replication/replica_manager.h"

namespace rowbank::server {

// For a server that was started with --etcd. The cluster's state in etcd says where each shard's
// replicas are, and a ReplicaManager acts on it.
class EtcdMembership final : public Membership {
 public:
  EtcdMembership(const Host& host, std::unique_ptr<Etcd> etcd)
      : Membership(host), etcd_(std::move(etcd)) {}

  absl::Status Join(const std::function<bool()>& interrupted) override;
  void Start(const std::function<void()>& on_tick) override { replicas_->Start(on_tick); }
  void Leave() override;
  absl::Status Close() override;
  void Halt() override;
  absl::Status failure() const override;

  absl::Status StartingError() const override {
    return absl::UnavailableError("it is starting, or waiting for etcd");
  }
  absl::StatusOr<v1::MeetResponse> Meet() const override {
    return absl::FailedPreconditionError("it was started with --etcd");
  }

  v1::ShardMap map() const override { return replicas_->map(); }
  const net::Channels& peers() const override { return replicas_->peers(); }
  absl::StatusOr<ReplicaManager*> replicas() const override { return replicas_.get(); }
  absl::Status CheckReady() const override;
  void ReportReplication(v1::ServerStatus& out) const override;

  v1::ClusterStatus GetClusterStatus() const override;
  absl::StatusOr<v1::DrainServerResponse> DrainServer(
      const v1::DrainServerRequest& request) override;
  absl::StatusOr<v1::RebalanceResponse> Rebalance(const v1::RebalanceRequest& request) override;
  absl::StatusOr<v1::PromoteCopiesResponse> PromoteCopies(
      const v1::PromoteCopiesRequest& request) override;

 private:
  std::unique_ptr<Etcd> etcd_;                // Join hands it on.
  std::unique_ptr<ReplicaManager> replicas_;  // Null until Join has read the cluster's state.
};

}  // namespace rowbank::server
