// grpc.health.v1. gRPC has an implementation, but it starts threads that poll every connection of
// the server, and each call that they pick up must be handed over to one of ours.
#pragma once

#include <atomic>
#include <set>
#include <string>
#include <utility>

namespace rowbank::server {

class BlockingService;

// A server's readiness and liveness. Thread-safe.
class Health {
 public:
  // All of `services` share the server's readiness, which is NOT_SERVING at first. The service
  // "liveness" is SERVING until ReportStopping.
  explicit Health(std::set<std::string> services) : services_(std::move(services)) {}

  // The calls of `service` must end before this object does.
  void AddMethodsTo(BlockingService& service) const;

  void Report(bool serving) { serving_ = serving; }
  // From now on every service is NOT_SERVING, whatever is reported.
  void ReportStopping() { stopping_ = true; }

 private:
  const std::set<std::string> services_;
  std::atomic<bool> serving_ = false;
  std::atomic<bool> stopping_ = false;
};

}  // namespace rowbank::server
