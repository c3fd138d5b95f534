#include "client/channels.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <deque>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/link.h"
#include "core/status.h"
#include "grpc/grpc.h"
#include "grpcpp/channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/support/channel_arguments.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "rowbank/v1/rowbank.pb.h"

namespace rowbank::client {
namespace {

constexpr int kInFlightPerServer = 8;
constexpr absl::Duration kInterruptInterval = absl::Milliseconds(100);
constexpr absl::Duration kFirstPause = absl::Milliseconds(10);
constexpr absl::Duration kLongestPause = absl::Milliseconds(250);

std::atomic<pid_t> grpc_process = 0;

// glibc returns the top of its heap to the system as soon as a little of it is free, so the memory
// of each step's replies would be faulted in afresh. Once a large block has been freed it keeps
// twice that much, as in any program that has used one.
void KeepFreedReplies() {
  void* volatile block = std::malloc(size_t{16} << 20);
  std::free(block);
}

std::shared_ptr<Link> MakeLink(const std::string& address, const Dialer& dialer) {
  StartGrpc();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(64 << 20);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // A restarted server is to be found again at once, at a new address too.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 500);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  // A machine that dies closes no connection.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return std::make_shared<Link>(address, dialer, arguments);
}

// Whether an error of the transport says that the other end will never take this call.
bool IsHopeless(grpc::StatusCode code) {
  return code == grpc::StatusCode::UNIMPLEMENTED || code == grpc::StatusCode::UNAUTHENTICATED ||
         code == grpc::StatusCode::PERMISSION_DENIED;
}

}  // namespace

void StartGrpc() {
  // The reference is never given back: gRPC is slow to shut down and to start again.
  if (grpc_process.exchange(getpid()) == 0) {
    grpc_init();
    KeepFreedReplies();
  }
}

absl::Status CheckNotForked() {
  const pid_t owner = grpc_process;
  if (owner == 0 || owner == getpid()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this process was forked after its parent had connected, and gRPC does not survive a fork: "
      "start it with spawn (fork and exec), or fork before connecting");
}

// One run of an exchange.
class Channels::Runner {
 public:
  Runner(const Channels& channels, const char* method, Exchange& exchange, const Patience& patience)
      : channels_(channels),
        method_(method),
        exchange_(exchange),
        patience_(patience),
        lanes_(channels.size()),
        now_(absl::Now()),
        deadline_(now_ + patience.timeout),
        next_interrupt_check_(now_ + kInterruptInterval),
        unanswered_(exchange.size()) {
    for (size_t i = 0; i < unanswered_; ++i) lanes_[exchange.ServerOf(i)].waiting.push_back(i);
  }

  absl::Status Run() {
    while (!attempts_.empty() || (unanswered_ > 0 && error_.ok())) {
      void* tag = nullptr;
      bool ok = false;
      const absl::Time wake = std::min(Launch(), now_ + kInterruptInterval);
      const auto event = queue_.AsyncNext(&tag, &ok, absl::ToChronoTime(wake));
      now_ = absl::Now();
      if (event == grpc::CompletionQueue::GOT_EVENT) Finish(static_cast<Attempt*>(tag));
      if (unanswered_ > 0) CheckPatience();
    }
    return error_;
  }

 private:
  struct Attempt {
    size_t request = 0;
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> call;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  struct Lane {
    std::deque<size_t> waiting;
    int in_flight = 0;
    absl::Duration pause;  // Zero while the server answers.
    absl::Time resume = absl::InfinitePast();
    std::string trouble;  // Why the last attempt failed.
  };

  // Starts what may start, and returns when to look again.
  absl::Time Launch() {
    if (!error_.ok()) return absl::InfiniteFuture();
    absl::Time wake = deadline_;
    for (size_t server = 0; server < lanes_.size(); ++server) {
      Lane& lane = lanes_[server];
      if (!lane.waiting.empty() && lane.resume > now_) {
        wake = std::min(wake, lane.resume);
        continue;
      }
      const int window = lane.pause == absl::ZeroDuration() ? kInFlightPerServer : 1;
      for (; !lane.waiting.empty() && lane.in_flight < window; ++lane.in_flight) {
        Start(server, lane.waiting.front());
        lane.waiting.pop_front();
      }
    }
    return wake;
  }

  void Start(size_t server, size_t request) {
    Attempt& attempt = *attempts_.emplace_back(std::make_unique<Attempt>());
    attempt.request = request;
    attempt.context.set_deadline(absl::ToChronoTime(deadline_));
    const Link& link = *channels_.links_[server];
    link.Sign(attempt.context);
    attempt.call =
        grpc::GenericStub(link.channel())
            .PrepareUnaryCall(&attempt.context, exchange_.MethodOf(request, method_.c_str()),
                              exchange_.Encode(request), &queue_);
    attempt.call->StartCall();
    attempt.call->Finish(&attempt.reply, &attempt.status, &attempt);
  }

  void Finish(Attempt* attempt) {
    const int server = exchange_.ServerOf(attempt->request);
    Lane& lane = lanes_[server];
    --lane.in_flight;
    const absl::Status status = Interpret(*attempt, *channels_.links_[server]);
    if (status.ok()) {
      --unanswered_;
      lane.pause = absl::ZeroDuration();
      lane.trouble.clear();
      last_answer_ = now_;
      deadline_ = now_ + patience_.timeout;
    } else if (absl::IsUnavailable(status)) {
      lane.waiting.push_front(attempt->request);
      if (lane.resume <= now_) {
        lane.pause = std::clamp(lane.pause * 2, kFirstPause, kLongestPause);
        lane.resume = now_ + lane.pause;
      }
      if (!status.message().empty()) lane.trouble = std::string(status.message());
    } else {
      error_.Update(Prefixed("server " + channels_.address(server), status));
    }
    std::erase_if(attempts_, [&](const auto& other) { return other.get() == attempt; });
  }

  absl::Status Interpret(const Attempt& attempt, Link& link) {
    const grpc::Status& status = attempt.status;
    if (status.ok()) {
      link.NoteAnswer();
      return exchange_.Decode(attempt.request, attempt.reply);
    }
    if (attempt.context.GetServerTrailingMetadata().count(wire::kRefusalKey) > 0) {
      return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
    }
    if (IsHopeless(status.error_code())) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "it is not a Rowbank server that takes %s: %s", method_, status.error_message()));
    }
    exchange_.OnLost(attempt.request);
    const bool timed_out = status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED;
    return timed_out ? absl::UnavailableError("") : link.Explain(status.error_message(), deadline_);
  }

  void CheckPatience() {
    if (gave_up_) return;
    if (now_ >= deadline_) {
      GiveUp(TimeoutError());
    } else if (now_ >= next_interrupt_check_) {
      next_interrupt_check_ = now_ + kInterruptInterval;
      if (patience_.waiting) patience_.waiting(last_answer_, Debtors());
      if (patience_.interrupted && patience_.interrupted())
        GiveUp(absl::CancelledError("interrupted"));
    }
  }

  std::string Debtors() const {
    std::string names;
    for (size_t server = 0; server < lanes_.size(); ++server) {
      if (lanes_[server].waiting.empty() && lanes_[server].in_flight == 0) continue;
      names += (names.empty() ? "server " : " and ") + channels_.address(static_cast<int>(server));
    }
    return names;
  }

  void GiveUp(const absl::Status& reason) {
    gave_up_ = true;
    error_.Update(reason);
    for (const auto& attempt : attempts_) attempt->context.TryCancel();
  }

  absl::Status TimeoutError() const {
    std::string message;
    for (size_t server = 0; server < lanes_.size(); ++server) {
      const Lane& lane = lanes_[server];
      if (lane.waiting.empty() && lane.in_flight == 0) continue;
      absl::StrAppendFormat(
          &message, "%sserver %s %s %s%s%s", message.empty() ? "" : "; ",
          channels_.address(static_cast<int>(server)),
          lane.trouble.empty() ? "did not answer within" : "was unavailable for",
          absl::FormatDuration(absl::Trunc(patience_.timeout, absl::Milliseconds(1))),
          lane.trouble.empty() ? "" : ": ", lane.trouble);
    }
    return absl::DeadlineExceededError(message);
  }

  const Channels& channels_;
  const std::string method_;
  Exchange& exchange_;
  const Patience& patience_;
  grpc::CompletionQueue queue_;
  std::vector<Lane> lanes_;
  std::vector<std::unique_ptr<Attempt>> attempts_;
  absl::Time now_;
  absl::Time last_answer_ = absl::InfinitePast();
  absl::Time deadline_;
  absl::Time next_interrupt_check_;
  size_t unanswered_;
  bool gave_up_ = false;
  absl::Status error_;
};

Channels::Channels(std::vector<std::string> addresses, Dialer dialer)
    : addresses_(std::move(addresses)), dialer_(std::move(dialer)) {
  for (const std::string& address : addresses_) links_.push_back(MakeLink(address, dialer_));
}

Channels::Channels(std::vector<std::string> addresses, const Channels& entry, int index)
    : addresses_(std::move(addresses)), dialer_(entry.dialer_) {
  addresses_[index] = entry.address(0);
  for (int i = 0; i < size(); ++i) {
    links_.push_back(i == index ? entry.links_[0] : MakeLink(addresses_[i], dialer_));
  }
}

absl::Status Channels::Run(const char* method, Exchange& exchange, const Patience& patience) const {
  return Runner(*this, method, exchange, patience).Run();
}

absl::Status Channels::Call(int server, const char* method,
                            const google::protobuf::MessageLite& request,
                            google::protobuf::MessageLite& reply, const Patience& patience) const {
  Broadcast exchange({server}, request, [&](size_t, const grpc::ByteBuffer& bytes) {
    return wire::Decode(bytes, reply);
  });
  return Run(method, exchange, patience);
}

bool Channels::AreConnected(std::span<const int> servers) const {
  return std::ranges::all_of(servers, [&](int server) {
    return links_[server]->channel()->GetState(false) == GRPC_CHANNEL_READY;
  });
}

absl::Status Channels::AwaitConnected(std::span<const int> servers,
                                      const Patience& patience) const {
  // Nothing reads an idle connection, so gRPC has to be given a moment to see that it has closed.
  grpc::CompletionQueue queue;
  void* tag = nullptr;
  bool ok = false;
  queue.AsyncNext(&tag, &ok, gpr_time_0(GPR_CLOCK_MONOTONIC));

  std::vector<int> unconnected;
  for (const int server : servers) {
    if (!AreConnected({&server, 1})) unconnected.push_back(server);
  }
  if (unconnected.empty()) return absl::OkStatus();
  Broadcast ping(std::move(unconnected), v1::GetShardMapRequest(),
                 [](size_t, const grpc::ByteBuffer&) { return absl::OkStatus(); });
  return Run(wire::kGetShardMap, ping, patience);
}

Broadcast::Broadcast(std::vector<int> servers, const google::protobuf::MessageLite& request,
                     Decoder decode)
    : servers_(std::move(servers)), request_(wire::Encode(request)), decode_(std::move(decode)) {}

}  // namespace rowbank::client
