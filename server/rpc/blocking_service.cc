#include "server/rpc/blocking_service.h"

#include <string>
#include <utility>

#include "grpcpp/support/method_handler.h"
#include "proto/frame.h"

namespace rowbank::server {

void BlockingService::Add(const char* path,
                          std::function<grpc::Status(grpc::ServerContext&, Stream&)> handler) {
  using Adapter =
      grpc::internal::BidiStreamingHandler<BlockingService, grpc::ByteBuffer, grpc::ByteBuffer>;
  const auto run = [handler = std::move(handler)](BlockingService*, grpc::ServerContext* context,
                                                  Stream* stream) {
    return handler(*context, *stream);
  };
  AddMethod(new grpc::internal::RpcServiceMethod(path, grpc::internal::RpcMethod::BIDI_STREAMING,
                                                 new Adapter(run, this)));
}

grpc::Status BlockingService::Parse(const grpc::ByteBuffer& bytes,
                                    google::protobuf::MessageLite& request) {
  if (bytes.Length() > 4096) {
    return {grpc::StatusCode::RESOURCE_EXHAUSTED, "the message is too large: the limit is 4 KiB"};
  }
  const absl::Status status = wire::Decode(bytes, request);
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

}  // namespace rowbank::server
