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

namespace grpc {
class Channel;
}  // namespace grpc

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
  // Writes the key if its last change is `changed` or, with 0, if it does not exist. Returns the
  // new revision, or nullopt if that condition did not hold.
  absl::StatusOr<std::optional<int64_t>> Swap(const std::string& key, int64_t changed,
                                              const std::string& value);

  // Writes a key and returns its lease. etcd deletes the key unless the lease is renewed in time.
  absl::StatusOr<int64_t> Hold(const std::string& key, absl::Duration lease);
  // Returns false if the lease has run out.
  absl::StatusOr<bool> Renew(int64_t lease, absl::Duration timeout);

 private:
  Etcd() = default;

  absl::Status Call(const char* method, const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& reply, absl::Duration timeout);

  std::vector<std::string> endpoints_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  std::atomic<size_t> current_ = 0;
};

}  // namespace rowbank::server
