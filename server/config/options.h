#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/clock.h"

namespace rocksdb {
class FileSystem;
}  // namespace rocksdb

namespace rowbank::server {

inline constexpr int kDefaultShards = 16;

struct EtcdOptions {
  std::vector<std::string> endpoints = {};  // None for a cluster without etcd.
  std::string prefix = "/rowbank/";
  std::string ca = {};
  std::string cert = {};
  std::string key = {};
  std::optional<int> replicas = {};  // For a new cluster.
  absl::Duration failover_after = absl::Seconds(2);
  absl::Duration rebuild_after = absl::Minutes(1);
  bool restore = false;
};

// The flags that docs/operations/security.md describes. They name files, and never hold a secret.
struct SecurityOptions {
  std::string tls_cert = {};
  std::string tls_key = {};
  std::string tls_ca = {};
  std::string tls_server_name = {};
  bool tls_require_client_cert = false;
  std::string tokens = {};
  bool insecure = false;
};

// The flags of rowbank-server. docs/reference/server.md describes them.
struct ServerOptions {
  std::string listen = "127.0.0.1:7420";
  std::string data = "rowbank-data";
  uint64_t memory = uint64_t{2} << 30;
  // The size of all the shards' redo logs together. If unset, it follows `memory`.
  std::optional<uint64_t> log_size = {};
  // If unset, it is the data directory's number, or kDefaultShards for a new directory.
  std::optional<int> shards = {};
  bool sync = true;
  bool direct_reads = false;
  bool no_shared_memory = false;
  std::vector<std::string> peers = {};
  EtcdOptions etcd = {};
  std::string advertise = {};
  std::string http = {};  // If empty, there is no status page.
  SecurityOptions security = {};

  // For tests, which want evictions with few rows.
  std::optional<size_t> test_cache_per_shard = {};
  // Null stands for the operating system's file system.
  std::shared_ptr<rocksdb::FileSystem> file_system = {};
};

// What is fixed when a server starts.
struct Launch {
  uint64_t memory_budget = 0;
  absl::Time time = absl::Now();
  std::chrono::steady_clock::time_point steady_time = std::chrono::steady_clock::now();
};

}  // namespace rowbank::server
