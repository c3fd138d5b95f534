// gRPC says only that a handshake failed, or that a socket closed. This finds out why.
#pragma once

#include <string>

#include "absl/time/time.h"

namespace rowbank::net {

class TlsFiles;

// Shakes hands with the server, sends it nothing else, and returns what keeps a client with these
// files from talking to it, or empty if it finds nothing. `tls` is null for a client without TLS.
// The certificate must have `server_name` or, if that is empty, the address's host.
std::string FindTlsFault(const std::string& address, const TlsFiles* tls,
                         const std::string& server_name, absl::Time deadline);

}  // namespace rowbank::net
