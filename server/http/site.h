// What --http serves: the metrics, the status page, and the JSON that the page asks for.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "net/dialer.h"
#include "rowbank/v1/activity.pb.h"
#include "server/http/http_server.h"
#include "server/rpc/budget.h"

namespace rowbank::net {
struct CallContext;
}  // namespace rowbank::net

namespace rowbank::client {
class ActivityMeter;
class Cluster;
}  // namespace rowbank::client

namespace rowbank::v1 {
class ServerStatus;
}  // namespace rowbank::v1

namespace rowbank::server {

// Owns the HTTP server, and answers its requests. It queries the cluster as an ordinary client, and
// only while a page is open. Thread-safe.
class Site {
 public:
  struct Options {
    std::string listen;
    size_t memory;
    std::string own_address;  // The address of this server's gRPC port.
    net::Dialer dialer;
    const SecurityPolicy& security;
    // Returns this server's status, or Unavailable while it is not serving.
    std::function<absl::StatusOr<v1::ServerStatus>(const Caller&)> status;
  };

  static absl::StatusOr<std::unique_ptr<Site>> Start(Options options);
  // Cancels the requests that are being answered.
  ~Site();

  std::string url() const { return http_->url(); }

 private:
  explicit Site(Options options);

  absl::StatusOr<HttpReply> Answer(const HttpRequest& request);
  absl::StatusOr<HttpReply> Metrics(const Caller& caller) const;
  absl::StatusOr<HttpReply> Activity(const Caller& caller);
  absl::StatusOr<HttpReply> Inspect(const HttpRequest& request);
  absl::StatusOr<client::Cluster*> Connect();
  net::CallContext ContextFor(absl::Duration timeout) const;

  const Options options_;
  std::atomic<bool> stopping_ = false;
  Budget inspections_{4};

  absl::Mutex connect_mutex_;
  std::unique_ptr<client::Cluster> cluster_ ABSL_GUARDED_BY(connect_mutex_);

  // All open pages share one sample.
  absl::Mutex activity_mutex_;
  std::unique_ptr<client::ActivityMeter> meter_ ABSL_GUARDED_BY(activity_mutex_);
  absl::Time sampled_ ABSL_GUARDED_BY(activity_mutex_) = absl::InfinitePast();
  v1::Activity activity_ ABSL_GUARDED_BY(activity_mutex_);

  std::unique_ptr<HttpServer> http_;  // It is last, so that it is destroyed first.
};

}  // namespace rowbank::server
