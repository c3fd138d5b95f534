// grpc.health.v1. gRPC has an implementation, but it starts threads that poll every connection of
// the server, and each call that they pick up must be handed over to one of ours.
#pragma once

#include <atomic>
#include <set>
#include <string>

#include "grpcpp/impl/service_type.h"

namespace rowbank::server {

// Runs on gRPC's own threads, so it answers however busy the handlers are. Thread-safe.
class HealthService : public grpc::Service {
 public:
  // All of `services` share the server's status, which is NOT_SERVING at first.
  explicit HealthService(std::set<std::string> services);

  void Report(bool serving) { serving_ = serving; }

 private:
  const std::set<std::string> services_;
  std::atomic<bool> serving_ = false;
};

}  // namespace rowbank::server
