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
#include "server/cluster/meeting.h"
#include "server/http/site.h"
#include "server/rpc/routes.h"
#include "server/rpc/rpc_server.h"
#include "server/security/guard.h"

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

Server::~Server() = default;

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerOptions options) {
  if (options.file_system == nullptr) options.file_system = rocksdb::FileSystem::Default();
  std::unique_ptr<Server> server(new Server(std::move(options)));
  RB_RETURN_IF_ERROR(server->Open());
  return server;
}

absl::Status Server::Open() {
  RB_ASSIGN_OR_RETURN(placement_, Placement::FromOptions(options_));
  RB_RETURN_IF_ERROR(PlanMemory(options_.memory, 1).status());
  if (!options_.http.empty()) {
    RB_RETURN_IF_ERROR(Prefixed("--http", ParseHostPort(options_.http).status()));
  }
  RB_ASSIGN_OR_RETURN(guard_, Guard::Open(options_.security, /*clustered=*/placement_.size() > 1));
  RB_RETURN_IF_ERROR(guard_->CheckExposure("--listen", options_.listen));
  if (!options_.http.empty()) RB_RETURN_IF_ERROR(guard_->CheckExposure("--http", options_.http));
  RB_ASSIGN_OR_RETURN(directory_, DataDirectory::Open(options_.file_system, options_.data,
                                                      placement_, options_.shards));
  const size_t shard_count = directory_->identities().size();
  const std::vector<int> own = placement_.OwnShards(static_cast<int>(shard_count));
  RB_ASSIGN_OR_RETURN(memory_, PlanMemory(options_.memory, static_cast<int>(own.size())));
  memory_.cache_per_shard = options_.test_cache_per_shard.value_or(memory_.cache_per_shard);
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

  const absl::Time start = absl::Now();
  const bool blank = directory_->is_blank();
  RB_ASSIGN_OR_RETURN(shards_, LocalShards::Open(*directory_, own, options_, memory_));
  LogInfo("%s %d of %d shards in %s in %.2f s, with %s of row cache%s", blank ? "made" : "opened",
          own.size(), shard_count, directory_->path(), absl::ToDoubleSeconds(absl::Now() - start),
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
  peers_ = std::make_unique<client::Channels>(placement_.servers, dialer_);
  RB_ASSIGN_OR_RETURN(const std::vector<uint64_t> identities,
                      MeetPeers(placement_, *peers_, directory_->identities(), interrupted));
  if (identities != directory_->identities()) {
    RB_RETURN_IF_ERROR(directory_->RecordIdentities(identities));
  }

  v1::ShardMap map;
  const uint64_t cluster_id = ClusterIdOf(identities);
  map.set_cluster_id(cluster_id);
  map.set_self(placement_.self);
  map.mutable_servers()->Assign(placement_.servers.begin(), placement_.servers.end());
  if (options_.peers.empty() && options_.advertise.empty()) map.set_servers(0, address_);
  for (int shard = 0; shard < static_cast<int>(identities.size()); ++shard) {
    map.add_owners(placement_.OwnerOf(shard));
  }
  std::unique_ptr<Decider> decider;
  auto host = std::make_unique<SnapshotHost>(*shards_);
  std::unique_ptr<SnapshotLeader> leader;
  if (const absl::StatusOr<Shard*> first = shards_->Find(0); first.ok()) {
    decider = std::make_unique<Decider>(*shards_, **first, placement_, *peers_, cluster_id);
    leader = std::make_unique<SnapshotLeader>(SnapshotLeader::Cluster{
        cluster_id, placement_, *peers_, (*first)->catalog(), *decider, *host});
  }
  // NOLINTNEXTLINE(modernize-make-unique): its members can be neither copied nor moved.
  services_.reset(
      new Services{std::move(map), *shards_, ShardService(*shards_, cluster_id, options_.sync),
                   VerifyService(directory_->path(), *shards_), std::move(decider),
                   Gateway(LocalAddress(*ParseHostPort(address_)), dialer_, memory_),
                   Prefetcher(memory_.prefetch_queue), std::move(host), std::move(leader)});
  routes_->StartServing(*services_);
  rpc_->ReportServing(true);
  return absl::OkStatus();
}

absl::Status Server::Stop() {
  // Meanwhile, since its threads take up to two seconds to notice.
  const std::jthread closing([this] { site_ = nullptr; });
  rpc_->Stop(kDrainTime);
  if (services_ != nullptr && services_->decider != nullptr) {
    services_->snapshot_leader->StopTidying();
    services_->decider->StopSweeping();
  }
  return shards_->Close();
}

}  // namespace rowbank::server
