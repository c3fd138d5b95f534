#include "server/server.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "rocksdb/file_system.h"
#include "rowbank/v1/server.pb.h"
#include "server/coordinator/peer_handshake.h"
#include "server/http/site.h"
#include "server/replication/member.h"
#include "server/rpc/rpc_server.h"
#include "server/security/guard.h"
#include "server/services/routes.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kDrainTime = absl::Seconds(4);
constexpr size_t kMostSiteMemory = size_t{16} << 20;

// Handlers wait for the disk on a miss and at a sync, so there are more threads than cores.
int HandlerThreads(bool sync) { return std::clamp(UsableCores() + 1, sync ? 16 : 3, 64); }

// How this process reaches a server that listens there.
std::string LocalAddress(const HostPort& listen) {
  std::string host = listen.host;
  if (host == "0.0.0.0" || host == "[::]") host = "127.0.0.1";
  return absl::StrFormat("%s:%d", host, listen.port);
}

}  // namespace

Server::Server(ServerOptions options) : options_(std::move(options)) {}

// Writes that wait for other copies end first, and the member calls the services until it stops.
Server::~Server() {
  if (member_ != nullptr) member_->Halt();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerOptions options) {
  if (options.file_system == nullptr) options.file_system = rocksdb::FileSystem::Default();
  std::unique_ptr<Server> server(new Server(std::move(options)));
  RB_RETURN_IF_ERROR(server->Open());
  return server;
}

absl::Status Server::Open() {
  RB_ASSIGN_OR_RETURN(placement_, Placement::FromOptions(options_));
  RB_RETURN_IF_ERROR(CheckEtcdOptions(options_.etcd));
  if (placement_.on_etcd) {
    RB_ASSIGN_OR_RETURN(etcd_, Etcd::Open(options_.etcd));
  }
  // All but the cache is the same for any number of shards.
  RB_ASSIGN_OR_RETURN(memory_, PlanMemory(options_.memory, 1, placement_.on_etcd));
  if (!options_.http.empty()) {
    RB_RETURN_IF_ERROR(Prefixed("--http", ParseHostPort(options_.http).status()));
  }
  RB_ASSIGN_OR_RETURN(guard_, Guard::Open(options_.security, /*clustered=*/placement_.size() > 1 ||
                                                                 placement_.on_etcd));
  RB_RETURN_IF_ERROR(guard_->CheckExposure("--listen", options_.listen));
  if (!options_.http.empty()) RB_RETURN_IF_ERROR(guard_->CheckExposure("--http", options_.http));
  RB_ASSIGN_OR_RETURN(directory_, DataDirectory::Open(options_.file_system, options_.data,
                                                      placement_, options_.shards));
  if (!placement_.on_etcd) RB_RETURN_IF_ERROR(PlanCache());
  Buffer::SetSpareLimit(memory_.spare_buffers);

  routes_ = std::make_unique<Routes>(Launch{options_.memory}, memory_, placement_, *directory_);
  RB_ASSIGN_OR_RETURN(rpc_, RpcServer::Start({.listen = options_.listen,
                                              .threads = HandlerThreads(options_.sync),
                                              .stream_window = memory_.stream_window,
                                              .max_buffered_bytes = options_.memory / 2,
                                              .stalled_bytes = memory_.stalled_calls,
                                              .traffic = routes_->traffic(),
                                              .guard = *guard_},
                                             routes_->Methods()));
  address_ = absl::StrFormat("%s:%d", ParseHostPort(options_.listen)->host, rpc_->port());
  dialer_ = guard_->DialerFor(LocalAddress(*ParseHostPort(address_)));
  if (!options_.http.empty()) RB_RETURN_IF_ERROR(StartSite());
  return placement_.on_etcd ? absl::OkStatus() : OpenFixedShards();
}

std::vector<int> Server::PossibleShards() const {
  return placement_.OwnShards(static_cast<int>(directory_->identities().size()));
}

absl::Status Server::PlanCache() {
  RB_ASSIGN_OR_RETURN(
      const MemoryPlan plan,
      PlanMemory(options_.memory, static_cast<int>(PossibleShards().size()), placement_.on_etcd));
  memory_.cache_per_shard = options_.test_cache_per_shard.value_or(plan.cache_per_shard);
  return absl::OkStatus();
}

absl::Status Server::OpenFixedShards() {
  const absl::Time start = absl::Now();
  const bool blank = directory_->is_blank();
  const std::vector<int> own = PossibleShards();
  shards_ = std::make_unique<LocalShards>(*directory_, options_, memory_, own.size());
  RB_RETURN_IF_ERROR(shards_->OpenFixed(own));
  LogInfo("%s %d of %d shards in %s in %.2f s, with %s of row cache%s", blank ? "made" : "opened",
          own.size(), shards_->count(), directory_->path(),
          absl::ToDoubleSeconds(absl::Now() - start),
          FormatBytes(memory_.cache_per_shard * own.size()),
          options_.sync ? ", syncing every write" : "");
  routes_->StartMeeting();
  return absl::OkStatus();
}

absl::Status Server::StartSite() {
  const size_t memory = std::min(memory_.block_cache / 8, kMostSiteMemory);
  memory_.block_cache -= memory;
  RB_ASSIGN_OR_RETURN(
      site_, Site::Start({options_.http, memory, LocalAddress(*ParseHostPort(address_)), dialer_,
                          *guard_, [this] { return routes_->Status(); }}));
  LogInfo("the status page and /metrics are at %s", site_->url());
  return absl::OkStatus();
}

absl::Status Server::Join(const std::function<bool()>& interrupted) {
  return placement_.on_etcd ? JoinEtcd(interrupted) : JoinPeers(interrupted);
}

absl::Status Server::JoinPeers(const std::function<bool()>& interrupted) {
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> identities,
                      MeetPeers(placement_, net::Channels(placement_.servers, dialer_),
                                directory_->identities(), interrupted));
  if (identities != directory_->identities()) {
    RB_RETURN_IF_ERROR(directory_->RecordIdentities(identities));
  }
  v1::ShardMap map;
  map.set_cluster_id(ClusterIdOf(identities));
  map.set_self(placement_.self);
  map.mutable_servers()->Assign(placement_.servers.begin(), placement_.servers.end());
  if (options_.peers.empty() && options_.advertise.empty()) map.set_servers(0, address_);
  for (int shard = 0; shard < static_cast<int>(identities.size()); ++shard) {
    map.add_owners(placement_.OwnerOf(shard));
  }
  peers_ = std::make_unique<net::Channels>(map, dialer_);
  Serve(*peers_, [map] { return map; });
  return absl::OkStatus();
}

absl::Status Server::JoinEtcd(const std::function<bool()>& interrupted) {
  const std::string address = options_.advertise.empty() ? address_ : options_.advertise;
  RB_ASSIGN_OR_RETURN(Enrolment enrolment,
                      Enrol(options_, std::move(etcd_), *directory_, address, interrupted));
  RB_RETURN_IF_ERROR(PlanCache());
  const size_t count = PossibleShards().size();
  shards_ = std::make_unique<LocalShards>(*directory_, options_, memory_, count);
  member_ = std::make_unique<Member>(std::move(enrolment), options_, address, *directory_, *shards_,
                                     dialer_);
  RB_RETURN_IF_ERROR(member_->Join(interrupted));
  LogInfo("joined cluster %016x of %d shards as %s, with %s of row cache%s", member_->cluster_id(),
          count, address, FormatBytes(memory_.cache_per_shard * count),
          options_.sync ? ", syncing every write" : "");
  Serve(member_->peers(), [this] { return member_->map(); });
  member_->Start([this] { services_->coordinator.Refresh(); });
  return absl::OkStatus();
}

void Server::Serve(const net::Channels& peers, std::function<v1::ShardMap()> map) {
  const uint64_t cluster_id = peers.map()->cluster_id;
  auto host = std::make_unique<SnapshotHost>(*shards_);
  SnapshotHost& snapshots = *host;
  // NOLINTNEXTLINE(modernize-make-unique): its members can be neither copied nor moved.
  services_.reset(new Services{std::move(map), dialer_, member_.get(), *shards_,
                               ShardService(*shards_, cluster_id, options_.sync),
                               VerifyService(directory_->path(), *shards_),
                               Gateway(LocalAddress(*ParseHostPort(address_)), dialer_, memory_),
                               Prefetcher(memory_.prefetch_queue), std::move(host),
                               Coordinator(*shards_, peers, snapshots, cluster_id)});
  routes_->StartServing(*services_);
  rpc_->ReportServing(true);
}

absl::Status Server::failure() const {
  return member_ != nullptr ? member_->failure() : absl::OkStatus();
}

absl::Status Server::Stop() {
  // Meanwhile, since its threads take up to two seconds to notice.
  const std::jthread closing([this] { site_ = nullptr; });
  if (member_ != nullptr) member_->Stop();
  rpc_->Stop(kDrainTime);
  if (services_ != nullptr) services_->coordinator.Stop();
  if (shards_ == nullptr) return absl::OkStatus();
  RB_RETURN_IF_ERROR(shards_->Close());
  return member_ != nullptr ? member_->RecordCleanStop() : absl::OkStatus();
}

}  // namespace rowbank::server
