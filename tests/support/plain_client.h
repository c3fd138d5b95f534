// A gRPC client that knows nothing of Rowbank but its messages.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "core/log.h"
#include "core/status.h"
#include "google/protobuf/text_format.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/impl/codegen/proto_utils.h"
#include "grpcpp/support/sync_stream.h"

namespace rowbank::test {

// A message from its text format.
template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  if (!google::protobuf::TextFormat::ParseFromString(text, &message)) LogFatal("bad: " + text);
  return message;
}

// Makes the calls that a generated stub makes. Thread-safe.
class PlainClient {
 public:
  explicit PlainClient(const std::string& address, absl::Duration timeout = absl::Seconds(60))
      : timeout_(timeout) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetMaxReceiveMessageSize(-1);
    channel_ = grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
  }

  // Sends one request, and returns every reply. Either type may be grpc::ByteBuffer. A `method`
  // without a slash is one of the Rowbank service.
  template <typename Reply, typename Request>
  absl::StatusOr<std::vector<Reply>> Stream(const std::string& method,
                                            const Request& request) const {
    const std::string path = method.starts_with('/') ? method : "/rowbank.v1.Rowbank/" + method;
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + timeout_));
    const std::unique_ptr<grpc::ClientReader<Reply>> reader(
        grpc::internal::ClientReaderFactory<Reply>::Create(
            channel_.get(), {path.c_str(), grpc::internal::RpcMethod::SERVER_STREAMING}, &context,
            request));
    std::vector<Reply> replies;
    for (Reply reply; reader->Read(&reply);) replies.push_back(reply);
    const grpc::Status status = reader->Finish();
    if (status.ok()) return replies;
    return absl::Status(static_cast<absl::StatusCode>(status.error_code()), status.error_message());
  }

  template <typename Reply, typename Request>
  absl::StatusOr<Reply> Call(const std::string& method, const Request& request) const {
    RB_ASSIGN_OR_RETURN(const std::vector<Reply> replies, Stream<Reply>(method, request));
    if (replies.size() != 1) return absl::UnknownError("not one reply");
    return replies[0];
  }

  // The same with the messages' bytes.
  absl::StatusOr<std::string> CallRaw(const std::string& method, const std::string& request) const {
    const grpc::Slice slice(request);
    RB_ASSIGN_OR_RETURN(const auto reply,
                        Call<grpc::ByteBuffer>(method, grpc::ByteBuffer(&slice, 1)));
    grpc::Slice whole;
    reply.DumpToSingleSlice(&whole);
    return std::string(whole.begin(), whole.end());
  }

 private:
  absl::Duration timeout_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace rowbank::test
