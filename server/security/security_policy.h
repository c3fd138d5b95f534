// A server's credentials: what it shows to others, and what it asks of them.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "net/dialer.h"
#include "server/config/security_options.h"
#include "server/security/roles.h"

namespace grpc {
class ServerContext;
class ServerCredentials;
}  // namespace grpc

namespace rowbank::net {
class TlsFiles;
}  // namespace rowbank::net

namespace rowbank::server {

// Thread-safe.
class Guard {
 public:
  // Reads the files. A server that is `clustered` calls others, so it needs a token for them.
  // Errors are InvalidArgument, and name the flag.
  static absl::StatusOr<std::unique_ptr<Guard>> Open(const SecurityOptions& options,
                                                     bool clustered);
  ~Guard();

  // Refuses an address beyond loopback, unless callers are checked under TLS or --insecure is set.
  absl::Status CheckExposure(const char* flag, const std::string& address) const;

  // Null without TLS.
  const net::TlsFiles* tls() const;
  bool requires_client_cert() const;
  std::shared_ptr<grpc::ServerCredentials> ListenerCredentials() const;

  // For this server's calls, which have the server role: to others, and to itself at
  // `own_address`. The result may outlive the guard.
  net::Dialer DialerFor(const std::string& own_address) const;

  // Unauthenticated for a missing or unknown token, and PermissionDenied if the role is too low.
  // `purpose` is as in "to reset a table".
  absl::Status Check(const grpc::ServerContext& call, Role needed, std::string_view purpose) const;
  // For the status page, given the request's Authorization header.
  absl::Status CheckReader(std::string_view authorization) const;

 private:
  struct State;

  explicit Guard(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace rowbank::server
