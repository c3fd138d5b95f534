#include "client/api/session.h"

#include "core/status.h"

namespace rowbank::client {

std::shared_ptr<Session> Session::Make(std::unique_ptr<Cluster> cluster, absl::Duration timeout) {
  return {new Session(std::move(cluster), timeout), [](const Session* session) {
            if (net::CheckNotForked().ok()) delete session;
          }};
}

absl::StatusOr<net::CallContext> ContextFor(const CallOptions& call, absl::Duration timeout) {
  RB_RETURN_IF_ERROR(net::CheckNotForked());
  timeout = call.timeout.value_or(timeout);
  if (timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("the timeout must be positive, not " +
                                      absl::FormatDuration(timeout));
  }
  return net::CallContext{timeout, call.interrupted};
}

absl::StatusOr<net::CallContext> Session::Begin(const CallOptions& call) const {
  return ContextFor(call, timeout_);
}

absl::StatusOr<net::CallContext> Session::BeginAfterWrites(const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(net::CallContext context, Begin(call));
  RB_RETURN_IF_ERROR(writes_.Flush(context).status());
  return context;
}

absl::StatusOr<WriteResult> Session::Run(WriteKind kind, std::span<const WriteInput> inputs,
                                         const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, Begin(call));
  RB_ASSIGN_OR_RETURN(std::unique_ptr<Write> write,
                      Write::Prepare(*cluster_, kind, inputs, context));
  return writes_.Run(std::move(write), context);
}

}  // namespace rowbank::client
