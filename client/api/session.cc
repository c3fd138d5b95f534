#include "client/api/session.h"

#include <algorithm>

#include "core/log.h"
#include "core/status.h"
#include "proto/protocol.h"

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

absl::StatusOr<net::CallContext> Session::BeginAtOnce(const CallOptions& call) const {
  return ContextFor(call, timeout_);
}

absl::StatusOr<net::CallContext> Session::Begin(const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(net::CallContext context, BeginAtOnce(call));
  RB_RETURN_IF_ERROR(writes_.FinishTail(context));
  RB_RETURN_IF_ERROR(writes_.Settle(context));
  return context;
}

absl::StatusOr<net::CallContext> Session::BeginWithoutRows(const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(net::CallContext context, BeginAtOnce(call));
  // A full or failing disk must not stand in the way of a drop, or of a look at the cluster.
  absl::Status settled = writes_.Settle(context);
  if (absl::IsDeadlineExceeded(settled) || absl::IsCancelled(settled)) return settled;
  return context;
}

absl::Status Session::Lookup(std::span<LookupInput> inputs, const net::CallContext& context) {
  const client::LookAhead::Foreground foreground(ahead_);
  RB_ASSIGN_OR_RETURN(const bool outside_tail, ahead_.Take(inputs, context));
  if (!outside_tail) RB_RETURN_IF_ERROR(writes_.FinishTail(context));
  return ReadAfterSteps(context, [&](const UnsyncedPoints& unsynced) {
    return client::Lookup(*cluster_, inputs, context, unsynced);
  });
}

absl::Status Session::ReadAfterSteps(const net::CallContext& context,
                                     absl::FunctionRef<absl::Status(const UnsyncedPoints&)> read) {
  while (true) {
    absl::Status status = read(*writes_.unsynced());
    if (!wire::IsLostWrites(status)) return status;
    RB_RETURN_IF_ERROR(writes_.Settle(context));
  }
}

absl::Status Session::LookAhead(std::span<const AheadInput> inputs) {
  RB_RETURN_IF_ERROR(net::CheckNotForked());
  return ahead_.Add(inputs, timeout_);
}

absl::StatusOr<WriteResult> Session::Step(std::span<WriteInput> inputs, const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, BeginAtOnce(call));
  const client::LookAhead::Foreground foreground(ahead_);
  const uint64_t tail = ahead_.BeginStep(inputs);
  RB_ASSIGN_OR_RETURN(std::unique_ptr<Write> write, Prepare(WriteKind::kPush, inputs, context));
  write->SyncLater();
  absl::StatusOr<WriteResult> result = writes_.Run(std::move(write), context, tail);
  if (writes_.tail() != nullptr) ahead_.SendTail(context.timeout);
  return result;
}

absl::StatusOr<net::CallContext> Session::BeginAfterWrites(const CallOptions& call) {
  RB_RETURN_IF_ERROR(Flush(call).status());
  return BeginAtOnce(call);
}

absl::StatusOr<WriteResult> Session::Flush(const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, BeginAtOnce(call));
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
  RB_ASSIGN_OR_RETURN(const net::CallContext context, BeginAtOnce(call));
  RB_ASSIGN_OR_RETURN(std::unique_ptr<Write> write, Prepare(WriteKind::kPush, inputs, context));
  return writes_.RunAsync(std::move(write), context);
}

absl::StatusOr<WriteResult> Session::Run(WriteKind kind, std::span<const WriteInput> inputs,
                                         const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const net::CallContext context, BeginAtOnce(call));
  RB_ASSIGN_OR_RETURN(std::unique_ptr<Write> write, Prepare(kind, inputs, context));
  return writes_.Run(std::move(write), context);
}

}  // namespace rowbank::client
