// Services that anyone may call, and that run on gRPC's own threads.
#pragma once

#include <functional>

#include "grpcpp/impl/service_type.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/sync_stream.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace rowbank::server {

// Every method is a stream of raw messages, so that nothing is parsed before its size is known. Its
// handlers answer however busy the server's lanes are. Add the methods before the server starts.
class BlockingService : public grpc::Service {
 public:
  using Stream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  // `path` must outlive the service.
  void Add(const char* path, std::function<grpc::Status(grpc::ServerContext&, Stream&)> handler);

  // Refuses a request of more than a few KiB, or a malformed one.
  static grpc::Status Parse(const grpc::ByteBuffer& bytes, google::protobuf::MessageLite& request);
};

}  // namespace rowbank::server
