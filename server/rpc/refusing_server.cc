#include "server/rpc/refusing_server.h"

#include <string>
#include <utility>

#include "grpcpp/resource_quota.h"
#include "net/deadline.h"
#include "proto/protocol.h"
#include "server/rpc/reflection.h"

namespace rowbank::server {

RefusingServer::RefusingServer(const std::vector<Method>& methods, const Health& health,
                               IntakeWatch& watch,
                               std::shared_ptr<grpc::ServerCredentials> credentials,
                               const absl::Status& reason)
    : service_(watch) {
  const grpc::Status refusal(static_cast<grpc::StatusCode>(reason.code()),
                             std::string(reason.message()));
  const auto refuse = [refusal](BlockingCall& call) {
    call.context().AddTrailingMetadata(wire::kRefusalKey, "1");
    return grpc::Status(refusal);
  };
  for (const Method& method : methods) service_.Add(method.path.c_str(), refuse);
  service_.Add(kReflectionPath, refuse);
  health.AddMethodsTo(service_);
  grpc::ServerBuilder builder;
  builder.RegisterService(&service_);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(4 << 20).SetMaxThreads(16));
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 5000);
  acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      std::move(credentials));
  server_ = builder.BuildAndStart();
}

RefusingServer::~RefusingServer() { server_->Shutdown(net::DeadlineAfter(absl::ZeroDuration())); }

void RefusingServer::Adopt(int socket) {
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
  // Current releases of gRPC want a valid listener_fd, but do nothing with it.
  connection.listener_fd = connection.fd = socket;
  acceptor_->HandleNewConnection(&connection);
}

}  // namespace rowbank::server
