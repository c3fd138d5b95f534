#pragma once

namespace rowbank::server {

// Has gRPC and protobuf write their messages as lines of the server's log. Call it once, early.
void AdoptLibraryLogs();

}  // namespace rowbank::server
