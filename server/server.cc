#include "server/server.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "core/buffer.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "rocksdb/file_system.h"
#include "server/gateway/gateway.h"
#include "server/http/site.h"
#include "server/membership/etcd_membership.h"
#include "server/membership/fixed_membership.h"
#include "server/node/watchdog.h"
#include "server/replication/bootstrap.h"
#include "server/rpc/rpc_server.h"
#include "server/security/security_policy.h"
#include "server/services/routes.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kDrainTime = absl::Seconds(4);
constexpr absl::Duration kReadinessInterval = absl::Milliseconds(100);
// A busy disk takes longer over a sync than a healthy server is silent.
constexpr int kStallOverFailover = 3;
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

// Halting ends the writes that wait for followers, and the ticks that call the coordinator.
Server::~Server() {
  if (membership_ != nullptr) membership_->Halt();
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(ServerOptions options) {
  if (options.file_system == nullptr) options.file_system = rocksdb::FileSystem::Default();
  const auto operations = std::make_shared<storage::DiskOperations>();
  options.file_system = storage::StallDetectingFs(options.file_system, operations);
  auto watchdog = std::make_unique<Watchdog>(
      operations, kStallOverFailover * options.etcd.failover_after, options.data);
  std::unique_ptr<Server> server(new Server(std::move(options)));
  server->watchdog_ = std::move(watchdog);
  RB_RETURN_IF_ERROR(server->Open());
  return server;
}

absl::Status Server::Open() {
  RB_ASSIGN_OR_RETURN(placement_, Placement::FromOptions(options_));
  RB_RETURN_IF_ERROR(CheckEtcdOptions(options_.etcd));
  const bool replicated = placement_.on_etcd;
  std::unique_ptr<Etcd> etcd;
  if (replicated) {
    RB_ASSIGN_OR_RETURN(etcd, Etcd::Open(options_.etcd));
  }
  // All but the cache is the same for any number of shards.
  RB_ASSIGN_OR_RETURN(memory_, PlanMemory(options_.memory, 1, replicated));
  if (!options_.http.empty()) {
    RB_RETURN_IF_ERROR(Prefixed("--http", ParseHostPort(options_.http).status()));
  }
  const bool clustered = replicated || placement_.size() > 1;
  RB_ASSIGN_OR_RETURN(security_, SecurityPolicy::Open(options_.security, clustered));
  RB_RETURN_IF_ERROR(security_->CheckExposure("--listen", options_.listen));
  if (!options_.http.empty()) RB_RETURN_IF_ERROR(security_->CheckExposure("--http", options_.http));
  RB_RETURN_IF_ERROR(security_->CheckEtcd(options_.etcd));
  RB_ASSIGN_OR_RETURN(directory_, DataDirectory::Open(options_.file_system, options_.data,
                                                      placement_, options_.shards));
  const Membership::Host host = {options_,   placement_, memory_, *directory_,
                                 *watchdog_, address_,   dialer_};
  if (etcd != nullptr) {
    membership_ = std::make_unique<EtcdMembership>(host, std::move(etcd));
  } else {
    RB_ASSIGN_OR_RETURN(membership_, FixedMembership::Create(host));
  }
  Buffer::SetSpareLimit(memory_.spare_buffers);

  methods_ = std::make_unique<MethodTable>(memory_, replicated,
                                           [this] { return membership_->StartingError(); });
  routes_ = std::make_unique<Routes>(*methods_, *membership_);
  gateway_ = std::make_unique<Gateway>(memory_, *methods_);
  RB_ASSIGN_OR_RETURN(rpc_, RpcServer::Start({.listen = options_.listen,
                                              .threads = HandlerThreads(options_.sync),
                                              .stream_window = memory_.stream_window,
                                              .max_buffered_bytes = options_.memory / 2,
                                              .stalled_bytes = memory_.stalled_calls,
                                              .security = *security_},
                                             *methods_));
  address_ = absl::StrFormat("%s:%d", ParseHostPort(options_.listen)->host, rpc_->port());
  const std::string local_address = LocalAddress(*ParseHostPort(address_));
  dialer_ = security_->DialerFor(local_address);
  gateway_->SetServer(local_address, dialer_);
  if (!options_.http.empty()) RB_RETURN_IF_ERROR(StartSite(local_address));
  return membership_->Recover();
}

absl::Status Server::StartSite(const std::string& local_address) {
  const size_t memory = std::min(memory_.block_cache / 8, kMostSiteMemory);
  memory_.block_cache -= memory;
  const auto status = [this](const Caller& caller) -> absl::StatusOr<v1::ServerStatus> {
    RB_RETURN_IF_ERROR(methods_->CheckServing());
    return GetStatus(*services_, caller);
  };
  RB_ASSIGN_OR_RETURN(
      site_, Site::Start({options_.http, memory, local_address, dialer_, *security_, status}));
  LogInfo("the status page and /metrics are at %s", site_->url());
  return absl::OkStatus();
}

absl::Status Server::Join(const std::function<bool()>& interrupted) {
  RB_RETURN_IF_ERROR(membership_->Join(interrupted));
  // NOLINTNEXTLINE(modernize-make-unique): it is an aggregate that can be neither copied nor moved.
  services_.reset(new Services{launch_, methods_->traffic(), *membership_, memory_, options_.sync,
                               !options_.no_shared_memory});
  routes_->StartServing(*services_);
  const auto report = [this] { rpc_->ReportServing(membership_->CheckReady().ok()); };
  report();
  readiness_reporter_.Start(kReadinessInterval, report);
  membership_->Start([this] { services_->coordinator.Refresh(); });
  return absl::OkStatus();
}

absl::Status Server::failure() const {
  RB_RETURN_IF_ERROR(directory_->CheckPresent());
  return membership_->failure();
}

absl::Status Server::Stop() {
  // The status page closes alongside, since its threads may take a while to notice.
  const std::jthread closing([this] { site_ = nullptr; });
  readiness_reporter_.Stop();
  membership_->Leave();
  rpc_->Stop(kDrainTime);
  if (services_ != nullptr) services_->coordinator.Stop();
  absl::Status closed = membership_->Close();
  RB_RETURN_IF_ERROR(directory_->CheckPresent());
  return closed;
}

}  // namespace rowbank::server
