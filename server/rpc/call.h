// What a handler sees of the call that it answers.
#pragma once

#include <algorithm>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "grpcpp/support/byte_buffer.h"
#include "net/channels.h"
#include "server/rpc/budget.h"
#include "server/security/caller.h"

namespace rowbank::server {

// The RpcServer owns it. Only the handler's thread may use it, and only until the handler returns.
class Call {
 public:
  // Hands the request over, so that its memory goes as soon as the handler is done with it.
  virtual grpc::ByteBuffer TakeRequest() = 0;
  virtual const Caller& caller() const = 0;
  // Until the client's deadline. It is infinite if there is none.
  virtual absl::Duration time_left() const = 0;
  // Whether the server has stopped waiting for calls to end.
  virtual bool abandoned() const = 0;
  // Whether the client has cancelled the call, or has gone. Only a lane with a pool is told.
  virtual bool cancelled() const = 0;
  // Keeps the lease until the reply has been sent.
  virtual void Hold(Budget::Lease lease) = 0;
  // Streams one reply. It waits for the client to take that, so the method's lane needs a pool.
  virtual absl::Status Send(const grpc::ByteBuffer& reply) = 0;

 protected:
  ~Call() = default;
};

// For calls that a handler makes in turn, and must not leave half done just because its client has
// gone. It gives up a little before the client's deadline, so that the client hears why.
inline net::CallContext UncancellableContextOf(const Call& call) {
  return {std::clamp(call.time_left() * 0.9, absl::Milliseconds(1), absl::Seconds(60)),
          [&call] { return call.abandoned() || call.time_left() < absl::ZeroDuration(); },
          {},
          call.caller().name};
}

// For all other calls that a handler makes in turn. They also stop when the client cancels.
inline net::CallContext ContextOf(const Call& call) {
  net::CallContext context = UncancellableContextOf(call);
  context.interrupted = [&call] {
    return call.cancelled() || call.abandoned() || call.time_left() < absl::ZeroDuration();
  };
  return context;
}

}  // namespace rowbank::server
