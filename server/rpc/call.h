// What a handler sees of the call that it answers.
#pragma once

#include <algorithm>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "grpcpp/support/byte_buffer.h"
#include "net/channels.h"
#include "server/rpc/budget.h"

namespace rowbank::server {

// The RpcServer owns it. Only the handler's thread may use it, and only until the handler returns.
class Call {
 public:
  // Hands the request over, so that its memory goes as soon as the handler is done with it.
  virtual grpc::ByteBuffer TakeRequest() = 0;
  virtual absl::Time deadline() const = 0;
  // Whether the server has stopped waiting for calls to end.
  virtual bool abandoned() const = 0;
  // Keeps the lease until the reply has been sent.
  virtual void Hold(Budget::Lease lease) = 0;
  // Streams one reply. It waits for the client to take that, so the method's lane needs a pool.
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

}  // namespace rowbank::server
