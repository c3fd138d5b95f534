// A small, read-only HTTP server, with TLS if the gRPC port has it.
#pragma once

#include <cstddef>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/http/http_request.h"
#include "server/rpc/budget.h"

struct ssl_ctx_st;

namespace rowbank::net {
class Stream;
struct TlsPem;
}  // namespace rowbank::net

namespace rowbank::server {

class Guard;

struct HttpReply {
  const char* type;
  size_t weight;  // About the memory that `write` holds on to.
  std::function<void(std::ostream&)> write;

  static HttpReply Of(const char* type, std::string body);
};

// Every request passes Admit. Each connection has a thread of its own, for one request and a few
// seconds, so a slow client holds up no other, and no gRPC call.
class HttpServer {
 public:
  // For a GET or a HEAD that has been let in. Runs on many threads at once. An error becomes a
  // status code, with its message as the body.
  using Handler = std::function<absl::StatusOr<HttpReply>(const HttpRequest&)>;

  // The replies that are being sent weigh at most `memory`, or else there is only one. The guard
  // must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& listen, size_t memory,
                                                           const Guard& guard, Handler handler);
  // Waits for the handlers under way.
  ~HttpServer();

  // With the port that it was given, if it asked for any.
  const std::string& url() const { return url_; }

 private:
  HttpServer(std::string host, size_t memory, const Guard& guard, Handler handler);

  // The next connection, or -1 once the server stops.
  int Accept();
  // For the TLS files as they are now. May be null.
  std::shared_ptr<ssl_ctx_st> TlsContext();
  void Converse(net::Stream& stream);
  absl::Status Admit(const HttpRequest& request) const;
  void Serve(net::Stream& stream, const HttpRequest& request);

  const std::string host_;
  const Guard& guard_;
  const Handler handler_;
  Budget memory_;
  bool on_loopback_ = false;
  std::string url_;
  int listener_ = -1;
  int stopping_ = -1;  // Can be read once the server stops.
  absl::Mutex accept_mutex_;
  absl::Mutex tls_mutex_;
  std::shared_ptr<const net::TlsPem> pem_ ABSL_GUARDED_BY(tls_mutex_);
  std::shared_ptr<ssl_ctx_st> tls_context_ ABSL_GUARDED_BY(tls_mutex_);
  std::vector<std::thread> threads_;
};

}  // namespace rowbank::server
