// The routes of cluster.proto and replication.proto.
#include <algorithm>

#include "proto/replication_protocol.h"
#include "server/services/cluster_service.h"
#include "server/services/replication_service.h"
#include "server/services/routes.h"

namespace rowbank::server {
namespace {

// What a request may have besides its payload. The longest is a list of files.
constexpr size_t kFieldBytes = size_t{256} << 10;
// For each entry of a sparse variable's longest row: its column, its value and its state.
constexpr size_t kLongRecordBytes = 20;

}  // namespace

std::vector<Method> Routes::ClusterMethods() {
  const auto lane = [](Budget& budget, size_t bytes, ThreadPool* pool) {
    return Lane{&budget, bytes, bytes, pool, /*keeps_only_request=*/true};
  };
  const Lane plain = lane(small_plain_calls_, kFieldBytes, &plain_pool_);
  const Lane lease = lane(lease_calls_, kFieldBytes, nullptr);
  const Lane control = lane(lease_calls_, kFieldBytes, &replica_pool_);
  const Lane bulk = lane(replica_calls_, wire::kMaxShippedBytes + kFieldBytes, &replica_pool_);
  const size_t longest = 4 * wire::kMaxShippedBytes + kLongRecordBytes * memory_.max_row_entries;
  // gRPC takes requests up to the largest of any lane, so this one counts only where it is used.
  const Lane long_record =
      placement_.on_etcd ? lane(replica_calls_, longest, &replica_pool_) : bulk;

  const auto to_member = [this](auto function) {
    return WhenServing([this, function](Call& call) -> absl::StatusOr<grpc::ByteBuffer> {
      if (services_->member != nullptr) return function(*services_->member, call.TakeRequest());
      return absl::FailedPreconditionError("it was not started with --etcd");
    });
  };
  const auto status = [this](v1::GetClusterStatusRequest&, Call&) {
    return absl::StatusOr<v1::ClusterStatus>(
        services_->member != nullptr ? StatusOfCluster(*services_->member)
                                     : StatusOfFixedCluster(services_->map(), services_->dialer));
  };
  const auto drain = [this](const v1::DrainServerRequest& request, Call&) {
    return DrainServer(services_->member, request);
  };
  const auto rebalance = [this](const v1::RebalanceRequest& request, Call&) {
    return Rebalance(services_->member, request);
  };
  const auto promote = [this](const v1::PromoteCopiesRequest&, Call&) {
    return PromoteCopies(services_->member);
  };
  return {
      {wire::kGetClusterStatus, plain, WhenServing(Typed<v1::GetClusterStatusRequest>(status))},
      {wire::kDrainServer, plain, WhenServing(Typed<v1::DrainServerRequest>(drain))},
      {wire::kRebalance, plain, WhenServing(Typed<v1::RebalanceRequest>(rebalance))},
      {wire::kPromoteCopies, plain, WhenServing(Typed<v1::PromoteCopiesRequest>(promote))},

      {wire::kRenew, lease, to_member(Renew)},
      {wire::kDescribeCopies, control, to_member(DescribeCopies)},
      {wire::kGreet, control, to_member(Greet)},
      {wire::kMirrorSnapshots, control, to_member(MirrorSnapshots)},
      {wire::kInstall, control, to_member(Install)},
      {wire::kAppend, bulk, to_member(Append)},
      {wire::kAppendLong, long_record, to_member(Append)},
      {wire::kStage, bulk, to_member(server::Stage)},
  };
}

}  // namespace rowbank::server
