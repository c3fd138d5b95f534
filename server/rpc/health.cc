#include "server/rpc/health.h"

#include "absl/time/clock.h"
#include "proto/frame.h"
#include "server/rpc/blocking_service.h"
#include "server/rpc/health.pb.h"

namespace rowbank::server {

void Health::AddMethodsTo(BlockingService& service) const {
  using Request = grpc::health::v1::HealthCheckRequest;
  using Reply = grpc::health::v1::HealthCheckResponse;
  using Stream = BlockingService::Stream;
  const auto read = [](Stream& stream, Request& request) -> grpc::Status {
    grpc::ByteBuffer bytes;
    if (stream.Read(&bytes)) return BlockingService::Parse(bytes, request);
    return {grpc::StatusCode::INVALID_ARGUMENT, "the call has no request"};
  };
  const auto status_of = [this](const Request& request) {
    const bool liveness = request.service() == "liveness";
    if (!liveness && !request.service().empty() && !services_.contains(request.service())) {
      return Reply::SERVICE_UNKNOWN;
    }
    return !stopping_ && (liveness || serving_) ? Reply::SERVING : Reply::NOT_SERVING;
  };
  service.Add("/grpc.health.v1.Health/Check", [=](grpc::ServerContext&, Stream& stream) {
    Request request;
    if (grpc::Status status = read(stream, request); !status.ok()) return status;
    Reply reply;
    reply.set_status(status_of(request));
    if (reply.status() == Reply::SERVICE_UNKNOWN) {
      return grpc::Status(grpc::StatusCode::NOT_FOUND, "there is no such service");
    }
    stream.Write(wire::Encode(reply));
    return grpc::Status();
  });
  service.Add("/grpc.health.v1.Health/Watch", [=](grpc::ServerContext& context, Stream& stream) {
    Request request;
    if (grpc::Status status = read(stream, request); !status.ok()) return status;
    for (Reply reply; !context.IsCancelled(); absl::SleepFor(absl::Milliseconds(20))) {
      if (reply.status() == status_of(request)) continue;
      reply.set_status(status_of(request));
      if (!stream.Write(wire::Encode(reply))) break;
    }
    return grpc::Status::CANCELLED;
  });
}

}  // namespace rowbank::server
