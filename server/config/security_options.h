#pragma once

#include <string>

namespace rowbank::server {

// The flags that docs/security.md describes. They name files, and never hold a secret.
struct SecurityOptions {
  std::string tls_cert = {};
  std::string tls_key = {};
  std::string tls_ca = {};
  std::string tls_server_name = {};
  bool tls_require_client_cert = false;
  std::string tokens = {};
  bool insecure = false;
};

}  // namespace rowbank::server
