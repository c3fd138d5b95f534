#pragma once

#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "grpcpp/server_builder.h"
#include "server/rpc/blocking_service.h"
#include "server/rpc/health.h"
#include "server/rpc/method_table.h"

namespace rowbank::server {

// A small gRPC server for the connections that are not admitted. It answers health checks, and
// tells every other call why it is refused, which closing the connection could not. Its callers
// reach no handler, and none of the real server's memory. Thread-safe.
class RefusingServer {
 public:
  // `methods`, `health` and `watch` must outlive it.
  RefusingServer(const std::vector<Method>& methods, const Health& health, IntakeWatch& watch,
                 std::shared_ptr<grpc::ServerCredentials> credentials, const absl::Status& reason);
  ~RefusingServer();

  // Takes over a connected socket.
  void Adopt(int socket);

 private:
  BlockingService service_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace rowbank::server
