// What a client needs for a cluster that has TLS or tokens. docs/operations/security.md describes
// both.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace rowbank {

// With nothing set, a connection is plain and carries no token. The files are read again while the
// connection lasts, so they can be replaced under it.
//
// Without TLS, nothing is sent to a server on loopback unless it belongs to this user, to root, to
// the account of a service, or to a user whom ROWBANK_SERVER_USER names.
struct Credentials {
  // Each field from its variable: ROWBANK_TLS, ROWBANK_TLS_CA, ROWBANK_TOKEN and so on.
  static absl::StatusOr<Credentials> FromEnvironment();

  // Each of the next four turns TLS on as well.
  bool tls = false;
  // A PEM file of the authorities that sign servers' certificates. If empty, the system's.
  std::string tls_ca = {};
  // PEM files of this client's certificate chain and key, for servers that ask for one.
  std::string tls_cert = {};
  std::string tls_key = {};
  // The name that every server's certificate must have. If empty, the host of its address.
  std::string tls_server_name = {};

  // At most one of these.
  std::string token = {};
  std::string token_file = {};
};

}  // namespace rowbank
