#include "server/rpc/blocking_service.h"

#include <utility>

#include "grpcpp/support/method_handler.h"
#include "proto/frame.h"

namespace rowbank::server {

grpc::Status BlockingCall::Read(google::protobuf::MessageLite& request) {
  constexpr size_t kLimit = 4096;
  grpc::ByteBuffer bytes;
  const auto entry = watch_.Add(*this);
  watch_.BeginRead(entry, kLimit);
  const bool has_request = stream_.Read(&bytes);
  if (!watch_.EndRead(entry, bytes.Length()) || bytes.Length() > kLimit) {
    return {grpc::StatusCode::RESOURCE_EXHAUSTED, "the message is too large: the limit is 4 KiB"};
  }
  if (!has_request) return {grpc::StatusCode::OUT_OF_RANGE, "the call has no request"};
  const absl::Status status = wire::Decode(bytes, request);
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

bool BlockingCall::Write(const google::protobuf::MessageLite& reply) {
  return stream_.Write(wire::Encode(reply));
}

void BlockingService::Add(const char* path, std::function<grpc::Status(BlockingCall&)> handler) {
  using Adapter =
      grpc::internal::BidiStreamingHandler<BlockingService, grpc::ByteBuffer, grpc::ByteBuffer>;
  const auto run = [handler = std::move(handler)](BlockingService* self,
                                                  grpc::ServerContext* context,
                                                  BlockingCall::Stream* stream) {
    BlockingCall call(*context, *stream, self->watch_);
    return handler(call);
  };
  AddMethod(new grpc::internal::RpcServiceMethod(path, grpc::internal::RpcMethod::BIDI_STREAMING,
                                                 new Adapter(run, this)));
}

}  // namespace rowbank::server
