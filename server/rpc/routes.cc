#include "server/rpc/routes.h"

#include <string>
#include <utility>

#include "proto/protocol.h"

namespace rowbank::server {
namespace {

using client::WriteKind;

// For calls that carry no rows. The longest is a list of every table's name.
constexpr size_t kSmallCallBytes = size_t{5} << 18;
constexpr size_t kSmallCallsAtOnce = 8;
// A message as it arrived and as one piece, or its log record.
constexpr size_t kShardCallBytes = 2 * wire::kMaxMessageWeight;

std::string Plain(const char* name) { return std::string("/rowbank.v1.Rowbank/") + name; }

Lane SmallLane(Budget& budget, ThreadPool* pool) {
  return {&budget, kSmallCallBytes, kSmallCallBytes, pool, /*keeps_only_request=*/true};
}

}  // namespace

Routes::Routes(const MemoryPlan& memory, const Placement& placement, const DataDirectory& directory)
    : memory_(memory),
      placement_(placement),
      directory_(directory),
      shard_calls_(memory.shard_calls),
      plain_requests_(memory.plain_requests),
      small_plain_calls_(kSmallCallsAtOnce * kSmallCallBytes),
      catalog_calls_(kSmallCallsAtOnce * kSmallCallBytes),
      peer_calls_(kSmallCallsAtOnce * kSmallCallBytes) {}

void Routes::StartServing(Services& services) {
  services_ = &services;
  stage_ = Stage::kServing;
}

absl::Status Routes::Require(Stage stage) const {
  const Stage now = stage_;
  if (now >= stage) return absl::OkStatus();
  return absl::UnavailableError(now == Stage::kRecovering
                                    ? "it is starting"
                                    : "it is waiting to meet the other servers of --peers");
}

Handler Routes::WhenServing(Handler handler) const {
  return [this, handler = std::move(handler)](Call& call) -> absl::StatusOr<grpc::ByteBuffer> {
    RB_RETURN_IF_ERROR(Require(Stage::kServing));
    return handler(call);
  };
}

template <typename Request, typename Function>
Handler Routes::OfCluster(Function function) {
  return WhenServing(Typed<Request>(
      [this, function](Request& request, Call& call) -> decltype(function(request, call)) {
        RB_RETURN_IF_ERROR(services_->shard_service.CheckCluster(request.cluster_id()));
        return function(request, call);
      }));
}

template <typename Request, typename Reply>
Handler Routes::ToDecider(absl::StatusOr<Reply> (Decider::*method)(const Request&,
                                                                   const client::Patience&)) {
  return OfCluster<Request>(
      [this, method](const Request& request, Call& call) -> absl::StatusOr<Reply> {
        if (services_->decider == nullptr) return absl::InvalidArgumentError("shard 0 is not here");
        return (*services_->decider.*method)(request, PatienceOf(call));
      });
}

template <typename Request, typename Reply>
Handler Routes::ToGateway(absl::StatusOr<Reply> (Gateway::*method)(Request&, Call&)) {
  return WhenServing(Typed<Request>([this, method](Request& request, Call& call) {
    return (services_->gateway.*method)(request, call);
  }));
}

absl::StatusOr<v1::MeetResponse> Routes::Meet() const {
  RB_RETURN_IF_ERROR(Require(Stage::kMeeting));
  v1::MeetResponse reply;
  reply.set_server_index(placement_.self);
  reply.set_server_count(placement_.size());
  for (const uint64_t identity : directory_.identities()) reply.add_identities(identity);
  return reply;
}

std::vector<Method> Routes::Methods() {
  const Lane plain = {&plain_requests_, memory_.max_plain_call, memory_.max_plain_call,
                      &plain_pool_,
                      /*keeps_only_request=*/true};
  const Lane small_plain = SmallLane(small_plain_calls_, &plain_pool_);
  const Lane scan = SmallLane(small_plain_calls_, &scan_pool_);
  const Lane catalog = SmallLane(catalog_calls_, &catalog_pool_);
  const Lane shard = {&shard_calls_, kShardCallBytes, kShardCallBytes};
  const Lane quick = SmallLane(peer_calls_, nullptr);

  const auto scan_rows = [this](Call& call) -> absl::StatusOr<grpc::ByteBuffer> {
    v1::ScanRowsRequest request;
    RB_RETURN_IF_ERROR(wire::Decode(call.TakeRequest(), request));
    RB_RETURN_IF_ERROR(services_->gateway.ScanRows(request, call));
    return grpc::ByteBuffer();
  };
  const auto get_shard_map = [this](v1::GetShardMapRequest&, Call&) {
    return absl::StatusOr<v1::ShardMap>(services_->map);
  };
  const auto to_shards = [this](auto method) {
    return WhenServing([this, method](Call& call) {
      grpc::ByteBuffer request = call.TakeRequest();
      return (services_->shard_service.*method)(request);
    });
  };
  const auto count_rows = [this](const v1::CountRowsRequest& request, Call&) {
    return services_->shard_service.CountRows(request);
  };
  const auto change_catalog = [this](const v1::ChangeCatalogRequest& request,
                                     Call&) -> absl::StatusOr<v1::ChangeCatalogResponse> {
    if (services_->decider != nullptr) return absl::InvalidArgumentError("shard 0 is here");
    RB_RETURN_IF_ERROR(services_->shards.ChangeCatalog(request.change()));
    return v1::ChangeCatalogResponse();
  };

  return {
      {Plain("CreateTable"), small_plain, ToGateway(&Gateway::CreateTable)},
      {Plain("DescribeTable"), small_plain, ToGateway(&Gateway::DescribeTable)},
      {Plain("ListTables"), small_plain, ToGateway(&Gateway::ListTables)},
      {Plain("DropTable"), small_plain, ToGateway(&Gateway::DropTable)},
      {Plain("Lookup"), plain, ToGateway(&Gateway::Lookup)},
      {Plain("Push"), plain, ToGateway(&Gateway::Push)},
      {Plain("Assign"), plain, ToGateway(&Gateway::WriteRows<WriteKind::kAssign>)},
      {Plain("ScatterAdd"), plain, ToGateway(&Gateway::WriteRows<WriteKind::kAdd>)},
      {Plain("ScatterSub"), plain, ToGateway(&Gateway::WriteRows<WriteKind::kSubtract>)},
      {Plain("DeleteRows"), plain, ToGateway(&Gateway::DeleteRows)},
      {Plain("ScanRows"), scan, WhenServing(scan_rows)},
      {wire::kGetShardMap, quick, WhenServing(Typed<v1::GetShardMapRequest>(get_shard_map))},

      {wire::kReadParts, shard, to_shards(&ShardService::ReadParts)},
      {wire::kWriteParts, shard, to_shards(&ShardService::WriteParts)},
      {wire::kScanShard, shard, to_shards(&ShardService::ScanShard)},
      {wire::kCountRows, quick, OfCluster<v1::CountRowsRequest>(count_rows)},
      {wire::kFindTables, catalog, ToDecider(&Decider::Find)},
      {wire::kAddTable, catalog, ToDecider(&Decider::Add)},
      {wire::kRemoveTable, catalog, ToDecider(&Decider::Remove)},

      {wire::kMeet, quick, Typed<v1::MeetRequest>([this](auto&, Call&) { return Meet(); })},
      {wire::kChangeCatalog, catalog, OfCluster<v1::ChangeCatalogRequest>(change_catalog)},
  };
}

}  // namespace rowbank::server
