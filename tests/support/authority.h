// Certificates and tokens for tests, made by the openssl program.
#pragma once

#include <string>
#include <vector>

#include "tests/support/temp_dir.h"

namespace rowbank::test {

// Test servers are at random addresses, so their certificates have this name instead.
inline constexpr char kServerName[] = "rowbank.test";

// A certificate authority, whose files last as long as it does.
class Authority {
 public:
  struct Identity {
    std::string cert;
    std::string key;
  };

  explicit Authority(const std::string& name = "ca");

  std::string ca() const { return directory_ / "ca.pem"; }
  // `names` and `uses` are as in OpenSSL's subjectAltName and extendedKeyUsage. With a negative
  // number of days it has expired.
  Identity Issue(const std::string& names = std::string("DNS:") + kServerName,
                 const std::string& uses = "serverAuth,clientAuth", int days = 2);

 private:
  TempDir directory_;
  int issued_ = 0;
};

// The flags of a server with that identity, which trusts `ca`.
std::vector<std::string> TlsFlags(const Authority::Identity& identity, const std::string& ca);

// A token that TokenLines gives that role.
inline std::string TokenOf(const std::string& role) { return "secret-of-the-" + role + "-role"; }
std::string TokenLines();

// Writes the file in one step, and returns its path.
std::string Replace(const std::string& path, const std::string& contents);

}  // namespace rowbank::test
