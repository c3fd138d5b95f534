// Services that anyone may call, and that run on gRPC's own threads.
#pragma once

#include <functional>
#include <string>

#include "grpcpp/impl/service_type.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/sync_stream.h"
#include "server/rpc/intake_watch.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace rowbank::server {

// One call to a BlockingService, for its handler's thread alone.
class BlockingCall final : private IntakeWatch::Subject {
 public:
  using Stream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  BlockingCall(grpc::ServerContext& context, Stream& stream, IntakeWatch& watch)
      : context_(context), stream_(stream), watch_(watch) {}

  grpc::ServerContext& context() const { return context_; }
  // Refuses a request of more than a few KiB, or a malformed one. Returns OUT_OF_RANGE if the
  // client sends no more.
  grpc::Status Read(google::protobuf::MessageLite& request);
  // Returns false if the client has gone.
  bool Write(const google::protobuf::MessageLite& reply);

 private:
  std::string Peer() const override { return context_.peer(); }
  void CutOff(const absl::Status& /*reason*/) override { context_.TryCancel(); }

  grpc::ServerContext& context_;
  Stream& stream_;
  IntakeWatch& watch_;
};

// Every method is a stream of raw messages, so that nothing is parsed before its size is known. Its
// handlers answer however busy the server's lanes are. Add the methods before the server starts.
class BlockingService : public grpc::Service {
 public:
  // `watch` must outlive the calls.
  explicit BlockingService(IntakeWatch& watch) : watch_(watch) {}

  // `path` must outlive the service.
  void Add(const char* path, std::function<grpc::Status(BlockingCall&)> handler);

 private:
  IntakeWatch& watch_;
};

}  // namespace rowbank::server
