#include "server/http/http_server.h"

#include <arpa/inet.h>
#include <civetweb.h>
#include <netdb.h>
#include <netinet/in.h>

#include <array>
#include <ostream>
#include <streambuf>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/status.h"
#include "core/text.h"
#include "server/rpc/listen.h"

namespace rowbank::server {
namespace {

constexpr absl::Duration kLongestReply = absl::Seconds(30);
// The socket takes this much at once, however slow its client is.
constexpr size_t kSmallReply = size_t{64} << 10;

// The page runs nothing but its own script, and reaches nothing but its own server.
constexpr char kHeaders[] =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'\r\n"
    "Cross-Origin-Resource-Policy: same-origin\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "Referrer-Policy: no-referrer\r\n"
    "Cache-Control: no-store\r\n"
    "Allow: GET, HEAD\r\n"
    "Connection: close\r\n";

std::string Unbracketed(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

// The host's first address, in the form that civetweb takes. IPv4 goes first.
std::string NumericHost(const std::string& host) {
  for (const int family : {AF_INET, AF_INET6}) {
    const addrinfo hints = {.ai_family = family, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(Unbracketed(host).c_str(), nullptr, &hints, &found) != 0) continue;
    std::array<char, NI_MAXHOST> text = {};
    getnameinfo(found->ai_addr, found->ai_addrlen, text.data(), text.size(), nullptr, 0,
                NI_NUMERICHOST);
    freeaddrinfo(found);
    return family == AF_INET ? text.data() : absl::StrFormat("[%s]", text.data());
  }
  return host;
}

bool IsLoopback(const std::string& host) {
  const std::string numeric = NumericHost(host);
  return numeric.starts_with("127.") || numeric == "[::1]";
}

// Whether nobody else's DNS can make this name point here.
bool IsFixedName(const std::string& host) {
  in6_addr address = {};
  return host == "localhost" || host.ends_with(".localhost") ||
         inet_pton(host.starts_with('[') ? AF_INET6 : AF_INET, Unbracketed(host).c_str(),
                   &address) == 1;
}

// The one place where a status becomes HTTP's.
int HttpCodeOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kResourceExhausted:
      return 400;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kUnimplemented:
      return 405;
    case absl::StatusCode::kCancelled:
    case absl::StatusCode::kUnavailable:
      return 503;
    case absl::StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

// Sends a body a piece at a time, and gives up on a client that takes too long.
class BodyBuffer : public std::streambuf {
 public:
  BodyBuffer(mg_connection* connection, bool chunked) : connection_(connection), chunked_(chunked) {
    Reset();
  }

  // Without this, a client can tell that the body was cut short.
  void Finish() {
    if (pptr() != pbase()) Send();
    if (chunked_) Send();
  }

 private:
  int_type overflow(int_type c) override {
    if (!Send()) return traits_type::eof();
    return c == traits_type::eof() ? 0 : sputc(traits_type::to_char_type(c));
  }

  void Reset() { setp(bytes_.data(), bytes_.data() + bytes_.size()); }

  bool Send() {
    const auto size = static_cast<int>(pptr() - pbase());
    good_ = good_ && absl::Now() < deadline_ &&
            (chunked_ ? mg_send_chunk(connection_, pbase(), size) > 0
                      : mg_write(connection_, pbase(), size) == size);
    Reset();
    return good_;
  }

  mg_connection* const connection_;
  const bool chunked_;
  const absl::Time deadline_ = absl::Now() + kLongestReply;
  bool good_ = true;
  std::string bytes_ = std::string(size_t{16} << 10, '\0');
};

void Send(mg_connection* connection, int code, const HttpReply& reply) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const bool chunked = std::string_view(request.http_version) != "1.0";
  const std::string head =
      absl::StrFormat("HTTP/1.1 %d %s\r\nContent-Type: %s\r\n%s%s\r\n", code,
                      mg_get_response_code_text(connection, code), reply.type, kHeaders,
                      chunked ? "Transfer-Encoding: chunked\r\n" : "");
  mg_write(connection, head.data(), head.size());
  if (std::string_view(request.request_method) == "HEAD") return;
  BodyBuffer buffer(connection, chunked);
  std::ostream out(&buffer);
  reply.write(out);
  buffer.Finish();
}

}  // namespace

std::optional<std::string> HttpRequest::Parameter(const char* name) const {
  std::string value(query.size() + 1, '\0');
  const int size =
      mg_get_var(std::string(query).c_str(), query.size(), name, value.data(), value.size());
  if (size < 0) return std::nullopt;
  value.resize(size);
  return value;
}

HttpReply HttpReply::Of(const char* type, std::string body) {
  const size_t weight = body.size();
  return {type, weight, [body = std::move(body)](std::ostream& out) { out << body; }};
}

HttpServer::HttpServer(std::string host, size_t memory, Handler handler)
    : host_(std::move(host)),
      on_loopback_(IsLoopback(host_)),
      handler_(std::move(handler)),
      memory_(memory) {}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& listen,
                                                              size_t memory, Handler handler) {
  RB_RETURN_IF_ERROR(CheckCanListen(listen));
  RB_ASSIGN_OR_RETURN(const HostPort where, ParseHostPort(listen));
  std::unique_ptr<HttpServer> server(
      new HttpServer(absl::AsciiStrToLower(where.host), memory, std::move(handler)));
  mg_callbacks callbacks = {};
  callbacks.begin_request = [](mg_connection* connection) {
    static_cast<HttpServer*>(mg_get_request_info(connection)->user_data)->Serve(connection);
    return 1;
  };
  // Its messages about one client are no event of the server's.
  callbacks.log_message = [](const mg_connection*, const char*) { return 1; };
  const std::string port = absl::StrFormat("%s:%d", NumericHost(where.host), where.port);
  // clang-format off
  const char* options[] = {
      "listening_ports", port.c_str(),
      "num_threads", "64",
      "request_timeout_ms", "5000",
      "max_request_size", "65536",  // The longest key, with every byte escaped.
      "enable_keep_alive", "no",
      "access_control_allow_origin", "",
      nullptr};
  // clang-format on
  server->context_ = mg_start(&callbacks, server.get(), options);
  mg_server_port bound = {};
  if (server->context_ == nullptr || mg_get_server_ports(server->context_, 1, &bound) != 1) {
    return absl::FailedPreconditionError("cannot listen on " + listen);
  }
  server->address_ = absl::StrFormat("%s:%d", where.host, bound.port);
  return server;
}

HttpServer::~HttpServer() {
  if (context_ != nullptr) mg_stop(context_);
}

absl::Status HttpServer::Admit(const mg_connection* connection) const {
  const auto header = [&](const char* name) -> std::string {
    const char* const value = mg_get_header(connection, name);
    return value != nullptr ? absl::AsciiStrToLower(value) : "";
  };
  const mg_request_info& request = *mg_get_request_info(connection);
  const std::string_view method = request.request_method;
  if (method != "GET" && method != "HEAD") {
    return absl::UnimplementedError("this server only reads: use GET");
  }
  // Any site can point a name of its own at 127.0.0.1, and its pages may then read what is there.
  std::string host = header("Host");
  if (const absl::StatusOr<HostPort> parsed = ParseHostPort(host); parsed.ok()) host = parsed->host;
  if (on_loopback_ && !host.empty() && host != host_ && !IsFixedName(host)) {
    return absl::PermissionDeniedError(absl::StrFormat(
        "this server listens on loopback, and does not answer to the name %s: use localhost or "
        "its address",
        Quoted(host)));
  }
  // Another site may link to the page, but not set the servers to work.
  const std::string site = header("Sec-Fetch-Site");
  if ((site == "cross-site" || site == "same-site") &&
      std::string_view(request.local_uri).starts_with("/api/")) {
    return absl::PermissionDeniedError("only the status page itself may ask for this");
  }
  return absl::OkStatus();
}

void HttpServer::Serve(mg_connection* connection) {
  const mg_request_info& info = *mg_get_request_info(connection);
  absl::Status status = Admit(connection);
  if (status.ok()) {
    const absl::StatusOr<HttpReply> reply =
        handler_({info.local_uri, info.query_string != nullptr ? info.query_string : ""});
    status = reply.status();
    if (reply.ok()) {
      if (const auto lease = memory_.TryAcquire(reply->weight > kSmallReply ? reply->weight : 0)) {
        return Send(connection, 200, *reply);
      }
      status = absl::UnavailableError("other large replies are being sent: try again");
    }
  }
  Send(connection, HttpCodeOf(status),
       HttpReply::Of("text/plain; charset=utf-8", Printable(std::string(status.message())) + "\n"));
}

}  // namespace rowbank::server
