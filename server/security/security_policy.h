#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "net/dialer.h"
#include "server/config/options.h"
#include "server/security/caller.h"

namespace grpc {
class ServerContext;
class ServerCredentials;
}  // namespace grpc

namespace rowbank::net {
class TlsFiles;
}  // namespace rowbank::net

namespace rowbank::server {

// Holds the credentials that a server shows to others, and checks those of its callers. It reloads
// their files when they change. Thread-safe.
class SecurityPolicy {
 public:
  // Reads the files. A server that is `clustered` calls others, so it needs a token for them.
  // Errors are InvalidArgument, and name the flag.
  static absl::StatusOr<std::unique_ptr<SecurityPolicy>> Open(const SecurityOptions& options,
                                                              bool clustered);
  ~SecurityPolicy();

  // Refuses an address beyond loopback, unless callers are checked under TLS or --insecure is set.
  absl::Status CheckExposure(const char* flag, const std::string& address) const;

  // Refuses an etcd beyond loopback that has no TLS, if this server has TLS or tokens and not
  // --insecure. Whoever can answer for etcd can add a member, and so be sent every row.
  absl::Status CheckEtcd(const EtcdOptions& etcd) const;

  // Checks a connection that has just been accepted. Without tokens, client certificates or
  // --insecure, it returns PermissionDenied, always with the same message, unless the peer is a
  // process of this user or of root. Unavailable means that this cannot be told at the moment.
  absl::Status CheckConnection(int socket) const;

  // Returns null without TLS.
  const net::TlsFiles* tls() const;
  bool requires_client_cert() const;
  std::shared_ptr<grpc::ServerCredentials> ListenerCredentials() const;

  // Returns the credentials for this server's calls to others, and to itself at `own_address`.
  // They have the server role. The result may outlive the policy.
  net::Dialer DialerFor(const std::string& own_address) const;

  // Returns Unauthenticated for a missing or unknown token, and PermissionDenied if the role is too
  // low or the token is confined to another namespace than the call's. `purpose` goes into the
  // message, and reads like "to reset a table".
  absl::StatusOr<Caller> Check(const grpc::ServerContext& call, Role needed,
                               std::string_view purpose) const;
  // Checks a request for the status page, given its Authorization header.
  absl::StatusOr<Caller> CheckReader(std::string_view authorization) const;

 private:
  struct State;

  explicit SecurityPolicy(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace rowbank::server
