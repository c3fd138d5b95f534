#include "server/http/http_server.h"

#include <arpa/inet.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/write.hpp>
#include <chrono>
#include <optional>
#include <ostream>
#include <streambuf>
#include <string_view>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "core/log.h"
#include "core/status.h"
#include "core/text.h"
#include "net/listen.h"
#include "net/openssl.h"
#include "server/rpc/budget.h"
#include "server/security/security_policy.h"

namespace rowbank::server {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using SteadyClock = std::chrono::steady_clock;

constexpr int kHttpThreads = 64;
// Less than the gRPC port leaves, so that the metrics can tell when that one has to wait.
constexpr double kSpareFiles = 1.0 / 16;
constexpr std::chrono::seconds kTransferTimeout(
    5);  // For a request, and for each piece of a reply.
constexpr std::chrono::seconds kReplyTimeout(30);
constexpr std::chrono::seconds kCloseTimeout(1);
constexpr std::chrono::milliseconds kPollInterval(50);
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

// Returns whether the name is one that nobody else's DNS can point at this machine.
bool IsFixedName(const std::string& host) {
  in6_addr address = {};
  return host == "localhost" || host.ends_with(".localhost") ||
         inet_pton(host.starts_with('[') ? AF_INET6 : AF_INET, Unbracketed(host).c_str(),
                   &address) == 1;
}

// Returns the HTTP status for `status`, followed by any header that it needs.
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

// Gives one thread blocking calls on a socket, with or without TLS. Calls fail once the deadline
// has passed or the server stops, and one that is still waiting then closes the socket.
class HttpConnection {
 public:
  // Takes over the socket, unless it throws. Asio uses the protocol only to make addresses.
  HttpConnection(int socket, const std::atomic<bool>& stopping)
      : stopping_(stopping), socket_(io_, tcp::v6(), socket) {}

  int fd() { return socket_.native_handle(); }

  // Whether the client has closed its end, or only its output, which looks the same.
  bool HasEnded() {
    pollfd polled = {fd(), POLLRDHUP, 0};
    return poll(&polled, 1, 0) > 0;
  }

  void SetTimeout(SteadyClock::duration timeout) { deadline_ = SteadyClock::now() + timeout; }

  // Returns the first byte without consuming it.
  std::optional<char> Peek() {
    char byte = 0;
    socket_.async_receive(asio::buffer(&byte, 1), tcp::socket::message_peek, Completion(this));
    return Wait() ? std::optional(byte) : std::nullopt;
  }

  bool StartTls(asio::ssl::context& context) {
    tls_.emplace(socket_, context)
        .async_handshake(asio::ssl::stream_base::server, Completion(this));
    if (!Wait()) tls_.reset();
    return tls_.has_value();
  }

  // Returns Cancelled if the client leaves or takes too long.
  absl::StatusOr<HttpRequest> ReadRequest() {
    std::string head;
    while (head.size() < HttpRequest::kMaxHeadBytes) {
      tls_ ? tls_->async_read_some(asio::buffer(block_), Completion(this))
           : socket_.async_read_some(asio::buffer(block_), Completion(this));
      if (!Wait()) return absl::CancelledError();
      const size_t from = std::max<size_t>(head.size(), 2) - 2;
      head.append(block_.data(), transferred_);
      const size_t end = std::min(head.find("\n\r\n", from), head.find("\n\n", from));
      if (end != std::string::npos)
        return HttpRequest::Parse(std::string_view(head).substr(0, end));
    }
    return absl::InvalidArgumentError("the request is too long");
  }

  bool Write(std::string_view bytes) {
    SetTimeout(kTransferTimeout);
    tls_ ? asio::async_write(*tls_, asio::buffer(bytes.data(), bytes.size()), Completion(this))
         : asio::async_write(socket_, asio::buffer(bytes.data(), bytes.size()), Completion(this));
    Wait();
    return !error_;  // Even while the server stops, a reply that need not wait goes out whole.
  }

  // Ends the output, and discards input until the client closes. Closing with unread input would
  // reset the connection, and the client might lose the reply.
  void Close() {
    SetTimeout(kCloseTimeout);
    if (tls_) {
      tls_->async_shutdown(Completion(this));
      Wait();
    }
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error_);
    do {
      socket_.async_read_some(asio::buffer(block_), Completion(this));
    } while (Wait());
  }

 private:
  // Receives the result of the one operation that is under way.
  struct Completion {
    explicit Completion(HttpConnection* owner) : connection(owner) {}
    void operator()(const error_code& error, size_t transferred = 0) const {
      connection->error_ = error;
      connection->transferred_ = transferred;
    }
    HttpConnection* connection;
  };

  bool IsOverdue() const { return stopping_ || SteadyClock::now() > deadline_; }

  // Runs that operation to its end, and returns whether it succeeded.
  bool Wait() {
    for (io_.restart(); !io_.stopped();) {
      io_.run_for(kPollInterval);
      if (error_code ignored; !io_.stopped() && IsOverdue()) std::ignore = socket_.close(ignored);
    }
    return !error_ && !IsOverdue();
  }

  const std::atomic<bool>& stopping_;
  asio::io_context io_;
  tcp::socket socket_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  SteadyClock::time_point deadline_ = SteadyClock::now() + kTransferTimeout;
  std::array<char, 4096> block_ = {};
  error_code error_;
  size_t transferred_ = 0;
};

// Sends a body a piece at a time, and gives up on a client that takes too long.
class BodyBuffer : public std::streambuf {
 public:
  BodyBuffer(HttpConnection& connection, bool chunked)
      : connection_(connection), chunked_(chunked) {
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
    std::string piece(pbase(), pptr());
    if (chunked_) piece = absl::StrFormat("%x\r\n%s\r\n", piece.size(), piece);
    good_ = good_ && SteadyClock::now() < deadline_ && connection_.Write(piece);
    Reset();
    return good_;
  }

  HttpConnection& connection_;
  const bool chunked_;
  const SteadyClock::time_point deadline_ = SteadyClock::now() + kReplyTimeout;
  bool good_ = true;
  std::string bytes_ = std::string(size_t{16} << 10, '\0');
};

void SendReply(HttpConnection& connection, const HttpRequest& request, const absl::Status& status,
               const HttpReply& reply) {
  const std::string head = absl::StrFormat(
      "HTTP/1.1 %s\r\nContent-Type: %s\r\n%s%s\r\n", StatusLineOf(status), reply.type, kHeaders,
      request.takes_chunks ? "Transfer-Encoding: chunked\r\n" : "");
  if (!connection.Write(head) || request.method == "HEAD") return;
  BodyBuffer buffer(connection, request.takes_chunks);
  std::ostream out(&buffer);
  reply.write(out);
  buffer.Finish();
}

void SendError(HttpConnection& connection, const HttpRequest& request, const absl::Status& status) {
  SendReply(
      connection, request, status,
      HttpReply::Of("text/plain; charset=utf-8", Printable(std::string(status.message())) + "\n"));
}

class AsioHttpServer : public HttpServer {
 public:
  AsioHttpServer(std::unique_ptr<net::Listener> listener, HostPort where, bool on_loopback,
                 size_t memory, const SecurityPolicy& security, Handler handler)
      : where_(std::move(where)),
        on_loopback_(on_loopback),
        security_(security),
        handler_(std::move(handler)),
        memory_(memory),
        listener_(std::move(listener)) {
    for (int i = 0; i < kHttpThreads; ++i) threads_.emplace_back([this] { AcceptUntilStopped(); });
  }

  ~AsioHttpServer() override {
    stopping_ = true;
    listener_->Stop();
    for (std::thread& thread : threads_) thread.join();
  }

  std::string url() const override {
    return absl::StrFormat("%s://%s:%d/", security_.tls() != nullptr ? "https" : "http",
                           where_.host, listener_->port());
  }

 private:
  // Returns null once the server stops. The lock is held until Asio has opened its own descriptors
  // for the connection, so that the listener counts them.
  std::unique_ptr<HttpConnection> Accept() {
    const absl::MutexLock lock(&accept_mutex_);
    while (const std::optional<int> socket = listener_->Accept(kSpareFiles)) {
      try {
        return std::make_unique<HttpConnection>(*socket, stopping_);
      } catch (const boost::system::system_error&) {
        close(*socket);  // The process has run out of descriptors just now.
      }
    }
    return nullptr;
  }

  void AcceptUntilStopped() {
    while (const std::unique_ptr<HttpConnection> connection = Accept()) {
      const absl::Status admitted = security_.CheckConnection(connection->fd());
      try {
        if (absl::StatusOr<HttpRequest> request = Receive(*connection); request.ok()) {
          admitted.ok() ? Serve(*connection, *request) : SendError(*connection, *request, admitted);
        } else if (!absl::IsCancelled(request.status())) {
          SendError(*connection, HttpRequest(), request.status());
        }
        connection->Close();
      } catch (const boost::system::system_error& error) {
        LogWarning("a connection to --http has failed: %s", error.what());
      }
    }
  }

  // Returns a context for the current TLS files, or null if none could ever be made.
  std::shared_ptr<asio::ssl::context> TlsContext() {
    std::shared_ptr<const net::TlsPem> pem = security_.tls()->Current();
    const absl::MutexLock lock(&tls_mutex_);
    if (pem == pem_) return tls_context_;
    absl::StatusOr<net::SslContext> made = net::MakeSslContext(*pem);
    if (!made.ok()) return tls_context_;
    // A resumed session would not have its certificate checked again.
    SSL_CTX_set_session_cache_mode(made->get(), SSL_SESS_CACHE_OFF);
    SSL_CTX_set_options(made->get(), SSL_OP_NO_TICKET);
    SSL_CTX_set_num_tickets(made->get(), 0);
    if (security_.requires_client_cert()) {
      SSL_CTX_set_verify(made->get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    }
    pem_ = std::move(pem);
    return tls_context_ = std::make_shared<asio::ssl::context>(made->release());
  }

  // Returns Cancelled if there is nobody to send an error to.
  absl::StatusOr<HttpRequest> Receive(HttpConnection& connection) {
    if (security_.tls() == nullptr) return connection.ReadRequest();
    const std::optional<char> first = connection.Peek();
    if (!first) return absl::CancelledError();
    if (first != SSL3_RT_HANDSHAKE) {
      return absl::InvalidArgumentError("this server takes only TLS: use https://");
    }
    const std::shared_ptr<asio::ssl::context> context = TlsContext();
    if (context == nullptr || !connection.StartTls(*context)) return absl::CancelledError();
    return connection.ReadRequest();
  }

  absl::StatusOr<Caller> Admit(const HttpRequest& request) const {
    if (request.method != "GET" && request.method != "HEAD") {
      return absl::UnimplementedError("this server only reads: use GET");
    }
    // Any site can point a name of its own at 127.0.0.1, and its pages may then read what is there.
    // Under TLS it would need a certificate for that name.
    std::string host = absl::AsciiStrToLower(request.Header("host"));
    if (const absl::StatusOr<HostPort> parsed = ParseHostPort(host); parsed.ok())
      host = parsed->host;
    if (on_loopback_ && security_.tls() == nullptr && !host.empty() &&
        host != absl::AsciiStrToLower(where_.host) && !IsFixedName(host)) {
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
    return security_.CheckReader(request.Header("authorization"));
  }

  void Serve(HttpConnection& connection, HttpRequest& request) {
    request.is_abandoned = [&] { return stopping_ || connection.HasEnded(); };
    const absl::StatusOr<Caller> caller = Admit(request);
    if (!caller.ok()) return SendError(connection, request, caller.status());
    request.caller = *caller;
    const absl::StatusOr<HttpReply> reply = handler_(request);
    if (absl::IsUnauthenticated(reply.status())) {
      // It is another server that refuses this one, and a 401 would make the browser log out.
      return SendError(connection, request, absl::UnavailableError(reply.status().message()));
    }
    if (!reply.ok()) return SendError(connection, request, reply.status());
    const size_t bytes = reply->memory_bytes > kSmallReply ? reply->memory_bytes : 0;
    if (const auto lease = memory_.TryAcquire(bytes)) {
      return SendReply(connection, request, absl::OkStatus(), *reply);
    }
    SendError(connection, request,
              absl::UnavailableError("other large replies are being sent: try again"));
  }

  const HostPort where_;
  const bool on_loopback_;
  const SecurityPolicy& security_;
  const Handler handler_;
  Budget memory_;
  const std::unique_ptr<net::Listener> listener_;
  absl::Mutex accept_mutex_;
  std::atomic<bool> stopping_ = false;
  absl::Mutex tls_mutex_;
  std::shared_ptr<const net::TlsPem> pem_ ABSL_GUARDED_BY(tls_mutex_);
  std::shared_ptr<asio::ssl::context> tls_context_ ABSL_GUARDED_BY(tls_mutex_);
  std::vector<std::thread> threads_;
};

}  // namespace

HttpReply HttpReply::Of(const char* type, std::string body) {
  const size_t bytes = body.size();
  return {type, bytes, [body = std::move(body)](std::ostream& out) { out << body; }};
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const std::string& listen,
                                                              size_t memory,
                                                              const SecurityPolicy& security,
                                                              Handler handler) {
  RB_ASSIGN_OR_RETURN(const HostPort where, ParseHostPort(listen));
  RB_ASSIGN_OR_RETURN(const bool beyond_loopback, net::IsBeyondLoopback(listen));
  RB_ASSIGN_OR_RETURN(auto listener, net::Listener::Open(listen));
  return std::make_unique<AsioHttpServer>(std::move(listener), where, !beyond_loopback, memory,
                                          security, std::move(handler));
}

}  // namespace rowbank::server
