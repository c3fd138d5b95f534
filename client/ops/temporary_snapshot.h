// Lets a long read see tables as they were at one moment, with any token that may read them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/engine/cluster.h"
#include "core/periodic_task.h"

namespace rowbank::client {

// A snapshot that lasts for as long as this object. A background thread renews its lease, so the
// cluster deletes it a few minutes after this process has died. The cluster must outlive it.
class TemporarySnapshot {
 public:
  // Its name begins with `purpose`. No `tables` stands for all.
  static absl::StatusOr<std::unique_ptr<TemporarySnapshot>> Take(const Cluster& cluster,
                                                                 const char* purpose,
                                                                 std::vector<std::string> tables,
                                                                 const net::CallContext& context);
  ~TemporarySnapshot();

  const std::string& name() const { return name_; }
  // Opens what it has of a live table. Returns NotFound if that had been replaced by then.
  absl::StatusOr<FoundTable> Open(const RemoteTable& table, const net::CallContext& context) const;

 private:
  TemporarySnapshot(const Cluster& cluster, std::string name, uint64_t request_id);

  const Cluster& cluster_;
  const std::string name_;
  const uint64_t request_id_;
  PeriodicTask renewal_;
};

// Returns a number that changes with every write to the cluster, or zero while one is under way.
// What is read between two equal marks other than zero is of one moment, and needs no snapshot.
absl::StatusOr<uint64_t> GetWriteMark(const Cluster& cluster, const net::CallContext& context);

}  // namespace rowbank::client
