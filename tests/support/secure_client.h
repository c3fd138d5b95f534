// A gRPC client with TLS and a token, which shares no code with Rowbank's.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/sync_stream.h"
#include "tests/support/authority.h"
#include "tests/support/process.h"

namespace rowbank::test {

class SecureClient {
 public:
  using Stream = grpc::ClientReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

  SecureClient(const std::string& address, const std::string& ca,
               const Authority::Identity& identity = {}) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetSslTargetNameOverride(kServerName);
    grpc::SslCredentialsOptions options = {ReadFile(ca)};
    if (!identity.cert.empty()) {
      options.pem_private_key = ReadFile(identity.key);
      options.pem_cert_chain = ReadFile(identity.cert);
    }
    channel_ = grpc::CreateCustomChannel(address, grpc::SslCredentials(options), arguments);
  }

  // Sends the request, if there is one. If not, the server is left waiting for it.
  std::unique_ptr<Stream> Start(grpc::ClientContext& context, const std::string& method,
                                const std::string& token,
                                const std::optional<std::string>& request) const {
    context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Seconds(20)));
    if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
    std::unique_ptr<Stream> stream(
        grpc::internal::ClientReaderWriterFactory<grpc::ByteBuffer, grpc::ByteBuffer>::Create(
            channel_.get(), {method.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING}, &context));
    if (request) {
      const grpc::Slice slice(*request);
      stream->WriteLast(grpc::ByteBuffer(&slice, 1), {});
    }
    return stream;
  }

  static absl::Status Finish(Stream& stream, std::vector<std::string>* replies = nullptr) {
    for (grpc::ByteBuffer reply; stream.Read(&reply);) {
      grpc::Slice whole;
      reply.DumpToSingleSlice(&whole);
      if (replies != nullptr) replies->emplace_back(whole.begin(), whole.end());
    }
    const grpc::Status status = stream.Finish();
    return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  }

  absl::Status Call(const std::string& method, const std::string& token,
                    const std::optional<std::string>& request) const {
    grpc::ClientContext context;
    return Finish(*Start(context, method, token, request));
  }

 private:
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace rowbank::test
