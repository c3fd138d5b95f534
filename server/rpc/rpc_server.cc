#include "server/rpc/rpc_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "core/clock.h"
#include "core/log.h"
#include "core/text.h"
#include "google/protobuf/descriptor.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/support/async_stream.h"
#include "net/deadline.h"
#include "net/listen.h"
#include "proto/protocol.h"
#include "server/rpc/blocking_service.h"
#include "server/rpc/health.h"
#include "server/rpc/reflection.h"
#include "server/rpc/refusing_server.h"
#include "server/rpc/request_cost.h"
#include "server/security/security_policy.h"

namespace rowbank::server {
namespace {

using Stream = grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

constexpr int kAcceptorsPerMethod = 8;
// gRPC's limit on metadata is 8 KiB, and it may take three bytes for each of a message's.
constexpr size_t kMaxErrorBytes = 2000;
constexpr int kKeepaliveMs = 10'000;
// Connections leave this share of the limit on open files to the shards.
constexpr double kSpareFileShare = 1.0 / 8;
// Requests that grow past their lane's reserve when they are parsed borrow the rest from a budget
// of this size, one for each of the lanes' budgets.
constexpr size_t kOverflowBytes = size_t{8} << 20;

// Leaves room for the rows that a call may have, and for all the tables that it may name.
size_t MaxParsedSize(const Lane& lane) {
  return std::max(kOverflowBytes, lane.max_request_bytes * 3 / 2 + (size_t{2} << 20));
}

const google::protobuf::Descriptor& RequestTypeOf(const Method& method) {
  std::string name = method.path.substr(1);
  std::ranges::replace(name, '/', '.');
  return *google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(name)->input_type();
}

// "package.Service"
std::string ServiceOf(const Method& method) {
  return method.path.substr(1, method.path.rfind('/') - 1);
}

// The one place where a status becomes gRPC's. The two have the same codes.
grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()),
          Printable(std::string(status.message().substr(0, kMaxErrorBytes)))};
}

void Configure(grpc::ServerBuilder& builder, const RpcOptions& options, size_t max_request_bytes) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(max_request_bytes));
  // gRPC would inflate a message whole, to a thousand times its size, before anyone could look.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  // Probing would widen the window of every stream, admitted or not.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             static_cast<int>(options.stream_window));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  // Each connection keeps the buffer that it last read into.
  builder.AddChannelArgument(
      GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE,
      static_cast<int>(std::min<size_t>(4 * options.stream_window, 4 << 20)));
  // The quota stops huge messages that the IntakeWatch cannot see or is too slow for.
  // Its threads serve only health and reflection, which anyone may call, and each stream takes one.
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(options.max_buffered_bytes).SetMaxThreads(64));
  // Drops the calls of a client that has vanished, and lets clients watch for us in turn.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 1000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
}

// A probe of the port has often closed its connection before that is accepted.
bool IsOpenBothWays(int socket) {
  pollfd polled = {socket, POLLRDHUP, 0};
  return poll(&polled, 1, 0) == 0;
}

void AwaitZero(const std::atomic<int>& count, absl::Time deadline) {
  while (count > 0 && SteadyNow() < deadline) absl::SleepFor(absl::Milliseconds(1));
}

// What the completion queue returns.
class CompletionTag {
 public:
  virtual void Proceed(bool ok) = 0;

 protected:
  ~CompletionTag() = default;
};

}  // namespace

// What generated code would be, with every method a stream of raw messages.
class RpcServer::Service : public grpc::Service {
 public:
  int Add(const Method& method) {
    AddMethod(new grpc::internal::RpcServiceMethod(
        method.path.c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRaw(methods_);
    return methods_++;
  }
  using grpc::Service::RequestAsyncBidiStreaming;

 private:
  int methods_ = 0;
};

// A call from before it arrives until it ends. It has one operation under way at a time, whose tag
// it is, and it deletes itself once all of its tags have come back.
class RpcServer::ServerCall final : public Call,
                                    private CompletionTag,
                                    private StallWatch::Subject,
                                    private IntakeWatch::Subject {
 public:
  struct Route {
    RpcServer& server;
    const Method& method;
    Service& service;
    int index;
    MethodTraffic& traffic;
    const std::string& purpose;
    const google::protobuf::Descriptor& request_type;
    Budget& overflow;
  };

  static void Accept(const Route& route) {
    auto* const call = new ServerCall(route);
    grpc::ServerCompletionQueue* const queue = route.server.queue_.get();
    // This costs an event for each call, and a handler without a pool is soon done anyway.
    if (call->lane_.pool != nullptr) call->context_.AsyncNotifyWhenDone(call->end_.tag());
    route.service.RequestAsyncBidiStreaming(route.index, &call->context_, &call->stream_, queue,
                                            queue, call->tag());
  }

  void Proceed(bool ok) override {
    if (stage_ == Stage::kReading || stage_ == Stage::kSending) watched_->Proceed();
    switch (stage_) {
      case Stage::kAccepting:
        return ok ? Admit() : delete this;
      case Stage::kReading:
        if (!route_.server.intake_watch_.EndRead(intake_, request_.Length())) return Unref();
        return ok ? Dispatch() : Refuse(absl::InvalidArgumentError("the call has no request"));
      case Stage::kSending:
        sent_ok_ = ok;
        return sent_->Notify();
      case Stage::kFinishing:
        return Unref();
    }
  }

  grpc::ByteBuffer TakeRequest() override {
    grpc::ByteBuffer request;
    request.Swap(&request_);
    return request;
  }
  const Caller& caller() const override { return caller_; }
  absl::Duration time_left() const override { return net::TimeUntil(context_.raw_deadline()); }
  bool cancelled() const override { return cancelled_; }
  bool abandoned() const override { return route_.server.state_ == State::kAbandoning; }
  void Hold(Budget::Lease lease) override { held_ = std::move(lease); }

  absl::Status Send(const grpc::ByteBuffer& reply) override {
    // A stream may outlast its token.
    RB_ASSIGN_OR_RETURN(const Caller present, CheckRole());
    if (present.ns != caller_.ns) {
      return absl::PermissionDeniedError("the token has been confined to another namespace");
    }
    absl::Notification sent;
    sent_ = &sent;
    route_.server.traffic_.bytes_sent += reply.Length();
    stage_ = Stage::kSending;
    watched_->Await();
    stream_.Write(reply, tag());
    sent.WaitForNotification();
    return sent_ok_ ? absl::OkStatus() : absl::CancelledError("the client has gone");
  }

 private:
  // kAccepting -> kReading -> any number of kSending -> kFinishing, which may come at any point.
  enum class Stage { kAccepting, kReading, kSending, kFinishing };

  // Counts something for as long as it lives.
  class ScopedCount {
   public:
    explicit ScopedCount(std::atomic<int>& count) : count_(count) { ++count_; }
    ScopedCount(const ScopedCount&) = delete;
    ScopedCount& operator=(const ScopedCount&) = delete;
    ~ScopedCount() { --count_; }

   private:
    std::atomic<int>& count_;
  };

  // For an event that may come while the call's own operation is under way.
  class SideTag final : CompletionTag {
   public:
    SideTag(ServerCall& call, void (*on_event)(ServerCall&)) : call_(call), on_event_(on_event) {}
    CompletionTag* tag() { return this; }
    void Proceed(bool /*ok*/) override {
      on_event_(call_);
      call_.Unref();
    }

   private:
    ServerCall& call_;
    void (*const on_event_)(ServerCall&);
  };

  explicit ServerCall(const Route& route)
      : alive_(route.server.calls_), route_(route), lane_(route.method.lane) {}

  CompletionTag* tag() { return this; }
  void Unref() {
    if (--references_ == 0) delete this;
  }

  void Admit() {
    arrived_ = std::chrono::steady_clock::now();
    Accept(route_);
    accepted_.emplace(route_.server.accepted_);
    absl::StatusOr<Caller> allowed = CheckRole();
    if (!allowed.ok()) return Refuse(allowed.status());
    caller_ = *std::move(allowed);
    if (lane_.pool != nullptr) pooled_.emplace(route_.server.pooled_);
    if (route_.server.state_ >= (pooled_ ? State::kDrainingPools : State::kDraining)) {
      return Refuse(absl::UnavailableError("it is stopping"));
    }
    watched_.emplace(route_.server.stall_watch_, static_cast<StallWatch::Subject&>(*this),
                     *lane_.budget, reserve_, held_);
    intake_ = route_.server.intake_watch_.Add(*this);
    Queue();
  }

  absl::StatusOr<Caller> CheckRole() const {
    return route_.server.security_.Check(context_, route_.method.rule.role, route_.purpose);
  }

  absl::Status CheckRequest() const {
    const auto& needs_owner = route_.method.rule.needs_owner;
    // That spares an owner's request a second parse.
    if (needs_owner == nullptr || caller_.role >= Role::kOwner) return absl::OkStatus();
    const char* const purpose = needs_owner(request_);
    if (purpose == nullptr) return absl::OkStatus();
    return route_.server.security_.Check(context_, Role::kOwner, purpose).status();
  }

  void Queue() override {
    lane_.budget->Acquire(lane_.reserve, [this](Budget::Lease lease) {
      if (watched_->Park()) return;
      reserve_ = std::move(lease);
      stage_ = Stage::kReading;
      watched_->Await();
      route_.server.intake_watch_.BeginRead(intake_, lane_.max_request_bytes);
      stream_.Read(&request_, tag());
    });
  }
  std::string Peer() const override { return context_.peer(); }
  void Cancel() override { context_.TryCancel(); }
  // Finishing the call ends its read too.
  void CutOff(const absl::Status& reason) override {
    ++references_;
    Finish(reason, cut_off_.tag());
  }

  void Dispatch() {
    ++route_.server.traffic_.requests;
    route_.server.traffic_.bytes_received += request_.Length();
    if (request_.Length() > lane_.max_request_bytes) {
      return Refuse(wire::TooLargeError(
          absl::StrFormat("the message is too large: it has %d bytes, and the limit is %d",
                          request_.Length(), lane_.max_request_bytes)));
    }
    const absl::StatusOr<size_t> parsed =
        ParsedSize(request_, route_.request_type, MaxParsedSize(lane_));
    if (!parsed.ok()) return Refuse(parsed.status());
    if (lane_.keeps_only_request) reserve_.ShrinkTo(std::max(request_.Length(), *parsed));
    if (*parsed > lane_.reserve) {
      return route_.overflow.Acquire(*parsed - lane_.reserve, [this](Budget::Lease lease) {
        overflow_ = std::move(lease);
        ThreadPool& pool = lane_.pool != nullptr ? *lane_.pool : route_.server.overflow_pool_;
        pool.Schedule([this] { Handle(); });
      });
    }
    if (lane_.pool == nullptr) return Handle();
    lane_.pool->Schedule([this] { Handle(); });
  }

  void Handle() {
    if (cancelled_) return Refuse(absl::CancelledError("the client has gone"));
    if (const absl::Status allowed = CheckRequest(); !allowed.ok()) return Refuse(allowed);
    const absl::StatusOr<grpc::ByteBuffer> reply = route_.method.handler(*this);
    if (!reply.ok()) return Refuse(reply.status());
    Count(absl::StatusCode::kOk);
    overflow_ = {};
    // A client that is slow to read keeps no more than its reply.
    const size_t reply_bytes = reply->Length();
    route_.server.traffic_.bytes_sent += reply_bytes;
    reserve_.ShrinkTo(reply_bytes);
    held_.ShrinkTo(reply_bytes);
    stage_ = Stage::kFinishing;
    watched_->Await();
    if (!reply->Valid()) return stream_.Finish(grpc::Status::OK, tag());
    stream_.WriteAndFinish(*reply, {}, grpc::Status::OK, tag());
  }

  void Count(absl::StatusCode code) const {
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - arrived_;
    route_.traffic.seconds.Add(taken.count());
    ++route_.traffic.by_code[static_cast<size_t>(code)];
  }

  void Refuse(const absl::Status& status) {
    request_.Clear();
    reserve_ = {};
    held_ = {};
    overflow_ = {};
    stage_ = Stage::kFinishing;
    Finish(status, tag());
  }

  void Finish(const absl::Status& error, CompletionTag* tag) {
    Count(error.code());
    context_.AddTrailingMetadata(wire::kRefusalKey,
                                 wire::IsTooLarge(error) ? wire::kTooLargeRefusal : "1");
    stream_.Finish(ToGrpc(error), tag);
  }

  const ScopedCount alive_;  // First, so that it is the last to go.
  std::optional<ScopedCount> accepted_;
  std::optional<ScopedCount> pooled_;
  const Route route_;
  const Lane& lane_;
  Budget::Lease reserve_;
  Budget::Lease held_;
  Budget::Lease overflow_;
  grpc::ServerContext context_;
  Stream stream_{&context_};
  // gRPC returns this one when a call that has arrived is finished or cancelled.
  SideTag end_{*this, [](ServerCall& call) { call.cancelled_ = call.context_.IsCancelled(); }};
  SideTag cut_off_{*this, [](ServerCall&) {}};
  IntakeWatch::Handle intake_;
  std::atomic<int> references_ = lane_.pool != nullptr ? 2 : 1;  // One for each tag.
  std::atomic<bool> cancelled_ = false;
  Caller caller_;
  grpc::ByteBuffer request_;
  std::chrono::steady_clock::time_point arrived_;
  Stage stage_ = Stage::kAccepting;
  absl::Notification* sent_ = nullptr;
  bool sent_ok_ = false;
  std::optional<StallWatch::Call> watched_;  // Last, so that it is the first to go.
};

RpcServer::RpcServer(const RpcOptions& options, Traffic& traffic)
    : traffic_(traffic),
      security_(options.security),
      stall_watch_(options.stalled_bytes),
      intake_watch_(options.stream_window) {}

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(const RpcOptions& options,
                                                            MethodTable& methods) {
  std::unique_ptr<RpcServer> server(new RpcServer(options, methods.traffic()));
  RB_ASSIGN_OR_RETURN(server->listener_, net::Listener::Open(options.listen));

  grpc::ServerBuilder builder;
  std::map<std::string, Service*> services;
  std::vector<ServerCall::Route> routes;
  size_t max_request_bytes = 0;
  for (const Method& method : methods.methods()) {
    Service*& service = services[ServiceOf(method)];
    if (service == nullptr) {
      service = server->services_.emplace_back(std::make_unique<Service>()).get();
      builder.RegisterService(service);
    }
    const std::string& purpose = server->purposes_.emplace_back(
        "to call " + method.path.substr(method.path.rfind('/') + 1) +
        (method.rule.needs_owner != nullptr ? " (and the owner role to destroy anything)" : ""));
    routes.push_back(
        {*server, method, *service, service->Add(method), methods.traffic().methods[method.path],
         purpose, RequestTypeOf(method),
         server->overflows_.try_emplace(method.lane.budget, kOverflowBytes).first->second});
    max_request_bytes = std::max(max_request_bytes, method.lane.max_request_bytes);
  }
  std::set<std::string> names;
  for (const auto& [name, service] : services) names.insert(name);
  server->health_ = std::make_unique<Health>(names);
  server->open_service_ = std::make_unique<BlockingService>(server->intake_watch_);
  server->health_->AddMethodsTo(*server->open_service_);
  AddReflectionMethod(std::move(names), *server->open_service_);
  builder.RegisterService(server->open_service_.get());
  Configure(builder, options, max_request_bytes);
  server->acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      options.security.ListenerCredentials());
  server->queue_ = builder.AddCompletionQueue();
  server->server_ = builder.BuildAndStart();
  if (server->server_ == nullptr) {
    return absl::FailedPreconditionError("cannot listen on " + options.listen);
  }

  for (const ServerCall::Route& route : routes) {
    for (int i = 0; i < kAcceptorsPerMethod; ++i) ServerCall::Accept(route);
  }
  for (int i = 0; i < options.threads; ++i) {
    server->threads_.emplace_back(&RpcServer::Poll, server.get());
  }
  server->accepting_ = std::thread(&RpcServer::AcceptConnections, server.get(), std::cref(methods));
  server->stall_ticks_.Start(StallWatch::kTick, [self = server.get()] {
    if (self->idle_threads_ > 0) self->stall_watch_.Tick();
  });
  server->intake_ticks_.StartPaced(absl::ZeroDuration(),
                                   [self = server.get()] { return self->intake_watch_.Tick(); });
  return server;
}

RpcServer::~RpcServer() { Stop(absl::ZeroDuration()); }

int RpcServer::port() const { return listener_->port(); }

void RpcServer::AcceptConnections(const MethodTable& methods) {
  std::optional<RefusingServer> refusing;
  while (const std::optional<int> socket = listener_->Accept(kSpareFileShare)) {
    setsockopt(*socket, IPPROTO_TCP, TCP_USER_TIMEOUT, &kKeepaliveMs, sizeof(kKeepaliveMs));
    const absl::Status admitted = security_.CheckConnection(*socket);
    intake_watch_.AddConnection(*socket);
    if (admitted.ok()) {
      grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
      // Current releases of gRPC want a valid listener_fd, but do nothing with it.
      connection.listener_fd = connection.fd = *socket;
      acceptor_->HandleNewConnection(&connection);
    } else if (absl::IsPermissionDenied(admitted) && IsOpenBothWays(*socket)) {
      if (!refusing) {
        LogWarning("refusing a connection, and not logging further ones: %s", admitted.message());
        refusing.emplace(methods.methods(), *health_, intake_watch_,
                         security_.ListenerCredentials(), admitted);
      }
      refusing->Adopt(*socket);
    } else {
      close(*socket);
    }
  }
}

void RpcServer::Poll() {
  void* tag = nullptr;
  bool ok = false;
  for (++idle_threads_; queue_->Next(&tag, &ok); ++idle_threads_) {
    --idle_threads_;
    static_cast<CompletionTag*>(tag)->Proceed(ok);
  }
}

void RpcServer::ReportServing(bool serving) { health_->Report(serving); }

void RpcServer::Stop(absl::Duration grace) {
  if (threads_.empty()) return;
  const absl::Time deadline = SteadyNow() + grace;
  health_->ReportStopping();
  state_ = State::kDrainingPools;
  AwaitZero(pooled_, deadline - grace / 2);
  state_ = State::kDraining;
  AwaitZero(accepted_, deadline);
  state_ = State::kAbandoning;
  listener_->Stop();
  accepting_.join();
  // gRPC would go on to wait for idle clients to acknowledge its goodbye, which they do not read.
  server_->Shutdown(net::DeadlineAfter(absl::Milliseconds(20)));
  AwaitZero(calls_, absl::InfiniteFuture());
  stall_ticks_.Stop();
  intake_ticks_.Stop();
  queue_->Shutdown();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

}  // namespace rowbank::server
