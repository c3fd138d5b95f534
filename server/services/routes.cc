#include "server/services/routes.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "proto/change_protocol.h"
#include "proto/inspection_protocol.h"
#include "proto/protocol.h"
#include "proto/snapshot_protocol.h"
#include "proto/sparse_protocol.h"
#include "proto/values.h"
#include "rowbank/v1/change_shards.pb.h"
#include "rowbank/v1/changes.pb.h"
#include "rowbank/v1/server.pb.h"
#include "server/node/inspection.h"
#include "server/node/verify.h"
#include "server/services/cluster_service.h"
#include "server/services/sparse_service.h"

namespace rowbank::server {
namespace {

using client::WriteKind;

// For calls that carry no rows. The longest is a list of every table's name.
constexpr size_t kSmallCallBytes = size_t{5} << 18;
constexpr size_t kSmallCallsAtOnce = 8;
// A message as it arrived and as one piece, or its log record.
constexpr size_t kShardCallBytes = 2 * wire::kMaxMessageWeight;
// For each entry of a sparse variable's long row. In a write that is its gradient, and twice the
// row with its state.
constexpr size_t kLongReadBytes = 4;
constexpr size_t kLongWriteBytes = 28;
// A page of stored values as it travels, as one piece, and as a log record.
constexpr size_t kPageCallBytes = 3 * wire::kPageBytes;

std::string Plain(const char* name) { return std::string("/rowbank.v1.Rowbank/") + name; }

Lane SmallLane(Budget& budget, ThreadPool* pool) {
  return {&budget, kSmallCallBytes, kSmallCallBytes, pool, /*keeps_only_request=*/true};
}

}  // namespace

Routes::Routes(const Launch& launch, const MemoryPlan& memory, const Placement& placement,
               const DataDirectory& directory)
    : launch_(launch),
      memory_(memory),
      placement_(placement),
      directory_(directory),
      shard_calls_(memory.shard_calls),
      plain_requests_(memory.plain_requests),
      small_plain_calls_(kSmallCallsAtOnce * kSmallCallBytes),
      scans_(kSmallCallsAtOnce * kSmallCallBytes),
      catalog_calls_(kSmallCallsAtOnce * kSmallCallBytes),
      peer_calls_(kSmallCallsAtOnce * kSmallCallBytes),
      page_calls_(std::max(memory.shard_calls / 4, 2 * kPageCallBytes)),
      replica_calls_(std::max(memory.replica_calls, kSmallCallBytes)),
      lease_calls_(kSmallCallsAtOnce * kSmallCallBytes) {}

void Routes::StartServing(Services& services) {
  services_ = &services;
  stage_ = Stage::kServing;
}

absl::Status Routes::Require(Stage stage) const {
  const Stage now = stage_;
  if (now >= stage) return absl::OkStatus();
  if (placement_.on_etcd) return absl::UnavailableError("it is starting, or waiting for etcd");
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

Handler Routes::OfShards(Handler handler) const {
  return WhenServing([this, handler = std::move(handler)](Call& call) {
    const uint64_t withdrawals = services_->shards.withdrawals();
    absl::StatusOr<grpc::ByteBuffer> reply = handler(call);
    if (services_->shards.withdrawals() != withdrawals) {
      reply = absl::UnavailableError("it has lost a shard during the call");
    }
    return reply;
  });
}

template <typename Request, typename Function>
Handler Routes::OfCluster(Function function) {
  return OfShards(Typed<Request>(
      [this, function](Request& request, Call& call) -> decltype(function(request, call)) {
        RB_RETURN_IF_ERROR(services_->shard_service.CheckCluster(request.cluster_id()));
        return function(request, call);
      }));
}

template <typename Request, typename Reply, typename Part>
Handler Routes::ToCoordinator(Part Coordinator::State::*part,
                              absl::StatusOr<Reply> (Part::*method)(const Request&,
                                                                    const net::CallContext&)) {
  return WhenServing(Typed<Request>(
      [this, part, method](const Request& request, Call& call) -> absl::StatusOr<Reply> {
        RB_RETURN_IF_ERROR(services_->shard_service.CheckCluster(request.cluster_id()));
        RB_ASSIGN_OR_RETURN(const auto state, services_->coordinator.Find());
        absl::StatusOr<Reply> reply = ((*state).*part.*method)(request, ContextOf(call));
        // What went wrong may be that another server has taken over.
        if (!reply.ok()) RB_RETURN_IF_ERROR(state->first->journal().CheckCurrent());
        return reply;
      }));
}

template <typename Request, typename Reply>
Handler Routes::ToCatalog(
    absl::StatusOr<Reply> (CatalogManager::*method)(const Request&, const net::CallContext&)) {
  return ToCoordinator(&Coordinator::State::catalog, method);
}

template <typename Request, typename Reply>
Handler Routes::ToGateway(absl::StatusOr<Reply> (Gateway::*method)(Request&, Call&)) {
  return WhenServing(Typed<Request>([this, method](Request& request, Call& call) {
    return (services_->gateway.*method)(request, call);
  }));
}

template <typename Request, typename Reply>
Handler Routes::ToSnapshots(
    absl::StatusOr<Reply> (SnapshotLeader::*method)(const Request&, const net::CallContext&)) {
  return ToCoordinator(&Coordinator::State::snapshots, method);
}

template <typename Request, typename Reply>
Handler Routes::ToSnapshots(absl::StatusOr<Reply> (SnapshotHost::*method)(const Request&)) {
  return OfCluster<Request>([this, method](const Request& request, Call&) {
    return (*services_->snapshot_host.*method)(request);
  });
}

absl::StatusOr<v1::MeetResponse> Routes::Meet() const {
  if (placement_.on_etcd) return absl::FailedPreconditionError("it was started with --etcd");
  RB_RETURN_IF_ERROR(Require(Stage::kMeeting));
  v1::MeetResponse reply;
  reply.set_server_index(placement_.self);
  reply.set_server_count(placement_.size());
  for (const uint64_t identity : directory_.identities()) reply.add_identities(identity);
  return reply;
}

absl::StatusOr<v1::ServerStatus> Routes::Status() const {
  RB_RETURN_IF_ERROR(Require(Stage::kServing));
  v1::ServerStatus status =
      GetStatus(launch_, services_->shards, traffic_, services_->shard_service.meters());
  if (services_->member != nullptr) *status.mutable_replication() = Summarize(*services_->member);
  return status;
}

std::vector<Method> Routes::Methods() {
  std::vector<Method> methods = TableMethods();
  std::ranges::move(SnapshotMethods(), std::back_inserter(methods));
  std::ranges::move(PolicyMethods(), std::back_inserter(methods));
  std::ranges::move(InspectionMethods(), std::back_inserter(methods));
  std::ranges::move(ChangeMethods(), std::back_inserter(methods));
  std::ranges::move(ClusterMethods(), std::back_inserter(methods));
  return methods;
}

std::vector<Method> Routes::ChangeMethods() {
  const Lane scan = {&scans_, kSmallCallBytes, kSmallCallBytes, &scan_pool_};
  const Lane page = {&page_calls_, kPageCallBytes, kSmallCallBytes, &page_pool_};
  const auto read_changes = [this](Call& call) -> absl::StatusOr<grpc::ByteBuffer> {
    v1::ReadChangesRequest request;
    RB_RETURN_IF_ERROR(wire::Decode(call.TakeRequest(), request));
    RB_RETURN_IF_ERROR(services_->gateway.ReadChanges(request, call));
    return grpc::ByteBuffer();
  };
  const auto read_page = [this](const v1::ChangePageRequest& request,
                                Call&) -> absl::StatusOr<v1::ChangePage> {
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> own, services_->shards.Find(request.shard()));
    return own->ReadChangePage(request);
  };
  return {
      {"/rowbank.v1.Changes/ReadChanges", scan, WhenServing(read_changes)},
      {wire::kReadChangePage, page, OfCluster<v1::ChangePageRequest>(read_page)},
  };
}

std::vector<Method> Routes::InspectionMethods() {
  const Lane plain = SmallLane(small_plain_calls_, &plain_pool_);
  const Lane scan = {&scans_, kSmallCallBytes, kSmallCallBytes, &scan_pool_};
  const Lane shard = {&shard_calls_, kShardCallBytes, kSmallCallBytes, ShardPool()};
  const Lane walk = {&page_calls_, kPageCallBytes, kSmallCallBytes, &walk_pool_};
  const auto read_states = [this](const v1::ReadRowStatesRequest& request,
                                  Call&) -> absl::StatusOr<v1::InspectRowsResponse> {
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> own, services_->shards.Find(request.shard()));
    return ReadRowStates(*own, request);
  };
  const auto walk_shard = [this](const v1::WalkShardRequest& request,
                                 Call& call) -> absl::StatusOr<v1::WalkShardResponse> {
    thread_local bool in_background = false;
    if (!std::exchange(in_background, true)) storage::Environment::EnterBackground("inspection");
    if (call.abandoned()) return absl::UnavailableError("it is stopping");
    RB_ASSIGN_OR_RETURN(const std::shared_ptr<Shard> own, services_->shards.Find(request.shard()));
    return WalkShard(*own, request, call.deadline());
  };
  return {
      {"/rowbank.v1.Inspection/InspectRows", plain, ToGateway(&Gateway::InspectRows)},
      {"/rowbank.v1.Inspection/GetTableStats", scan, ToGateway(&Gateway::GetTableStats)},
      {"/rowbank.v1.Inspection/FindNearest", scan, ToGateway(&Gateway::FindNearest)},
      {wire::kReadRowStates, shard, OfCluster<v1::ReadRowStatesRequest>(read_states)},
      {wire::kWalkShard, walk, OfCluster<v1::WalkShardRequest>(walk_shard)},
  };
}

std::vector<Method> Routes::PolicyMethods() {
  const Lane plain = SmallLane(small_plain_calls_, &scan_pool_);
  const Lane page = {&page_calls_, kPageCallBytes, kPageCallBytes, &page_pool_};
  return {
      {Plain("AlterTable"), plain, ToGateway(&Gateway::AlterTable)},
      {Plain("SweepTable"), plain, ToGateway(&Gateway::SweepTable)},
      {wire::kAlterEntry, SmallLane(catalog_calls_, &catalog_pool_),
       ToCatalog(&CatalogManager::Alter)},
      {wire::kSettleWrites, SmallLane(catalog_calls_, &snapshot_pool_),
       ToSnapshots(&SnapshotLeader::SettleWrites)},
      {wire::kSweepShard, page,
       OfCluster<v1::SweepShardRequest>([this](const auto& request, Call&) {
         return services_->shard_service.SweepShard(request);
       })},
  };
}

std::vector<Method> Routes::SnapshotMethods() {
  const Lane plain = SmallLane(small_plain_calls_, &scan_pool_);
  const Lane catalog = SmallLane(catalog_calls_, &catalog_pool_);
  const Lane lead = SmallLane(catalog_calls_, &snapshot_pool_);
  const Lane cut = SmallLane(peer_calls_, &cut_pool_);
  const Lane page = {&page_calls_, kPageCallBytes, kPageCallBytes, &page_pool_};
  const auto path = [](const char* name) { return std::string("/rowbank.v1.Snapshots/") + name; };
  return {
      {path("CreateSnapshot"), plain, ToGateway(&Gateway::CreateSnapshot)},
      {path("DescribeSnapshot"), plain, ToGateway(&Gateway::DescribeSnapshot)},
      {path("ListSnapshots"), plain, ToGateway(&Gateway::ListSnapshots)},
      {path("DeleteSnapshot"), plain, ToGateway(&Gateway::DeleteSnapshot)},
      {path("RestoreSnapshot"), plain, ToGateway(&Gateway::RestoreSnapshot)},
      {path("DiffSnapshot"), plain, ToGateway(&Gateway::DiffSnapshot)},

      {wire::kAddSnapshot, lead, ToSnapshots(&SnapshotLeader::Add)},
      {wire::kFindSnapshots, catalog, ToSnapshots(&SnapshotLeader::Find)},
      {wire::kRemoveSnapshot, lead, ToSnapshots(&SnapshotLeader::Remove)},
      {wire::kCountSnapshot, page, ToSnapshots(&SnapshotHost::Count)},
      {wire::kReadValues, page, ToSnapshots(&SnapshotHost::ReadValues)},
      {wire::kCopyValues, page, ToSnapshots(&SnapshotHost::CopyValues)},
      {wire::kLoadValues, page, ToSnapshots(&SnapshotHost::LoadValues)},
      {wire::kDiffRows, page, ToSnapshots(&SnapshotHost::Diff)},

      {wire::kSurvey, cut, ToSnapshots(&SnapshotHost::Survey)},
      {wire::kCut, cut, ToSnapshots(&SnapshotHost::Cut)},
      {wire::kKeepCut, cut, ToSnapshots(&SnapshotHost::KeepCut)},
      {wire::kSweepSnapshots, cut, ToSnapshots(&SnapshotHost::Sweep)},
  };
}

std::vector<Method> Routes::TableMethods() {
  const Lane plain = {&plain_requests_, memory_.max_plain_call, memory_.max_plain_call,
                      &plain_pool_,
                      /*keeps_only_request=*/true};
  const Lane small_plain = SmallLane(small_plain_calls_, &plain_pool_);
  // A scan keeps its place in the lane until it ends or stalls, so it always finds a thread.
  const Lane scan = {&scans_, kSmallCallBytes, kSmallCallBytes, &scan_pool_};
  const Lane catalog = SmallLane(catalog_calls_, &catalog_pool_);
  const Lane shard = {&shard_calls_, kShardCallBytes, kShardCallBytes, ShardPool()};
  const size_t longest = memory_.max_row_entries;
  const Lane long_read = {&shard_calls_, kShardCallBytes + kLongReadBytes * longest,
                          kShardCallBytes, ShardPool()};
  const Lane long_write = {&shard_calls_, kLongWriteBytes * longest, kSmallCallBytes + 8 * longest,
                           ShardPool()};
  const Lane quick = SmallLane(peer_calls_, nullptr);

  const auto scan_rows = [this](Call& call) -> absl::StatusOr<grpc::ByteBuffer> {
    v1::ScanRowsRequest request;
    RB_RETURN_IF_ERROR(wire::Decode(call.TakeRequest(), request));
    RB_RETURN_IF_ERROR(services_->gateway.ScanRows(request, call));
    return grpc::ByteBuffer();
  };
  const auto get_shard_map = [this](v1::GetShardMapRequest&, Call&) {
    return absl::StatusOr<v1::ShardMap>(services_->map());
  };
  const auto to_shards = [this](auto method) {
    return OfShards([this, method](Call& call) {
      grpc::ByteBuffer request = call.TakeRequest();
      return (services_->shard_service.*method)(request);
    });
  };
  const auto prefetch_parts = [this](Call& call) {
    return services_->shard_service.PrefetchParts(call.TakeRequest(), services_->prefetcher);
  };
  const auto to_sparse = [this](auto method, bool takes_long_rows = false) {
    return OfShards([this, method, takes_long_rows](Call& call) {
      const SparseService service(services_->shards, services_->shard_service,
                                  memory_.max_row_entries, takes_long_rows);
      return (service.*method)(call.TakeRequest());
    });
  };
  const auto read_entries = [this](Call& call) -> absl::StatusOr<grpc::ByteBuffer> {
    v1::ReadEntriesRequest request;
    RB_RETURN_IF_ERROR(wire::Decode(call.TakeRequest(), request));
    RB_RETURN_IF_ERROR(services_->gateway.ReadEntries(request, call));
    return grpc::ByteBuffer();
  };
  const auto count_rows = [this](const v1::CountRowsRequest& request, Call&) {
    return services_->shard_service.CountRows(request);
  };
  const auto change_catalog = [this](const v1::ChangeCatalogRequest& request,
                                     Call&) -> absl::StatusOr<v1::ChangeCatalogResponse> {
    const bool names_first = request.shards().empty() ? services_->shards.Served(0) != nullptr
                                                      : std::ranges::count(request.shards(), 0) > 0;
    if (names_first) return absl::InvalidArgumentError("shard 0 decides for itself");
    RB_RETURN_IF_ERROR(services_->shards.ChangeCatalog(request));
    return v1::ChangeCatalogResponse();
  };

  return {
      {Plain("CreateTable"), small_plain, ToGateway(&Gateway::CreateTable)},
      {Plain("DescribeTable"), small_plain, ToGateway(&Gateway::DescribeTable)},
      {Plain("ListTables"), small_plain, ToGateway(&Gateway::ListTables)},
      {Plain("DropTable"), small_plain, ToGateway(&Gateway::DropTable)},
      {Plain("Lookup"), plain, ToGateway(&Gateway::Lookup)},
      {Plain("Prefetch"), plain, ToGateway(&Gateway::Prefetch)},
      {Plain("Push"), plain, ToGateway(&Gateway::Push)},
      {Plain("Assign"), plain, ToGateway(&Gateway::WriteRows<WriteKind::kAssign>)},
      {Plain("ScatterAdd"), plain, ToGateway(&Gateway::WriteRows<WriteKind::kAdd>)},
      {Plain("ScatterSub"), plain, ToGateway(&Gateway::WriteRows<WriteKind::kSubtract>)},
      {Plain("DeleteRows"), plain, ToGateway(&Gateway::DeleteRows)},
      {Plain("ScanRows"), scan, WhenServing(scan_rows)},
      {Plain("CreateSparse"), plain, ToGateway(&Gateway::CreateSparse)},
      {Plain("ReadEntries"), scan, WhenServing(read_entries)},
      {Plain("Prune"), scan, ToGateway(&Gateway::Prune)},
      {wire::kGetShardMap, quick, WhenServing(Typed<v1::GetShardMapRequest>(get_shard_map))},

      {wire::kReadParts, shard, to_shards(&ShardService::ReadParts)},
      {wire::kPrefetchParts, shard, WhenServing(prefetch_parts)},
      {wire::kWriteParts, shard, to_shards(&ShardService::WriteParts)},
      {wire::kScanShard, shard, to_shards(&ShardService::ScanShard)},
      {wire::kCountRows, quick, OfCluster<v1::CountRowsRequest>(count_rows)},
      {wire::kFindTables, catalog, ToCatalog(&CatalogManager::Find)},
      {wire::kAddTable, catalog, ToCatalog(&CatalogManager::Add)},
      {wire::kRemoveTable, catalog, ToCatalog(&CatalogManager::Remove)},
      {wire::kKeepDrafts, quick, ToCatalog(&CatalogManager::Keep)},
      {wire::kPublishDrafts, catalog, ToCatalog(&CatalogManager::Publish)},

      {"/rowbank.v1.Server/GetStatus", small_plain,
       Typed<v1::GetStatusRequest>([this](auto&, Call&) { return Status(); })},
      {"/rowbank.v1.Server/Checkpoint", scan,
       WhenServing([this](Call&) { return Checkpoint(services_->shards); })},
      {wire::kReadSparseRows, shard, to_sparse(&SparseService::Read)},
      {wire::kReadLongRow, long_read, to_sparse(&SparseService::Read, true)},
      {wire::kWriteSparseRows, shard, to_sparse(&SparseService::Write)},
      {wire::kWriteLongRow, long_write, to_sparse(&SparseService::Write, true)},
      {wire::kScanPattern, shard, to_sparse(&SparseService::ScanPattern)},
      {wire::kFillDraft, long_write, to_sparse(&SparseService::FillDraft, true)},
      {wire::kPruneShard, long_write, to_sparse(&SparseService::Prune)},
      {kVerifyMethod, quick, OfCluster<v1::VerifyRequest>([this](const auto& request, Call&) {
         return absl::StatusOr<v1::VerifyResponse>(services_->verify_service.Verify(request));
       })},

      {wire::kMeet, quick, Typed<v1::MeetRequest>([this](auto&, Call&) { return Meet(); })},
      {wire::kChangeCatalog, SmallLane(peer_calls_, &cut_pool_),
       OfCluster<v1::ChangeCatalogRequest>(change_catalog)},
  };
}

}  // namespace rowbank::server
