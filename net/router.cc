#include "net/router.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/ids.h"
#include "grpc/grpc.h"
#include "grpcpp/support/channel_arguments.h"
#include "net/channels.h"
#include "rowbank/v1/rowbank.pb.h"

namespace rowbank::net {
namespace {

constexpr size_t kMostOthers = 5;

std::shared_ptr<Link> MakeLink(const std::string& address, const Dialer& dialer) {
  StartGrpc();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(64 << 20);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  // A machine that dies closes no connection.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return std::make_shared<Link>(address, dialer, arguments);
}

RoutingTable RoutesOf(const v1::ShardMap& map) {
  return {{map.cluster_id(),
           {map.servers().begin(), map.servers().end()},
           {map.owners().begin(), map.owners().end()}},
          map.version()};
}

}  // namespace

bool IsWellFormed(const v1::ShardMap& map) {
  return map.self() < map.servers_size() && map.owners_size() >= 1 &&
         map.owners_size() <= kMaxShards &&
         std::ranges::all_of(map.owners(), [&](uint32_t s) { return s < map.servers_size(); });
}

Router::Router(std::vector<std::string> addresses, Dialer dialer) : dialer_(std::move(dialer)) {
  RoutingTable routes;
  routes.map.owners.resize(addresses.size());
  std::iota(routes.map.owners.begin(), routes.map.owners.end(), 0);
  routes.map.servers = std::move(addresses);
  Connect(routes, nullptr);
  routes_ = std::make_shared<RoutingTable>(std::move(routes));
}

Router::Router(const v1::ShardMap& map, Dialer dialer, const RoutingTable* entry)
    : dialer_(std::move(dialer)) {
  RoutingTable routes = RoutesOf(map);
  if (entry != nullptr) {
    routes.others = {entry->links.front()};
    // In a cluster that changes, that address may be a balancer's, and lead to any server.
    if (map.version() == 0) routes.map.servers[map.self()] = entry->map.servers.front();
  }
  Connect(routes, entry);
  routes_ = std::make_shared<RoutingTable>(std::move(routes));
}

void Router::Connect(RoutingTable& routes, const RoutingTable* known) const {
  for (const std::string& address : routes.map.servers) {
    std::shared_ptr<Link>& link = routes.links.emplace_back();
    for (size_t i = 0; known != nullptr && i < known->links.size(); ++i) {
      if (known->map.servers[i] == address) link = known->links[i];
    }
    if (link == nullptr) link = MakeLink(address, dialer_);
  }
}

std::shared_ptr<const RoutingTable> Router::routes() const {
  const absl::ReaderMutexLock lock(&mutex_);
  return routes_;
}

void Router::Adopt(const v1::ShardMap& map) {
  std::shared_ptr<const RoutingTable> old;  // Its connections close outside the lock.
  const absl::MutexLock lock(&mutex_);
  if (map.version() <= routes_->version || !IsWellFormed(map) ||
      map.cluster_id() != routes_->map.cluster_id ||
      map.owners_size() != routes_->map.owners.size()) {
    return;
  }
  RoutingTable routes = RoutesOf(map);
  Connect(routes, routes_.get());
  routes.others = routes_->others;
  for (const std::shared_ptr<Link>& link : routes_->links) {
    if (std::ranges::count(routes.links, link) + std::ranges::count(routes.others, link) > 0)
      continue;
    if (routes.others.size() == kMostOthers) routes.others.erase(routes.others.begin() + 1);
    routes.others.push_back(link);
  }
  old = std::exchange(routes_, std::make_shared<RoutingTable>(std::move(routes)));
}

}  // namespace rowbank::net
