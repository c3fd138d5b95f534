#include "net/runner.h"

#include <algorithm>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "core/clock.h"
#include "core/status.h"
#include "grpcpp/alarm.h"
#include "grpcpp/channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "net/deadline.h"
#include "proto/frame.h"
#include "proto/protocol.h"
#include "rowbank/v1/rowbank.pb.h"
#include "rowbank/v1/shards.pb.h"

namespace rowbank::net {
namespace {

constexpr int kInFlightPerServer = 8;
constexpr absl::Duration kInterruptInterval = absl::Milliseconds(100);
constexpr absl::Duration kFirstPause = absl::Milliseconds(10);
constexpr absl::Duration kLongestPause = absl::Milliseconds(250);
// A shard that moves is back within a fraction of a second.
constexpr absl::Duration kLongestPauseIfMoving = absl::Milliseconds(60);
// After so long without an answer, the server may have been replaced.
constexpr absl::Duration kSilenceBeforeProbing = absl::Milliseconds(300);
constexpr absl::Duration kProbeInterval = absl::Milliseconds(50);
constexpr absl::Duration kProbeTimeout = absl::Seconds(1);

// Whether an error of the transport says that the other end will never take this call.
bool IsPermanent(grpc::StatusCode code) {
  return code == grpc::StatusCode::UNIMPLEMENTED || code == grpc::StatusCode::UNAUTHENTICATED ||
         code == grpc::StatusCode::PERMISSION_DENIED;
}

// gRPC gives the same code when it is merely short of buffers, so only the text tells them apart.
bool IsOversized(const grpc::Status& status) {
  return status.error_code() == grpc::StatusCode::RESOURCE_EXHAUSTED &&
         absl::StrContains(status.error_message(), "larger than max");
}

class Runner {
 public:
  Runner(Router& router, const std::string& ns, const char* method, Exchange& exchange,
         const CallContext& call_context)
      : router_(router),
        namespace_(ns),
        method_(method),
        exchange_(exchange),
        call_context_(call_context),
        now_(SteadyNow()),
        start_(now_),
        deadline_(now_ + call_context.timeout),
        next_interrupt_check_(now_ + kInterruptInterval),
        unanswered_(exchange.size()) {
    TakeRoutes(router.routes());
    for (size_t i = 0; i < unanswered_; ++i) QueueOf(i).waiting.push_back(i);
  }

  absl::Status Run() {
    while (!attempts_.empty() || IsWanted()) {
      void* tag = nullptr;
      bool ok = false;
      const absl::Time wake = std::min({Launch(), Probe(), now_ + kInterruptInterval});
      const auto event = queue_.AsyncNext(&tag, &ok, DeadlineAfter(wake - SteadyNow()));
      now_ = SteadyNow();
      if (event == grpc::CompletionQueue::GOT_EVENT) Finish(static_cast<Attempt*>(tag));
      FollowRoutes();
      if (unanswered_ > 0) CheckNotInterrupted();
    }
    return error_;
  }

 private:
  // The requests for one server, and its backoff.
  struct ServerQueue {
    std::string address;
    std::shared_ptr<Link> link;
    std::deque<size_t> waiting = {};
    int in_flight = 0;
    absl::Duration pause = {};  // Zero while the server answers.
    absl::Time resume = absl::InfinitePast();
    std::string last_error = {};

    bool is_idle() const { return waiting.empty() && in_flight == 0; }
  };

  struct Attempt {
    ServerQueue* server = nullptr;  // Null for a request for the shard map or for shared memory.
    size_t request = 0;
    std::optional<SharedSlot> slot;
    std::optional<RegionListener> listener;  // These two are set in a request for shared memory.
    SharedSlots* slots = nullptr;
    std::shared_ptr<Link> link;
    // If the link has no channel, nothing is sent, and the alarm ends the attempt.
    absl::StatusOr<std::shared_ptr<grpc::Channel>> channel;
    std::optional<grpc::Alarm> alarm;
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> call;
    grpc::ByteBuffer reply;
    grpc::Status status;
  };

  // A lone server that refuses may have come back as the first member of a cluster on etcd.
  bool may_move() const {
    return routes_->version != 0 || (was_refused_ && routes_->map.cluster_id != 0);
  }
  static bool IsRefusal(const Attempt& attempt) {
    return attempt.context.GetServerTrailingMetadata().count(wire::kRefusalKey) > 0;
  }
  bool IsWanted() const { return unanswered_ > 0 && error_.ok(); }
  ServerQueue& QueueOf(size_t request) {
    return *by_server_[routes_->map.owners[exchange_.DestinationOf(request)]];
  }

  void TakeRoutes(std::shared_ptr<const RoutingTable> routes) {
    const bool is_first = std::exchange(routes_, std::move(routes)) == nullptr;
    by_server_.clear();
    for (size_t i = 0; i < routes_->links.size(); ++i) {
      const auto known = is_first
                             ? servers_.end()
                             : std::ranges::find(servers_, routes_->links[i], &ServerQueue::link);
      by_server_.push_back(
          known != servers_.end()
              ? &*known
              : &servers_.emplace_back(ServerQueue{routes_->map.servers[i], routes_->links[i]}));
    }
  }

  void FollowRoutes() {
    if (!may_move()) return;
    std::shared_ptr<const RoutingTable> latest = router_.routes();
    if (latest == routes_) return;
    TakeRoutes(std::move(latest));
    std::vector<size_t> waiting;
    for (ServerQueue& server : servers_) {
      waiting.insert(waiting.end(), server.waiting.begin(), server.waiting.end());
      server.waiting.clear();
      server.resume = absl::InfinitePast();
    }
    for (const size_t request : waiting) QueueOf(request).waiting.push_back(request);
    for (const auto& attempt : attempts_) {
      if (attempt->server != nullptr && attempt->server != &QueueOf(attempt->request)) {
        attempt->context.TryCancel();
      }
    }
  }

  // Starts what may start, and returns when to look again.
  absl::Time Launch() {
    if (!error_.ok()) return absl::InfiniteFuture();
    absl::Time wake = deadline_;
    for (ServerQueue& server : servers_) {
      if (!server.waiting.empty() && server.resume > now_) {
        wake = std::min(wake, server.resume);
        continue;
      }
      const int window = server.pause == absl::ZeroDuration() ? kInFlightPerServer : 1;
      for (; !server.waiting.empty() && server.in_flight < window; ++server.in_flight) {
        const size_t request = server.waiting.front();
        server.waiting.pop_front();
        std::optional<SharedSlot> slot = SlotFor(request, server.link);
        Attempt& attempt = Start(
            server.link, exchange_.MethodOf(request, method_),
            slot ? exchange_.EncodeShared(request, *slot) : exchange_.Encode(request), deadline_);
        attempt.slot = std::move(slot);
        attempt.server = &server;
        attempt.request = request;
      }
    }
    return wake;
  }

  // Until a server has answered the request for shared memory, the rows travel over TCP.
  std::optional<SharedSlot> SlotFor(size_t request, const std::shared_ptr<Link>& link) {
    SharedSlots* const slots = link->shared_slots();
    if (slots == nullptr || !exchange_.WantsSlot(request)) return std::nullopt;
    if (!slots->ShouldAsk()) return slots->Take();
    absl::StatusOr<RegionListener> listener = RegionListener::Open();
    if (!listener.ok()) return std::nullopt;
    v1::ShareMemoryRequest message;
    message.set_socket(listener->name());
    Attempt& attempt = Start(link, wire::kShareMemory, wire::Encode(message),
                             std::min(deadline_, now_ + kProbeTimeout));
    attempt.listener.emplace(*std::move(listener));
    attempt.slots = slots;
    return std::nullopt;
  }

  static void ReceiveRegion(const RegionListener& listener, const Attempt& attempt) {
    v1::ShareMemoryResponse reply;
    if (!attempt.status.ok() || !wire::Decode(attempt.reply, reply).ok() || reply.region() == 0) {
      return;
    }
    absl::StatusOr<std::unique_ptr<SharedRegion>> region = listener.Receive(reply.region());
    if (region.ok()) attempt.slots->Adopt(*std::move(region));
  }

  // Asks the next server for its map, if it is time to. Returns when to look again.
  absl::Time Probe() {
    if (!may_move()) return absl::InfiniteFuture();
    const bool in_flight = std::ranges::any_of(servers_, &ServerQueue::in_flight);
    if (gave_up_ || !(IsWanted() || in_flight)) {
      for (const auto& attempt : attempts_) attempt->context.TryCancel();
      return absl::InfiniteFuture();
    }
    const bool refused = std::ranges::any_of(servers_, [](const ServerQueue& server) {
      return !server.is_idle() && server.pause > absl::ZeroDuration();
    });
    if (!refused && now_ - std::max(start_, last_answer_) < kSilenceBeforeProbing) {
      return absl::InfiniteFuture();
    }
    if (now_ < next_probe_) return next_probe_;
    const size_t servers = routes_->links.size();
    const size_t next = probes_++ % (servers + routes_->others.size());
    Start(next < servers ? routes_->links[next] : routes_->others[next - servers],
          wire::kGetShardMap, wire::Encode(v1::GetShardMapRequest()), now_ + kProbeTimeout);
    return next_probe_ = now_ + (refused ? kProbeInterval : kInterruptInterval);
  }

  Attempt& Start(const std::shared_ptr<Link>& link, const char* method,
                 const grpc::ByteBuffer& request, absl::Time deadline) {
    Attempt& attempt = *attempts_.emplace_back(std::make_unique<Attempt>());
    attempt.link = link;
    attempt.channel = link->Channel();
    if (!attempt.channel.ok()) {
      attempt.status = {grpc::StatusCode::UNAVAILABLE, ""};
      attempt.alarm.emplace().Set(&queue_, gpr_time_0(GPR_CLOCK_MONOTONIC), &attempt);
      return attempt;
    }
    attempt.context.set_deadline(DeadlineAfter(deadline - SteadyNow()));
    link->Sign(attempt.context);
    if (!namespace_.empty()) attempt.context.AddMetadata(wire::kNamespaceKey, namespace_);
    if (!call_context_.caller.empty()) {
      attempt.context.AddMetadata(wire::kCallerKey, call_context_.caller);
    }
    attempt.call = grpc::GenericStub(*attempt.channel)
                       .PrepareUnaryCall(&attempt.context, method, request, &queue_);
    attempt.call->StartCall();
    attempt.call->Finish(&attempt.reply, &attempt.status, &attempt);
    return attempt;
  }

  void Finish(Attempt* attempt) {
    if (attempt->channel.ok()) {
      attempt->link->NoteEnd(**attempt->channel, attempt->status,
                             !attempt->status.ok() && IsRefusal(*attempt));
    }
    if (attempt->server != nullptr) {
      Settle(*attempt, *attempt->server);
    } else if (attempt->listener) {
      ReceiveRegion(*attempt->listener, *attempt);
    } else if (v1::ShardMap map; attempt->status.ok() && wire::Decode(attempt->reply, map).ok()) {
      router_.Adopt(map);
    }
    std::erase_if(attempts_, [&](const auto& other) { return other.get() == attempt; });
  }

  void Settle(const Attempt& attempt, ServerQueue& server) {
    --server.in_flight;
    const absl::Status status = Interpret(attempt, *server.link);
    if (attempt.slot) server.link->shared_slots()->GiveBack(*attempt.slot, attempt.status.ok());
    if (status.ok()) {
      --unanswered_;
      server.pause = absl::ZeroDuration();
      server.last_error.clear();
      last_answer_ = now_;
      deadline_ = now_ + call_context_.timeout;
    } else if (absl::IsUnavailable(status)) {
      was_refused_ |= attempt.status.ok() || IsRefusal(attempt);
      Requeue(attempt.request);
      if (server.resume <= now_) {
        server.pause = std::clamp(server.pause * 2, kFirstPause,
                                  routes_->version != 0 ? kLongestPauseIfMoving : kLongestPause);
        server.resume = now_ + server.pause;
      }
      if (!status.message().empty()) server.last_error = std::string(status.message());
    } else {
      error_.Update(Prefixed("server " + server.address, status));
    }
  }

  void Requeue(size_t request) {
    const size_t before = exchange_.size();
    if (routes_->version != 0) exchange_.Unpack(request);
    QueueOf(request).waiting.push_front(request);
    for (size_t i = before; i < exchange_.size(); ++i, ++unanswered_) {
      QueueOf(i).waiting.push_back(i);
    }
  }

  absl::Status Interpret(const Attempt& attempt, const Link& link) {
    if (!attempt.channel.ok()) return attempt.channel.status();
    const grpc::Status& status = attempt.status;
    if (status.ok()) {
      return attempt.slot ? exchange_.DecodeShared(attempt.request, attempt.reply, *attempt.slot)
                          : exchange_.Decode(attempt.request, attempt.reply);
    }
    if (IsRefusal(attempt)) {
      // A server that loses a shard in the middle of a call withholds the answer.
      if (status.error_code() == grpc::StatusCode::UNAVAILABLE) exchange_.OnLost(attempt.request);
      const auto& trailers = attempt.context.GetServerTrailingMetadata();
      if (trailers.find(wire::kRefusalKey)->second == wire::kTooLargeRefusal) {
        return wire::TooLargeError(status.error_message());
      }
      if (status.error_code() == grpc::StatusCode::UNAUTHENTICATED && link.withholds_token()) {
        return absl::UnauthenticatedError(
            "it requires a token, which is not sent beyond loopback without TLS. Give the server "
            "TLS or, on a network that you trust, set ROWBANK_TOKEN_WITHOUT_TLS=1");
      }
      return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
    }
    if (IsOversized(status)) {
      return wire::TooLargeError("the message is too large for the server's --memory: " +
                                 status.error_message());
    }
    if (IsPermanent(status.error_code())) {
      return absl::FailedPreconditionError(absl::StrFormat(
          "it is not a Rowbank server that takes %s: %s", method_, status.error_message()));
    }
    exchange_.OnLost(attempt.request);
    const bool timed_out = status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED;
    return timed_out ? absl::UnavailableError("") : link.Explain(status.error_message());
  }

  void CheckNotInterrupted() {
    if (gave_up_) return;
    if (now_ >= deadline_) {
      GiveUp(TimeoutError());
    } else if (now_ >= next_interrupt_check_) {
      next_interrupt_check_ = now_ + kInterruptInterval;
      if (call_context_.waiting) call_context_.waiting(last_answer_, AwaitedServers());
      if (call_context_.IsInterrupted()) GiveUp(absl::CancelledError("interrupted"));
    }
  }

  std::string AwaitedServers() const {
    std::string names;
    for (const ServerQueue& server : servers_) {
      if (!server.is_idle()) names += (names.empty() ? "server " : " and ") + server.address;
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
    for (const ServerQueue& server : servers_) {
      if (server.is_idle()) continue;
      absl::StrAppendFormat(
          &message, "%sserver %s %s %s%s%s", message.empty() ? "" : "; ", server.address,
          server.last_error.empty() ? "did not answer within" : "was unavailable for",
          absl::FormatDuration(absl::Trunc(call_context_.timeout, absl::Milliseconds(1))),
          server.last_error.empty() ? "" : ": ", server.last_error);
    }
    return absl::DeadlineExceededError(message);
  }

  Router& router_;
  const std::string& namespace_;
  const char* const method_;
  Exchange& exchange_;
  const CallContext& call_context_;
  grpc::CompletionQueue queue_;
  std::shared_ptr<const RoutingTable> routes_;
  std::list<ServerQueue> servers_;  // Every server of every routing table seen so far.
  std::vector<ServerQueue*> by_server_;
  std::vector<std::unique_ptr<Attempt>> attempts_;
  absl::Time now_;
  const absl::Time start_;
  absl::Time last_answer_ = absl::InfinitePast();
  absl::Time deadline_;
  absl::Time next_interrupt_check_;
  absl::Time next_probe_ = absl::InfinitePast();
  size_t probes_ = 0;
  size_t unanswered_;
  bool was_refused_ = false;
  bool gave_up_ = false;
  absl::Status error_;
};

}  // namespace

absl::Status RunExchange(Router& router, const std::string& ns, const char* method,
                         Exchange& exchange, const CallContext& call_context) {
  return Runner(router, ns, method, exchange, call_context).Run();
}

}  // namespace rowbank::net
