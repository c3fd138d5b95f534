// A small, read-only HTTP server. civetweb is behind it, and nowhere else.
#pragma once

#include <cstddef>
#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/rpc/budget.h"

struct mg_connection;
struct mg_context;

namespace rowbank::server {

// A GET or a HEAD that has been let in.
struct HttpRequest {
  std::string_view path;
  std::string_view query;

  // Decoded, so it may be any bytes.
  std::optional<std::string> Parameter(const char* name) const;
};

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
  // Runs on many threads at once. An error becomes a status code, with its message as the body.
  using Handler = std::function<absl::StatusOr<HttpReply>(const HttpRequest&)>;

  // The replies that are being sent weigh at most `memory`, or else there is only one.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const std::string& listen, size_t memory,
                                                           Handler handler);
  // Waits for the handlers under way.
  ~HttpServer();

  // With the port that it was given, if it asked for any.
  const std::string& address() const { return address_; }

 private:
  HttpServer(std::string host, size_t memory, Handler handler);

  absl::Status Admit(const mg_connection* connection) const;
  void Serve(mg_connection* connection);

  const std::string host_;
  const bool on_loopback_;
  const Handler handler_;
  Budget memory_;
  std::string address_;
  mg_context* context_ = nullptr;
};

}  // namespace rowbank::server
