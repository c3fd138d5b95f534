// The gRPC side of a server: accepts calls, admits them, and runs their handlers.
#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "core/periodic_task.h"
#include "core/thread_pool.h"
#include "server/rpc/intake_watch.h"
#include "server/rpc/method_table.h"
#include "server/rpc/stall_watch.h"
#include "server/rpc/traffic.h"

namespace grpc {
class Server;
class ServerCompletionQueue;
namespace experimental {
class ExternalConnectionAcceptor;
}  // namespace experimental
}  // namespace grpc

namespace rowbank::net {
class Listener;
}  // namespace rowbank::net

namespace rowbank::server {

class BlockingService;
class Health;
class SecurityPolicy;

struct RpcOptions {
  std::string listen;
  int threads = 1;
  size_t stream_window = 0;
  // If gRPC comes to hold more than this, it cancels calls.
  size_t max_buffered_bytes = 0;
  // The StallWatch's allowance for calls that have stalled.
  size_t stalled_bytes = 0;
  const SecurityPolicy& security;
};

// gRPC reads the whole request of a unary method before it tells anyone, however many there are.
// So every method is registered as a stream, which is the same on the wire: then a request stays
// with its client, but for one window, until its caller's role has been checked and its lane has
// room. Thread-safe.
class RpcServer {
 public:
  // Health reports NOT_SERVING at first. `methods` must outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(const RpcOptions& options,
                                                          MethodTable& methods);
  ~RpcServer();

  int port() const;
  // Sets the readiness that health checks report. Calls are answered either way.
  void ReportServing(bool serving);

  // Refuses new calls of the pools' lanes, then all new calls, waiting up to `grace` in all for
  // those under way, and cancels the rest. No handler is running when it returns.
  void Stop(absl::Duration grace);

 private:
  class Service;
  class ServerCall;

  // The server passes through these in order. A handler on a pool may itself call this server, so
  // the other methods are the last to close.
  enum class State { kOpen, kDrainingPools, kDraining, kAbandoning };

  RpcServer(const RpcOptions& options, Traffic& traffic);
  void AcceptConnections(const MethodTable& methods);
  void Poll();

  Traffic& traffic_;
  const SecurityPolicy& security_;
  // For each method, the words by which a refusal names it, as in "to call Push".
  std::deque<std::string> purposes_;
  std::vector<std::unique_ptr<Service>> services_;
  std::map<const Budget*, Budget> overflows_;  // By the lane's budget.
  std::unique_ptr<Health> health_;
  std::unique_ptr<BlockingService> open_service_;  // Health and reflection.
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::thread> threads_;
  std::unique_ptr<net::Listener> listener_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::thread accepting_;

  StallWatch stall_watch_;
  std::atomic<int> idle_threads_ = 0;
  PeriodicTask stall_ticks_;
  IntakeWatch intake_watch_;
  PeriodicTask intake_ticks_;

  std::atomic<State> state_ = State::kOpen;
  // Calls in any state, those that have been accepted, and those of them that run on a pool.
  std::atomic<int> calls_ = 0;
  std::atomic<int> accepted_ = 0;
  std::atomic<int> pooled_ = 0;

  // Runs the calls that have waited for an overflow budget, if their lane has no pool.
  ThreadPool overflow_pool_{2};
};

}  // namespace rowbank::server
