#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "server/membership/membership.h"

namespace rowbank::server {

// For a lone server, or one that was started with --peers. Each shard has one replica, which never
// moves.
class FixedMembership final : public Membership {
 public:
  static absl::StatusOr<std::unique_ptr<Membership>> Create(const Host& host);

  absl::Status Recover() override;
  // At its first start, a server waits until every peer has told it the identities of its shards,
  // and records them. If the peers know other shards in this server's place, it has lost its data.
  // It then gets DataLoss, where it would otherwise serve trained rows as fresh ones.
  absl::Status Join(const std::function<bool()>& interrupted) override;

  absl::Status StartingError() const override;
  absl::StatusOr<v1::MeetResponse> Meet() const override;

  v1::ShardMap map() const override { return map_; }
  const net::Channels& peers() const override { return *peers_; }
  absl::StatusOr<ReplicaManager*> replicas() const override {
    return absl::FailedPreconditionError("it was not started with --etcd");
  }

  v1::ClusterStatus GetClusterStatus() const override;
  absl::StatusOr<v1::DrainServerResponse> DrainServer(
      const v1::DrainServerRequest& /*request*/) override {
    return CannotMove();
  }
  absl::StatusOr<v1::RebalanceResponse> Rebalance(
      const v1::RebalanceRequest& /*request*/) override {
    return CannotMove();
  }
  absl::StatusOr<v1::PromoteCopiesResponse> PromoteCopies(
      const v1::PromoteCopiesRequest& /*request*/) override {
    return CannotMove();
  }

 private:
  explicit FixedMembership(const Host& host) : Membership(host) {}

  static absl::Status CannotMove() {
    return absl::FailedPreconditionError(
        "shards move only in a cluster that was started with --etcd");
  }

  std::atomic<bool> recovered_ = false;
  v1::ShardMap map_;
  std::unique_ptr<net::Channels> peers_;
};

}  // namespace rowbank::server
