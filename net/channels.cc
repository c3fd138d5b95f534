#include "net/channels.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "grpc/grpc.h"
#include "grpcpp/completion_queue.h"
#include "net/runner.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "rowbank/v1/rowbank.pb.h"

namespace rowbank::net {
namespace {

std::atomic<pid_t> grpc_process = 0;

// glibc returns the top of its heap to the system as soon as a little of it is free, so the memory
// of each step's replies would be faulted in afresh. Once a large block has been freed it keeps
// twice that much, as in any program that has used one.
void KeepFreedReplies() {
  void* volatile block = std::malloc(size_t{16} << 20);
  std::free(block);
}

bool IsConnected(const RoutingTable& routes, int destination) {
  return routes.links[routes.map.owners[destination]]->IsConnected();
}

}  // namespace

void StartGrpc() {
  // The reference is never given back: gRPC is slow to shut down and to start again.
  if (grpc_process.exchange(getpid()) == 0) {
    grpc_init();
    KeepFreedReplies();
  }
}

absl::Status CheckNotForked() {
  const pid_t owner = grpc_process;
  if (owner == 0 || owner == getpid()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked after its parent had connected, and gRPC does not survive a fork: "
      "start it with spawn (fork and exec), or fork before connecting");
}

Channels::Channels(std::vector<std::string> addresses, Dialer dialer)
    : router_(std::make_shared<Router>(std::move(addresses), std::move(dialer))) {}

Channels::Channels(const v1::ShardMap& map, Dialer dialer)
    : router_(std::make_shared<Router>(map, std::move(dialer), nullptr)) {}

Channels::Channels(const v1::ShardMap& map, const Channels& entry)
    : router_(std::make_shared<Router>(map, entry.dialer(), entry.router_->routes().get())),
      namespace_(entry.namespace_) {}

Channels Channels::InNamespace(std::string name) const {
  Channels copy = *this;
  copy.namespace_ = std::move(name);
  return copy;
}

int Channels::size() const { return static_cast<int>(map()->owners.size()); }

std::string Channels::address(int destination) const {
  const std::shared_ptr<const ShardMap> latest = map();
  return latest->servers[latest->owners[destination]];
}

const Dialer& Channels::dialer() const { return router_->dialer(); }

std::shared_ptr<const ShardMap> Channels::map() const {
  const std::shared_ptr<const RoutingTable> routes = router_->routes();
  return {routes, &routes->map};
}

uint64_t Channels::version() const { return router_->routes()->version; }

void Channels::Adopt(const v1::ShardMap& map) const { router_->Adopt(map); }

absl::Status Channels::Run(const char* method, Exchange& exchange,
                           const CallContext& context) const {
  return RunExchange(*router_, namespace_, method, exchange, context);
}

absl::Status Channels::Call(int destination, const char* method,
                            const google::protobuf::MessageLite& request,
                            google::protobuf::MessageLite& reply,
                            const CallContext& context) const {
  Broadcast exchange({destination}, request, [&](size_t, const grpc::ByteBuffer& bytes) {
    return wire::Decode(bytes, reply);
  });
  return Run(method, exchange, context);
}

bool Channels::AreConnected(std::span<const int> destinations) const {
  const std::shared_ptr<const RoutingTable> routes = router_->routes();
  return std::ranges::all_of(destinations, [&](int one) { return IsConnected(*routes, one); });
}

absl::Status Channels::AwaitConnected(std::span<const int> destinations,
                                      const CallContext& context) const {
  // Nothing reads an idle connection, so gRPC has to be given a moment to see that it has closed.
  grpc::CompletionQueue queue;
  void* tag = nullptr;
  bool ok = false;
  queue.AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC));

  const std::shared_ptr<const RoutingTable> routes = router_->routes();
  std::vector<bool> seen(routes->links.size());
  std::vector<int> unconnected;
  for (const int destination : destinations) {
    const int server = routes->map.owners[destination];
    if (!seen[server] && !IsConnected(*routes, destination)) unconnected.push_back(destination);
    seen[server] = true;
  }
  if (unconnected.empty()) return absl::OkStatus();
  Broadcast ping(std::move(unconnected), v1::GetShardMapRequest(),
                 [](size_t, const grpc::ByteBuffer&) { return absl::OkStatus(); });
  return Run(wire::kGetShardMap, ping, context);
}

Broadcast::Broadcast(std::vector<int> destinations, const google::protobuf::MessageLite& request,
                     Decoder decode)
    : Broadcast(std::move(destinations), wire::Encode(request), std::move(decode)) {}

}  // namespace rowbank::net
