// What a handler is, to the RpcServer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/status.h"
#include "core/thread_pool.h"
#include "grpcpp/support/byte_buffer.h"
#include "net/channels.h"
#include "proto/frame.h"
#include "server/rpc/budget.h"

namespace rowbank::server {

// One call, for its handler's thread alone.
class Call {
 public:
  // Hands the request over, so that its memory goes as soon as the handler is done with it.
  virtual grpc::ByteBuffer TakeRequest() = 0;
  virtual absl::Time deadline() const = 0;
  // Whether the server has stopped waiting for calls to end.
  virtual bool abandoned() const = 0;
  // Keeps the lease until the reply has been sent.
  virtual void Hold(Budget::Lease lease) = 0;
  // For a method that streams its replies. Waits for the client to take it, so it needs a pool.
  virtual absl::Status Send(const grpc::ByteBuffer& reply) = 0;

 protected:
  ~Call() = default;
};

// For the calls that a handler makes in turn. It gives up a little before its client does, so that
// the client hears why.
inline net::CallContext ContextOf(const Call& call) {
  const absl::Duration left = (call.deadline() - absl::Now()) * 0.9;
  return {std::clamp(left, absl::Milliseconds(1), absl::Seconds(60)),
          [&call] { return call.abandoned() || absl::Now() > call.deadline(); }};
}

// Returns the reply, or an empty ByteBuffer if it has streamed its replies.
using Handler = std::function<absl::StatusOr<grpc::ByteBuffer>(Call&)>;

// How the calls of some methods are admitted, and where they run.
struct Lane {
  // The request is not read until `reserve` bytes of the budget are free.
  Budget* budget;
  size_t reserve;
  size_t max_request_bytes;
  // With null the handler runs on the thread that read the request. That is quickest, but then it
  // must not wait for another call.
  ThreadPool* pool = nullptr;
  // Once the request is read, its size is all that it keeps of the reserve.
  bool keeps_only_request = false;
};

struct Method {
  std::string path;  // "/package.Service/Method"
  Lane lane;
  Handler handler;
};

// Makes a Handler of a function from (Request&, Call&) to StatusOr<Reply>.
template <typename Request, typename Function>
Handler Typed(Function function) {
  return [function = std::move(function)](Call& call) -> absl::StatusOr<grpc::ByteBuffer> {
    Request request;
    RB_RETURN_IF_ERROR(wire::Decode(call.TakeRequest(), request));
    RB_ASSIGN_OR_RETURN(const auto reply, function(request, call));
    return wire::Encode(reply);
  };
}

}  // namespace rowbank::server
