#include "server/rpc/health.h"

#include <utility>

#include "absl/time/clock.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/method_handler.h"
#include "server/rpc/health.pb.h"

namespace rowbank::server {

using grpc::internal::RpcMethod;
using grpc::internal::RpcServiceMethod;
using Request = grpc::health::v1::HealthCheckRequest;
using Reply = grpc::health::v1::HealthCheckResponse;

HealthService::HealthService(std::set<std::string> services) : services_(std::move(services)) {
  const auto status_of = [this](const Request& request) {
    const bool liveness = request.service() == "liveness";
    if (!liveness && !request.service().empty() && !services_.contains(request.service())) {
      return Reply::SERVICE_UNKNOWN;
    }
    return !stopping_ && (liveness || serving_) ? Reply::SERVING : Reply::NOT_SERVING;
  };
  const auto check = [=](HealthService*, grpc::ServerContext*, const Request* request,
                         Reply* reply) {
    reply->set_status(status_of(*request));
    return reply->status() == Reply::SERVICE_UNKNOWN
               ? grpc::Status(grpc::StatusCode::NOT_FOUND, "there is no such service")
               : grpc::Status::OK;
  };
  const auto watch = [=](HealthService*, grpc::ServerContext* context, const Request* request,
                         grpc::ServerWriter<Reply>* writer) {
    for (Reply reply; !context->IsCancelled(); absl::SleepFor(absl::Milliseconds(20))) {
      if (reply.status() == status_of(*request)) continue;
      reply.set_status(status_of(*request));
      if (!writer->Write(reply)) break;
    }
    return grpc::Status::CANCELLED;
  };
  AddMethod(new RpcServiceMethod(
      "/grpc.health.v1.Health/Check", RpcMethod::NORMAL_RPC,
      new grpc::internal::RpcMethodHandler<HealthService, Request, Reply>(check, this)));
  AddMethod(new RpcServiceMethod(
      "/grpc.health.v1.Health/Watch", RpcMethod::SERVER_STREAMING,
      new grpc::internal::ServerStreamingHandler<HealthService, Request, Reply>(watch, this)));
}

}  // namespace rowbank::server
