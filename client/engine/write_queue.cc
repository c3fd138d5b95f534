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
  return OutcomeOf(error) != WriteOutcome::kNotApplied && MayPass(error);
}

absl::Status NoteKept(const absl::Status& error) {
  return Prefixed("do not send this write again: the next write, or a flush, finishes it", error);
}

void AddRejections(const WriteResult& more, WriteResult& result) {
  result.rejected_count += more.rejected_count;
  result.rejected.insert(result.rejected.end(), more.rejected.begin(), more.rejected.end());
}

}  // namespace

WriteQueue::WriteQueue(const Cluster& cluster)
    : client_id_(RandomId()), unsynced_(cluster, [this](const net::CallContext& context) {
        Settle(context).IgnoreError();  // The next write tries again.
      }) {}

absl::StatusOr<WriteResult> WriteQueue::Run(std::unique_ptr<Write> write,
                                            const net::CallContext& context, uint64_t tail) {
  return InTurn(std::nullopt, write.get(), context,
                [&](const net::CallContext& own) { return Send(std::move(write), tail, own); });
}

absl::StatusOr<WriteResult> WriteQueue::Flush(const net::CallContext& context) {
  return InTurn(std::nullopt, nullptr, context,
                [&](const net::CallContext& own) -> absl::StatusOr<WriteResult> {
                  RB_RETURN_IF_ERROR(FinishHalfDone(own));
                  RB_RETURN_IF_ERROR(SettleUnsynced(own));
                  RB_RETURN_IF_ERROR(std::exchange(unreported_error_, absl::OkStatus()));
                  return std::exchange(unreported_, {});
                });
}

absl::Status WriteQueue::FinishTail(const net::CallContext& context) {
  if (tail() == nullptr) return absl::OkStatus();
  const auto finish = [&](const net::CallContext& own) -> absl::StatusOr<WriteResult> {
    absl::Status finished = tail() != nullptr ? FinishHalfDone(own) : absl::OkStatus();
    if (MayPass(finished)) return finished;
    unreported_error_.Update(finished);
    return WriteResult();
  };
  return InTurn(std::nullopt, nullptr, context, finish).status();
}

absl::Status WriteQueue::Settle(const net::CallContext& context) {
  RB_RETURN_IF_ERROR(FinishTail(context));
  if (unsynced_.empty()) return absl::OkStatus();
  const auto settle = [&](const net::CallContext& own) -> absl::StatusOr<WriteResult> {
    RB_RETURN_IF_ERROR(SettleUnsynced(own));
    return WriteResult();
  };
  return InTurn(std::nullopt, nullptr, context, settle).status();
}

std::shared_ptr<const Tail> WriteQueue::tail() {
  const absl::MutexLock lock(&mutex_);
  return tail_;
}

void WriteQueue::SetTail(std::shared_ptr<const Tail> tail) {
  const absl::MutexLock lock(&mutex_);
  tail_ = std::move(tail);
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
    job->promise.set_value(
        InTurn(ticket, job->write.get(), context,
               [&](const net::CallContext& own) { return Send(std::move(job->write), 0, own); }));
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

absl::StatusOr<WriteResult> WriteQueue::InTurn(std::optional<uint64_t> drawn, const Write* write,
                                               const net::CallContext& context, Work work) {
  mutex_.Lock();
  const uint64_t ticket = drawn ? *drawn : DrawTicket();
  const auto in_turn = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return line_.front() == ticket; };
  const absl::Status waited = Await(absl::Condition(&in_turn), write, context);
  mutex_.Unlock();
  const auto waiting = [this](absl::Time last_answer, std::string servers) {
    const absl::MutexLock lock(&mutex_);
    last_answer_ = std::max(last_answer_, last_answer);
    awaited_ = std::move(servers);
  };
  absl::StatusOr<WriteResult> result =
      waited.ok() ? work({context.timeout, context.interrupted, waiting}) : waited;
  const absl::MutexLock lock(&mutex_);
  if (result.ok()) {
    last_answer_ = SteadyNow();
    awaited_.clear();
  }
  std::erase(line_, ticket);
  return result;
}

absl::StatusOr<WriteResult> WriteQueue::Send(std::unique_ptr<Write> write, uint64_t tail,
                                             const net::CallContext& context) {
  absl::Status earlier = FinishHalfDone(context);
  if (earlier.ok() && unsynced_.MustSettle()) earlier = SettleUnsynced(context);
  if (earlier.ok()) earlier = std::exchange(unreported_error_, absl::OkStatus());
  if (!earlier.ok()) {
    return WithOutcome({earlier.code(), absl::StrFormat("an earlier write is unfinished: %s; so "
                                                        "the %s was not sent",
                                                        earlier.message(), write->Describe())},
                       WriteOutcome::kNotApplied);
  }

  ++sequence_;
  write->Stamp({.client = client_id_, .sequence = sequence_, .lowest_unfinished = sequence_});
  absl::StatusOr<WriteResult> result = Deliver(*write, context);
  if (result.ok() && write->kind() != WriteKind::kDelete) {  // A delete has no result.
    AddRejections(std::exchange(unreported_, {}), *result);
  }
  std::vector<uint32_t> in_tail = write->TablesInTail();
  const bool goes_on = write->all_answered();
  const bool is_kept = CanBeFinished(result.status());
  if (is_kept || (goes_on && !in_tail.empty())) {
    write->SendTailNext();
    half_done_ = std::move(write);
    if (!in_tail.empty()) SetTail(std::make_shared<Tail>(Tail{tail, std::move(in_tail)}));
  }
  return is_kept ? NoteKept(result.status()) : result;
}

absl::StatusOr<WriteResult> WriteQueue::Deliver(Write& write, const net::CallContext& context) {
  while (true) {
    absl::StatusOr<WriteResult> result = write.Send(context, *unsynced_.points());
    unsynced_.Keep(write);
    if (!wire::IsLostWrites(result.status())) return result;
    if (const absl::Status settled = SettleUnsynced(context); !settled.ok()) {
      return WithOutcome(Prefixed(write.Describe(), settled), OutcomeOf(result.status()));
    }
  }
}

absl::Status WriteQueue::FinishHalfDone(const net::CallContext& context) {
  if (half_done_ == nullptr) return absl::OkStatus();
  const absl::StatusOr<WriteResult> finished = Deliver(*half_done_, context);
  if (finished.ok()) AddRejections(*finished, unreported_);
  const bool is_tail = tail() != nullptr;
  if (is_tail ? MayPass(finished.status()) : CanBeFinished(finished.status())) {
    return finished.status();
  }
  half_done_ = nullptr;
  SetTail(nullptr);
  return finished.status();
}

absl::Status WriteQueue::SettleUnsynced(const net::CallContext& context) {
  return unsynced_.Settle(context,
                          [this](const absl::Status& error) { unreported_error_.Update(error); });
}

}  // namespace rowbank::client
