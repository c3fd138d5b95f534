#include "server/rpc/health.h"

#include "absl/time/clock.h"
#include "server/rpc/blocking_service.h"
#include "server/rpc/health.pb.h"

namespace rowbank::server {

void Health::AddMethodsTo(BlockingService& service) const {
  using Request = grpc::health::v1::HealthCheckRequest;
  using Reply = grpc::health::v1::HealthCheckResponse;
  const auto status_of = [this](const Request& request) {
    const bool liveness = request.service() == "liveness";
    if (!liveness && !request.service().empty() && !services_.contains(request.service())) {
      return Reply::SERVICE_UNKNOWN;
    }
    return !stopping_ && (liveness || serving_) ? Reply::SERVING : Reply::NOT_SERVING;
  };
  service.Add("/grpc.health.v1.Health/Check", [=](BlockingCall& call) {
    Request request;
    if (grpc::Status status = call.Read(request); !status.ok()) return status;
    Reply reply;
    reply.set_status(status_of(request));
    if (reply.status() == Reply::SERVICE_UNKNOWN) {
      return grpc::Status(grpc::StatusCode::NOT_FOUND, "there is no such service");
    }
    call.Write(reply);
    return grpc::Status();
  });
  service.Add("/grpc.health.v1.Health/Watch", [=](BlockingCall& call) {
    Request request;
    if (grpc::Status status = call.Read(request); !status.ok()) return status;
    for (Reply reply; !call.context().IsCancelled(); absl::SleepFor(absl::Milliseconds(20))) {
      if (reply.status() == status_of(request)) continue;
      reply.set_status(status_of(request));
      if (!call.Write(reply)) break;
    }
    return grpc::Status::CANCELLED;
  });
}

}  // namespace rowbank::server
