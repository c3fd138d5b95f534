#include "client/api/session.h"

#include <algorithm>

#include "core/log.h"
#include "core/status.h"

namespace rowbank::client {

std::shared_ptr<Session> Session::Make(std::unique_ptr<Cluster> cluster, absl::Duration timeout) {
  return {new Session(std::move(cluster), timeout), [](const Session* session) {
            if (net::CheckNotForked().ok()) delete session;
          }};
}

Session::~Session() {
  if (closing_seconds_ == 0) return;
  const absl::Status flushed = writes_.Flush({absl::Seconds(closing_seconds_.load())}).status();
  if (!flushed.ok())
    LogWarning("a connection closed with a write unfinished: %s", flushed.message());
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
  RB_RETURN_IF_ERROR(Flush(call).status());
  return Begin(call);
}

absl::StatusOr<WriteResult> Session::Flush(const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, Begin(call));
  absl::StatusOr<WriteResult> flushed = writes_.Flush(context);
  if (!flushed.ok()) closing_seconds_ = 0;
  return flushed;
}

absl::StatusOr<std::unique_ptr<Write>> Session::Prepare(WriteKind kind,
                                                        std::span<const WriteInput> inputs,
                                                        const net::CallContext& context) {
  closing_seconds_ = absl::ToDoubleSeconds(std::min(context.timeout, timeout_));
  return Write::Prepare(*cluster_, kind, inputs, context);
}

absl::StatusOr<std::future<absl::StatusOr<WriteResult>>> Session::PushAsync(
    std::span<const WriteInput> inputs, const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, Begin(call));
  RB_ASSIGN_OR_RETURN(std::unique_ptr<Write> write, Prepare(WriteKind::kPush, inputs, context));
  return writes_.RunAsync(std::move(write), context);
}

absl::StatusOr<WriteResult> Session::Run(WriteKind kind, std::span<const WriteInput> inputs,
                                         const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, Begin(call));
  RB_ASSIGN_OR_RETURN(std::unique_ptr<Write> write, Prepare(kind, inputs, context));
  return writes_.Run(std::move(write), context);
}

}  // namespace rowbank::client
