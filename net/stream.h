// A TCP connection, with TLS or without, for what does not go through gRPC.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "net/openssl.h"

namespace rowbank::net {

// No call outlasts its deadline, or raises SIGPIPE. For one thread at a time.
class Stream {
 public:
  // Owns `socket`, which must not block. Every wait ends once `cancel`, if given, can be read.
  explicit Stream(int socket, int cancel = -1) : socket_(socket), cancel_(cancel) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  // All that follows goes through the result. Set it up, then call Handshake.
  SSL* StartTls(SSL_CTX* context);
  bool Handshake(absl::Time deadline);

  // The next byte, which stays to be read, or -1. Only before StartTls.
  int Peek(absl::Time deadline);
  // Zero at the end, after an error, and at the deadline.
  size_t Read(std::span<char> bytes, absl::Time deadline);
  bool Write(std::string_view bytes, absl::Time deadline);
  // Says that nothing more follows, and discards what comes until the other end closes. To close
  // with bytes unread would reset the connection, and might lose what was sent.
  void Finish(absl::Time deadline);

 private:
  bool Await(int events, absl::Time deadline) const;
  size_t Receive(std::span<char> bytes, int flags, absl::Time deadline);
  bool Send(std::string_view bytes, absl::Time deadline);
  bool Flush(absl::Time deadline);
  // Repeats a call of OpenSSL's, moving its bytes, until it has a result or fails.
  int Drive(absl::FunctionRef<int()> call, absl::Time deadline);

  const int socket_;
  const int cancel_;
  Ssl ssl_;
};

}  // namespace rowbank::net
