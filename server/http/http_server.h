// A small, read-only HTTP server, which uses TLS if the gRPC port does.
#pragma once

#include <cstddef>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/http/http_request.h"

namespace rowbank::server {

class SecurityPolicy;

struct HttpReply {
  static HttpReply Of(const char* type, std::string body);

  const char* type;     // The value of Content-Type.
  size_t memory_bytes;  // About how much memory `write` holds until the reply has been sent.
  std::function<void(std::ostream&)> write;
};

// Checks the user, method, host and token of each request, and passes it to a handler. A connection
// has a thread to itself, for one request and a limited time, so a slow client delays no other
// client and no gRPC call.
class HttpServer {
 public:
  // Answers a GET or a HEAD that has passed the checks. It is called on many threads at once. An
  // error becomes an HTTP status code, with its message as the body.
  using Handler = std::function<absl::StatusOr<HttpReply>(const HttpRequest&)>;

  // The replies that are being sent hold at most `memory` bytes together, unless there is only one.
  // `security` must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& listen, size_t memory,
                                                           const SecurityPolicy& security,
                                                           Handler handler);
  // Closes the connections, and waits for the handlers that are running.
  virtual ~HttpServer() = default;

  // The URL has the actual port, also if `listen` asked for port 0.
  virtual std::string url() const = 0;
};

}  // namespace rowbank::server
