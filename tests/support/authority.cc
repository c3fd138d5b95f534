#include "tests/support/authority.h"

#include <filesystem>
#include <fstream>

#include "core/log.h"
#include "tests/support/process.h"

namespace rowbank::test {
namespace {

void Run(const std::vector<std::string>& command) {
  Process process(command);
  if (process.Wait() != 0) LogFatal("openssl failed: " + process.err());
}

std::vector<std::string> NewKey(const std::string& name, const std::string& key,
                                const std::string& out) {
  return {"openssl", "req",   "-newkey",     "ec",      "-pkeyopt", "ec_paramgen_curve:P-256",
          "-nodes",  "-subj", "/CN=" + name, "-keyout", key,        "-out",
          out};
}

}  // namespace

Authority::Authority(const std::string& name) {
  std::vector<std::string> command = NewKey(name, directory_ / "ca.key", ca());
  command.emplace_back("-x509");
  Run(command);
}

Authority::Identity Authority::Issue(const std::string& names, const std::string& uses, int days) {
  const std::string stem = directory_ / std::to_string(++issued_);
  Run(NewKey("leaf", stem + ".key", stem + ".csr"));
  Replace(stem + ".ext", "subjectAltName=" + names + "\nextendedKeyUsage=" + uses + "\n");
  Run({"openssl", "x509", "-req", "-in", stem + ".csr", "-CA", ca(), "-CAkey",
       directory_ / "ca.key", "-days", std::to_string(days), "-extfile", stem + ".ext", "-out",
       stem + ".pem"});
  return {stem + ".pem", stem + ".key"};
}

std::vector<std::string> TlsFlags(const Authority::Identity& identity, const std::string& ca) {
  return {"--tls-cert=" + identity.cert, "--tls-key=" + identity.key, "--tls-ca=" + ca,
          std::string("--tls-server-name=") + kServerName};
}

std::string TokenLines() {
  std::string lines;
  for (const std::string role : {"read", "train", "owner", "admin", "server"}) {
    lines += role + " " + TokenOf(role) + "\n";
  }
  return lines;
}

std::string Replace(const std::string& path, const std::string& contents) {
  std::ofstream(path + ".new") << contents;
  std::filesystem::rename(path + ".new", path);
  return path;
}

}  // namespace rowbank::test
