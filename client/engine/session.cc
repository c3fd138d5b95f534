#include "client/engine/session.h"

#include "core/status.h"

namespace rowbank::client {

std::shared_ptr<Session> Session::Make(std::unique_ptr<Cluster> cluster, absl::Duration timeout) {
  return {new Session(std::move(cluster), timeout), [](const Session* session) {
            if (CheckNotForked().ok()) delete session;
          }};
}

absl::StatusOr<Patience> PatienceFor(const CallOptions& call, absl::Duration timeout) {
  RB_RETURN_IF_ERROR(CheckNotForked());
  timeout = call.timeout.value_or(timeout);
  if (timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("the timeout must be positive, not " +
                                      absl::FormatDuration(timeout));
  }
  return Patience{timeout, call.interrupted};
}

absl::StatusOr<Patience> Session::Begin(const CallOptions& call) const {
  return PatienceFor(call, timeout_);
}

absl::StatusOr<WriteResult> Session::Run(WriteKind kind, std::span<const WriteInput> inputs,
                                         const CallOptions& call) {
  RB_ASSIGN_OR_RETURN(const Patience patience, Begin(call));
  RB_ASSIGN_OR_RETURN(std::unique_ptr<Write> write,
                      Write::Prepare(*cluster_, kind, inputs, patience));
  return writes_.Run(std::move(write), patience);
}

}  // namespace rowbank::client
