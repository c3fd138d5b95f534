// The few calls that a server makes to etcd.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/config/options.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace rowbank::net {
class RenewingChannel;
}  // namespace rowbank::net

namespace rowbank::server {

// Each call is one attempt. After a failure, which is Unavailable, the next goes to another of
// etcd's members. A write that fails may still take effect. Reads are linearizable. Thread-safe.
class Etcd {
 public:
  struct Entry {
    std::string key;
    std::string value;
    int64_t created = 0;  // This and the next are etcd's revisions.
    int64_t changed = 0;
  };

  // Connects only when it is first called. An error is InvalidArgument, and names the flag.
  static absl::StatusOr<std::unique_ptr<Etcd>> Open(const EtcdOptions& options);

  absl::StatusOr<std::optional<Entry>> Get(const std::string& key);
  // Returns the keys under `prefix`, which ends in a slash, without their values.
  absl::StatusOr<std::vector<Entry>> List(const std::string& prefix);
  // Writes the key if it has the value `expected` or, with nullopt, if it does not exist. Returns
  // the new revision, or nullopt if that condition did not hold.
  absl::StatusOr<std::optional<int64_t>> Swap(const std::string& key,
                                              const std::optional<std::string>& expected,
                                              const std::string& value, int64_t lease = 0);
  // Discards the values of all keys that were replaced before that revision.
  absl::Status Compact(int64_t revision);

  // Writes a key and returns its lease. etcd deletes the key unless the lease is renewed in time.
  absl::StatusOr<int64_t> Hold(const std::string& key, absl::Duration lease);
  // Gives the lease its key again. An etcd that takes no writes refuses even if the key is there.
  absl::Status PutIfMissing(const std::string& key, int64_t lease) {
    return Swap(key, std::nullopt, "", lease).status();
  }
  // Returns false if the lease has run out.
  absl::StatusOr<bool> Renew(int64_t lease, absl::Duration timeout);

 private:
  Etcd() = default;

  // Turns from the endpoint that has failed to the next, and returns the error.
  absl::Status Failed(size_t endpoint, const std::string& cause);
  absl::Status Call(const char* method, const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& reply, absl::Duration timeout);

  std::vector<std::string> endpoints_;
  std::vector<std::shared_ptr<net::RenewingChannel>> channels_;
  std::atomic<size_t> current_ = 0;
};

}  // namespace rowbank::server
