#include "bench/native/echo.h"

#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>

#include "absl/strings/str_format.h"

namespace rowbank::bench {
namespace {

constexpr char kLookup[] = "/rowbank.bench.Echo/Lookup";
constexpr char kPush[] = "/rowbank.bench.Echo/Push";
constexpr int64_t kPartBytes = 1 << 20;
constexpr int kInFlight = 8;

// Makes and reads messages of a given size. For one thread.
class Codec {
 public:
  explicit Codec(bool zero_copy) : zero_copy_(zero_copy) {}

  grpc::ByteBuffer Encode(size_t bytes) {
    if (zero_copy_) {
      // With one column, a row comes with twice its size in id.
      static const std::string* const payload = new std::string(4 * kPartBytes, 'x');
      const grpc::Slice slice(payload->data(), std::min(bytes, payload->size()),
                              grpc::Slice::STATIC_SLICE);
      return {&slice, 1};
    }
    // Each size keeps a message of its own, so that it is not filled again for every call.
    Message& message = bytes > kPartBytes / 2 ? large_ : small_;
    message.mutable_value()->resize(bytes);
    grpc::ByteBuffer buffer;
    bool owned = false;
    grpc::SerializationTraits<Message>::Serialize(message, &buffer, &owned);
    return buffer;
  }

  // The size of the payload, or zero if it is malformed.
  size_t Decode(grpc::ByteBuffer& buffer) {
    if (zero_copy_) return buffer.Length();
    const bool parsed = grpc::SerializationTraits<Message>::Deserialize(&buffer, &received_).ok();
    return parsed ? received_.value().size() : 0;
  }

 private:
  using Message = google::protobuf::BytesValue;

  const bool zero_copy_;
  Message small_;
  Message large_;
  Message received_;
};

// One call at the server. It owns itself, and is the tag of its operations.
class ServerCall {
 public:
  ServerCall(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue)
      : service_(service), queue_(queue) {
    service.RequestCall(&context_, &stream_, &queue, &queue, this);
  }

  void Advance(bool ok, Codec& codec, int dim) {
    if (!ok || stage_ == Stage::kReplying) {
      delete this;
    } else if (stage_ == Stage::kAccepting) {
      new ServerCall(service_, queue_);
      stage_ = Stage::kReading;
      stream_.Read(&request_, this);
    } else {
      const size_t ids = codec.Decode(request_) / sizeof(int64_t);
      const size_t reply = context_.method() == kLookup ? ids * dim * sizeof(float) : 0;
      stage_ = Stage::kReplying;
      stream_.WriteAndFinish(codec.Encode(reply), {}, grpc::Status::OK, this);
    }
  }

 private:
  enum class Stage { kAccepting, kReading, kReplying };

  grpc::AsyncGenericService& service_;
  grpc::ServerCompletionQueue& queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer request_;
  Stage stage_ = Stage::kAccepting;
};

class EchoClient : public EchoTarget {
 public:
  EchoClient(std::shared_ptr<grpc::Channel> channel, const EchoOptions& options)
      : stub_(std::move(channel)),
        codec_(options.zero_copy),
        row_bytes_(options.dim * sizeof(float)) {}

  absl::Status Lookup(const cli::Batch& batch, std::span<float> /*rows*/) override {
    return Exchange(kLookup, batch.distinct, sizeof(int64_t), row_bytes_);
  }

  absl::Status Push(const cli::Batch& batch, std::span<const float> /*gradients*/) override {
    return Exchange(kPush, batch.distinct, sizeof(int64_t) + row_bytes_, 0);
  }

  int64_t bytes_moved() const override { return bytes_moved_; }

 private:
  struct Call {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer reply;
    grpc::Status status;
    size_t expected = 0;
  };

  void Begin(Call& call, const char* method, size_t out, size_t back) {
    call.expected = back;
    call.context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(1));
    call.reader = stub_.PrepareUnaryCall(&call.context, method, codec_.Encode(out), &queue_);
    call.reader->StartCall();
    call.reader->Finish(&call.reply, &call.status, &call);
    bytes_moved_ += out + back;
  }

  absl::Status FinishOne() {
    void* tag = nullptr;
    bool ok = false;
    queue_.Next(&tag, &ok);
    Call& call = *static_cast<Call*>(tag);
    if (!call.status.ok()) return absl::UnavailableError("echo: " + call.status.error_message());
    if (codec_.Decode(call.reply) != call.expected) {
      return absl::InternalError("echo: a reply has the wrong size");
    }
    call.reply.Clear();
    return absl::OkStatus();
  }

  // Sends `out` bytes for each of `ids`, and receives `back`.
  absl::Status Exchange(const char* method, int64_t ids, int64_t out, int64_t back) {
    const int64_t parts = (ids * row_bytes_ + kPartBytes - 1) / kPartBytes;
    std::vector<Call> calls(parts);
    absl::Status status;
    for (int64_t begun = 0, finished = 0; finished < parts; ++finished) {
      for (; begun < std::min(parts, finished + kInFlight); ++begun) {
        const int64_t count = ids * (begun + 1) / parts - ids * begun / parts;
        Begin(calls[begun], method, count * out, count * back);
      }
      status.Update(FinishOne());
    }
    return status;
  }

  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  Codec codec_;
  const int64_t row_bytes_;
  int64_t bytes_moved_ = 0;
};

}  // namespace

absl::Status ServeEcho(const EchoOptions& options) {
  KeepFreedMemory();
  std::signal(SIGTERM, [](int) { _exit(0); });

  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.RegisterAsyncGenericService(&service);
  const std::unique_ptr<grpc::ServerCompletionQueue> queue = builder.AddCompletionQueue();
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) return absl::UnavailableError("echo: cannot listen on loopback");
  for (int i = 0; i < 2 * kInFlight; ++i) new ServerCall(service, *queue);
  absl::PrintF("listening on 127.0.0.1:%d\n", port);
  std::fflush(stdout);

  // Half of the cores are left to the client.
  std::vector<std::jthread> threads(
      std::clamp<int>(std::thread::hardware_concurrency() / 2, 1, kInFlight));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Codec codec(options.zero_copy);
      void* tag = nullptr;
      for (bool ok = false; queue->Next(&tag, &ok);) {
        static_cast<ServerCall*>(tag)->Advance(ok, codec, options.dim);
      }
    });
  }
  return absl::OkStatus();
}

std::unique_ptr<EchoTarget> EchoTarget::Connect(const std::string& address,
                                                const EchoOptions& options) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return std::make_unique<EchoClient>(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments), options);
}

void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);  // The most that glibc allows.
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_TOP_PAD, 64 << 20);
}

}  // namespace rowbank::bench
