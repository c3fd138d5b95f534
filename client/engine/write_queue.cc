#include "client/engine/write_queue.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "core/clock.h"
#include "core/random.h"
#include "core/status.h"
#include "proto/protocol.h"

namespace rowbank::client {
namespace {

// Each holds a copy of its gradients.
constexpr size_t kMaxWaitingWrites = 8;

// Whether sending the rest of a failed write could yet make it whole.
bool CanBeFinished(const absl::Status& error) {
  return OutcomeOf(error) != WriteOutcome::kNotApplied && !wire::IsTooLarge(error) &&
         (absl::IsDeadlineExceeded(error) || absl::IsCancelled(error) ||
          absl::IsResourceExhausted(error) || absl::IsInternal(error) ||
          absl::IsUnauthenticated(error) || absl::IsPermissionDenied(error));
}

absl::Status NoteKept(const absl::Status& error) {
  return Prefixed("do not send this write again: the next write, or a flush, finishes it", error);
}

void AddRejections(const WriteResult& more, WriteResult& result) {
  result.rejected_count += more.rejected_count;
  result.rejected.insert(result.rejected.end(), more.rejected.begin(), more.rejected.end());
}

}  // namespace

WriteQueue::WriteQueue() : client_id_(RandomId()) {}

absl::StatusOr<WriteResult> WriteQueue::Run(std::unique_ptr<Write> write,
                                            const net::CallContext& context) {
  mutex_.Lock();
  const uint64_t ticket = DrawTicket();
  mutex_.Unlock();
  return RunInTurn(ticket, std::move(write), context);
}

std::future<absl::StatusOr<WriteResult>> WriteQueue::RunAsync(std::unique_ptr<Write> write,
                                                              const net::CallContext& context) {
  struct Job {
    std::unique_ptr<Write> write;
    std::promise<absl::StatusOr<WriteResult>> promise;
  };
  const auto job = std::make_shared<Job>(Job{std::move(write), {}});
  std::future<absl::StatusOr<WriteResult>> future = job->promise.get_future();

  const absl::MutexLock lock(&mutex_);
  const auto has_room = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return line_.size() < kMaxWaitingWrites;
  };
  if (absl::Status waited = Await(absl::Condition(&has_room), job->write.get(), context);
      !waited.ok()) {
    job->promise.set_value(std::move(waited));
    return future;
  }
  // Scheduled under the lock, so that the sender meets the tickets in order.
  sender_.Schedule([this, job, context, ticket = DrawTicket()] {
    job->promise.set_value(RunInTurn(ticket, std::move(job->write), context));
  });
  return future;
}

absl::Status WriteQueue::Await(const absl::Condition& ready, const Write* write,
                               const net::CallContext& context) {
  const absl::Time start = SteadyNow();
  absl::Status status;
  while (status.ok() && !AwaitFor(mutex_, ready, absl::Milliseconds(100))) {
    if (!awaited_.empty() && SteadyNow() - std::max(start, last_answer_) >= context.timeout) {
      status = absl::DeadlineExceededError(
          absl::StrFormat("%s did not answer an earlier write within %s", awaited_,
                          absl::FormatDuration(context.timeout)));
    }
    mutex_.Unlock();
    if (context.IsInterrupted()) {
      status = absl::CancelledError("interrupted while waiting for an earlier write");
    }
    mutex_.Lock();
  }
  if (status.ok()) return status;
  // A flush speaks of the writes ahead of it.
  if (write == nullptr) return WithOutcome(status, WriteOutcome::kUnknown);
  return WithOutcome(Prefixed(write->Describe(), status), WriteOutcome::kNotApplied);
}

uint64_t WriteQueue::DrawTicket() { return line_.emplace_back(++tickets_drawn_); }

absl::StatusOr<WriteResult> WriteQueue::RunInTurn(uint64_t ticket, std::unique_ptr<Write> write,
                                                  const net::CallContext& context) {
  const auto in_turn = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return line_.front() == ticket; };
  mutex_.Lock();
  const absl::Status waited = Await(absl::Condition(&in_turn), write.get(), context);
  mutex_.Unlock();
  const auto waiting = [this](absl::Time last_answer, std::string servers) {
    const absl::MutexLock lock(&mutex_);
    last_answer_ = std::max(last_answer_, last_answer);
    awaited_ = std::move(servers);
  };
  absl::StatusOr<WriteResult> result =
      waited.ok() ? Send(std::move(write), {context.timeout, context.interrupted, waiting})
                  : waited;
  const absl::MutexLock lock(&mutex_);
  if (result.ok()) {
    last_answer_ = SteadyNow();
    awaited_.clear();
  }
  std::erase(line_, ticket);
  return result;
}

absl::StatusOr<WriteResult> WriteQueue::Send(std::unique_ptr<Write> write,
                                             const net::CallContext& context) {
  if (half_done_ != nullptr) {
    const absl::StatusOr<WriteResult> finished = half_done_->Send(context);
    if (finished.ok()) AddRejections(*finished, unreported_);
    absl::Status earlier = finished.status();
    if (!CanBeFinished(earlier)) half_done_ = nullptr;
    if (!earlier.ok() && write == nullptr) return earlier;
    if (!earlier.ok()) {
      return WithOutcome({earlier.code(), absl::StrFormat("an earlier write is unfinished: %s; so "
                                                          "the %s was not sent",
                                                          earlier.message(), write->Describe())},
                         WriteOutcome::kNotApplied);
    }
  }
  if (write == nullptr) return std::exchange(unreported_, {});

  ++sequence_;
  write->Stamp({.client = client_id_, .sequence = sequence_, .lowest_unfinished = sequence_});
  absl::StatusOr<WriteResult> result = write->Send(context);
  if (result.ok() && write->kind() != WriteKind::kDelete) {  // A delete has no result.
    AddRejections(std::exchange(unreported_, {}), *result);
  }
  if (!CanBeFinished(result.status())) return result;
  half_done_ = std::move(write);
  return NoteKept(result.status());
}

}  // namespace rowbank::client
