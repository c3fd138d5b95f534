// The methods of server.proto.
#pragma once

#include <chrono>
#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "rowbank/v1/server.pb.h"
#include "server/membership/membership.h"
#include "server/node/table_meters.h"
#include "server/rpc/method_table.h"
#include "server/rpc/traffic.h"

namespace rowbank::server {

// Reports the state of this server, and checkpoints its shards on request. Thread-safe. What it is
// given must outlive it, and it must outlive the RpcServer.
class ServerService {
 public:
  // Adds its methods to `methods`.
  ServerService(uint64_t memory_budget, Membership& membership, const Traffic& traffic,
                MethodTable& methods);

  // Call it before MethodTable::StartServing.
  void Bind(TableMeters& meters) { meters_ = &meters; }

  // Returns Unavailable until the server is serving.
  absl::StatusOr<v1::ServerStatus> GetStatus() const;

 private:
  void ReportProcess(v1::ServerStatus& out) const;

  const uint64_t memory_budget_;
  const absl::Time start_time_ = absl::Now();
  const std::chrono::steady_clock::time_point steady_start_ = std::chrono::steady_clock::now();
  Membership& membership_;
  const Traffic& traffic_;
  const MethodTable& methods_;
  TableMeters* meters_ = nullptr;
};

}  // namespace rowbank::server
