#include "server/http/http_server.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>
#include <ostream>
#include <streambuf>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "core/status.h"
#include "core/text.h"
#include "net/listen.h"
#include "net/stream.h"
#include "server/security/guard.h"

namespace rowbank::server {
namespace {

using net::Stream;

constexpr int kThreads = 64;
// For a whole request, and for each piece of a reply.
constexpr absl::Duration kLongestWait = absl::Seconds(5);
constexpr absl::Duration kLongestReply = absl::Seconds(30);
constexpr absl::Duration kLongestGoodbye = absl::Seconds(1);
constexpr size_t kLongestHead = 65'536;  // The longest key, with every byte escaped.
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

// Whether nobody else's DNS can make this name point here.
bool IsFixedName(const std::string& host) {
  in6_addr address = {};
  return host == "localhost" || host.ends_with(".localhost") ||
         inet_pton(host.starts_with('[') ? AF_INET6 : AF_INET, Unbracketed(host).c_str(),
                   &address) == 1;
}

// The one place where a status becomes HTTP's. With it come the headers that it needs.
const char* StatusLineOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return "200 OK";
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kResourceExhausted:
      return "400 Bad Request";
    case absl::StatusCode::kUnauthenticated:
      return "401 Unauthorized\r\nWWW-Authenticate: Basic realm=\"Rowbank\"";
    case absl::StatusCode::kPermissionDenied:
      return "403 Forbidden";
    case absl::StatusCode::kNotFound:
      return "404 Not Found";
    case absl::StatusCode::kUnimplemented:
      return "405 Method Not Allowed";
    case absl::StatusCode::kCancelled:
    case absl::StatusCode::kUnavailable:
      return "503 Service Unavailable";
    case absl::StatusCode::kDeadlineExceeded:
      return "504 Gateway Timeout";
    default:
      return "500 Internal Server Error";
  }
}

// Sends a body a piece at a time, and gives up on a client that takes too long.
class BodyBuffer : public std::streambuf {
 public:
  BodyBuffer(Stream& stream, bool chunked) : stream_(stream), chunked_(chunked) { Reset(); }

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
    std::string piece(pbase(), pptr());
    if (chunked_) piece = absl::StrFormat("%x\r\n%s\r\n", piece.size(), piece);
    const absl::Time now = absl::Now();
    good_ = good_ && now < deadline_ && stream_.Write(piece, now + kLongestWait);
    Reset();
    return good_;
  }

  Stream& stream_;
  const bool chunked_;
  const absl::Time deadline_ = absl::Now() + kLongestReply;
  bool good_ = true;
  std::string bytes_ = std::string(size_t{16} << 10, '\0');
};

void Send(Stream& stream, const HttpRequest& request, const absl::Status& status,
          const HttpReply& reply) {
  const std::string head = absl::StrFormat(
      "HTTP/1.1 %s\r\nContent-Type: %s\r\n%s%s\r\n", StatusLineOf(status), reply.type, kHeaders,
      request.takes_chunks ? "Transfer-Encoding: chunked\r\n" : "");
  if (!stream.Write(head, absl::Now() + kLongestWait) || request.method == "HEAD") return;
  BodyBuffer buffer(stream, request.takes_chunks);
  std::ostream out(&buffer);
  reply.write(out);
  buffer.Finish();
}

void Refuse(Stream& stream, const HttpRequest& request, const absl::Status& status) {
  Send(stream, request, status,
       HttpReply::Of("text/plain; charset=utf-8", Printable(std::string(status.message())) + "\n"));
}

// Cancelled if the client leaves, or takes too long.
absl::StatusOr<HttpRequest> ReadRequest(Stream& stream, absl::Time deadline) {
  std::string head;
  std::array<char, 4096> block = {};
  while (head.size() < kLongestHead) {
    const size_t size = stream.Read(block, deadline);
    if (size == 0) return absl::CancelledError();
    const size_t from = std::max<size_t>(head.size(), 2) - 2;
    head.append(block.data(), size);
    const size_t end = std::min(head.find("\n\r\n", from), head.find("\n\n", from));
    if (end != std::string::npos) return HttpRequest::Parse(std::string_view(head).substr(0, end));
  }
  return absl::InvalidArgumentError("the request is too long");
}

}  // namespace

HttpReply HttpReply::Of(const char* type, std::string body) {
  const size_t weight = body.size();
  return {type, weight, [body = std::move(body)](std::ostream& out) { out << body; }};
}

HttpServer::HttpServer(std::string host, size_t memory, const Guard& guard, Handler handler)
    : host_(std::move(host)), guard_(guard), handler_(std::move(handler)), memory_(memory) {}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& listen,
                                                              size_t memory, const Guard& guard,
                                                              Handler handler) {
  RB_ASSIGN_OR_RETURN(const HostPort where, ParseHostPort(listen));
  std::unique_ptr<HttpServer> server(
      new HttpServer(absl::AsciiStrToLower(where.host), memory, guard, std::move(handler)));
  RB_ASSIGN_OR_RETURN(const bool beyond_loopback, net::IsBeyondLoopback(listen));
  server->on_loopback_ = !beyond_loopback;
  RB_ASSIGN_OR_RETURN(const net::Listener listener, net::Listen(listen));
  server->listener_ = listener.socket;
  server->stopping_ = eventfd(0, EFD_CLOEXEC);
  if (server->stopping_ < 0) return absl::ErrnoToStatus(errno, "cannot listen on " + listen);
  server->url_ = absl::StrFormat("%s://%s:%d/", guard.tls() != nullptr ? "https" : "http",
                                 where.host, listener.port);
  for (int i = 0; i < kThreads; ++i) {
    server->threads_.emplace_back([self = server.get()] {
      for (int socket = 0; (socket = self->Accept()) >= 0;) {
        Stream stream(socket, self->stopping_);
        self->Converse(stream);
      }
    });
  }
  return server;
}

HttpServer::~HttpServer() {
  if (stopping_ >= 0) eventfd_write(stopping_, 1);
  for (std::thread& thread : threads_) thread.join();
  if (stopping_ >= 0) close(stopping_);
  if (listener_ >= 0) close(listener_);
}

int HttpServer::Accept() {
  const absl::MutexLock lock(&accept_mutex_);
  while (true) {
    std::array<pollfd, 2> watched = {{{listener_, POLLIN, 0}, {stopping_, POLLIN, 0}}};
    poll(watched.data(), watched.size(), -1);
    if (watched[1].revents != 0) return -1;
    const int socket = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0) {
      const int on = 1;
      setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
      return socket;
    }
    absl::SleepFor(absl::Milliseconds(10));  // It may be out of descriptors.
  }
}

std::shared_ptr<SSL_CTX> HttpServer::TlsContext() {
  std::shared_ptr<const net::TlsPem> pem = guard_.tls()->Current();
  const absl::MutexLock lock(&tls_mutex_);
  if (pem == pem_) return tls_context_;
  absl::StatusOr<net::SslContext> context = net::MakeSslContext(*pem);
  if (!context.ok()) return tls_context_;
  pem_ = std::move(pem);
  tls_context_ = *std::move(context);
  // A resumed session would not have its certificate checked again.
  SSL_CTX_set_session_cache_mode(tls_context_.get(), SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(tls_context_.get(), SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(tls_context_.get(), 0);
  if (guard_.requires_client_cert()) {
    SSL_CTX_set_verify(tls_context_.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT,
                       nullptr);
  }
  return tls_context_;
}

void HttpServer::Converse(Stream& stream) {
  const absl::Time deadline = absl::Now() + kLongestWait;
  absl::StatusOr<HttpRequest> request = absl::CancelledError();
  if (guard_.tls() == nullptr) {
    request = ReadRequest(stream, deadline);
  } else if (const int first = stream.Peek(deadline); first == SSL3_RT_HANDSHAKE) {
    const std::shared_ptr<SSL_CTX> context = TlsContext();
    if (context == nullptr) return;
    SSL_set_accept_state(stream.StartTls(context.get()));
    if (stream.Handshake(deadline)) request = ReadRequest(stream, deadline);
  } else if (first >= 0) {
    request = absl::InvalidArgumentError("this server takes only TLS: use https://");
  }
  if (request.ok()) {
    Serve(stream, *request);
  } else if (!absl::IsCancelled(request.status())) {
    Refuse(stream, HttpRequest(), request.status());
  }
  stream.Finish(absl::Now() + kLongestGoodbye);
}

absl::Status HttpServer::Admit(const HttpRequest& request) const {
  if (request.method != "GET" && request.method != "HEAD") {
    return absl::UnimplementedError("this server only reads: use GET");
  }
  // Any site can point a name of its own at 127.0.0.1, and its pages may then read what is there.
  // Under TLS it would need a certificate for that name.
  std::string host = absl::AsciiStrToLower(request.Header("host"));
  if (const absl::StatusOr<HostPort> parsed = ParseHostPort(host); parsed.ok()) host = parsed->host;
  if (on_loopback_ && guard_.tls() == nullptr && !host.empty() && host != host_ &&
      !IsFixedName(host)) {
    return absl::PermissionDeniedError(absl::StrFormat(
        "this server listens on loopback, and does not answer to the name %s: use localhost or "
        "its address",
        Quoted(host)));
  }
  // Another site may link to the page, but not set the servers to work.
  const std::string site = absl::AsciiStrToLower(request.Header("sec-fetch-site"));
  if ((site == "cross-site" || site == "same-site") && request.path.starts_with("/api/")) {
    return absl::PermissionDeniedError("only the status page itself may ask for this");
  }
  return guard_.CheckReader(request.Header("authorization"));
}

void HttpServer::Serve(Stream& stream, const HttpRequest& request) {
  if (const absl::Status admitted = Admit(request); !admitted.ok()) {
    return Refuse(stream, request, admitted);
  }
  const absl::StatusOr<HttpReply> reply = handler_(request);
  if (absl::IsUnauthenticated(reply.status())) {
    // It is another server that refuses this one, and a 401 would make the browser log out.
    return Refuse(stream, request, absl::UnavailableError(reply.status().message()));
  }
  if (!reply.ok()) return Refuse(stream, request, reply.status());
  if (const auto lease = memory_.TryAcquire(reply->weight > kSmallReply ? reply->weight : 0)) {
    return Send(stream, request, absl::OkStatus(), *reply);
  }
  Refuse(stream, request, absl::UnavailableError("other large replies are being sent: try again"));
}

}  // namespace rowbank::server
