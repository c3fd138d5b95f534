// For main.cc alone, since CLI11 is slow to compile.
#pragma once

#include <string>

#include "CLI/CLI.hpp"
#include "server/config/security_options.h"

namespace rowbank::server {

inline void AddSecurityFlags(CLI::App& app, SecurityOptions& options) {
  const auto add = [&](const char* name, const char* variable, std::string& value, const char* type,
                       const char* help) {
    app.add_option(name, value, help)->envname(variable)->option_text(type)->group("Security");
  };
  const auto add_flag = [&](const char* name, const char* variable, bool& value, const char* help) {
    app.add_flag(name, value, help)->envname(variable)->group("Security");
  };
  add("--tls-cert", "ROWBANK_TLS_CERT", options.tls_cert, "FILE",
      "This server's certificate chain, in PEM. It turns TLS on");
  add("--tls-key", "ROWBANK_TLS_KEY", options.tls_key, "FILE", "The certificate's private key");
  add("--tls-ca", "ROWBANK_TLS_CA", options.tls_ca, "FILE",
      "Who signs other servers' and clients' certificates");
  add("--tls-server-name", "ROWBANK_TLS_SERVER_NAME", options.tls_server_name, "NAME",
      "The name in other servers' certificates (their hosts)");
  add_flag("--tls-require-client-cert", "ROWBANK_TLS_REQUIRE_CLIENT_CERT",
           options.tls_require_client_cert, "Take only clients with a certificate from --tls-ca");
  add("--tokens", "ROWBANK_TOKENS", options.tokens, "FILE",
      "Take only calls with a token from these lines of ROLE TOKEN");
  add_flag("--insecure", "ROWBANK_INSECURE", options.insecure,
           "Allow listening beyond loopback without TLS or credentials");
}

}  // namespace rowbank::server
