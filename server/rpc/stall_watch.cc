#include "server/rpc/stall_watch.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/log.h"

namespace rowbank::server {

StallWatch::Call::Call(StallWatch& watch, Subject& subject, const Budget& lane,
                       Budget::Lease& reserve, Budget::Lease& held)
    : watch_(watch), subject_(subject), lane_(lane), reserve_(reserve), held_(held) {
  const absl::MutexLock lock(&watch_.mutex_);
  place_ = watch_.calls_.insert(watch_.calls_.end(), this);
}

StallWatch::Call::~Call() {
  const absl::MutexLock lock(&watch_.mutex_);
  Enter(State::kWorking);
  watch_.calls_.erase(place_);
}

bool StallWatch::Call::Park() {
  const absl::MutexLock lock(&watch_.mutex_);
  if (!may_park_ || !watch_.HasStalledSibling(*this)) return false;
  Enter(State::kParked);
  return true;
}

void StallWatch::Call::Await() {
  const absl::MutexLock lock(&watch_.mutex_);
  Enter(State::kAwaiting);
}

void StallWatch::Call::Proceed() {
  const absl::MutexLock lock(&watch_.mutex_);
  Enter(State::kWorking);
}

const std::string& StallWatch::Call::peer() {
  if (peer_.empty()) peer_ = subject_.Peer();
  return peer_;
}

void StallWatch::Call::Enter(State state) {
  watch_.mutex_.AssertHeld();
  if (std::exchange(stalled_, false)) std::erase(watch_.stalled_, this);
  state_ = state;
  ticks_ = 0;
}

bool StallWatch::HasStalledSibling(Call& call) {
  return std::ranges::any_of(stalled_, [&](Call* other) {
    return &other->lane_ == &call.lane_ && other->peer() == call.peer();
  });
}

void StallWatch::Tick() {
  Leases freed;
  std::vector<Subject*> resumed;
  {
    const absl::MutexLock lock(&mutex_);
    for (Call* const call : calls_) {
      if (call->state_ == Call::State::kAwaiting && call->ticks_ >= kTicksToStall &&
          !call->stalled_ && call->bytes() > 0 && SetAside(*call, freed)) {
        call->stalled_ = true;
        stalled_.push_back(call);
      }
    }
    for (Call* const call : calls_) {
      call->ticks_ = std::min(call->ticks_ + 1, 1 << 30);
      if (call->state_ != Call::State::kParked) continue;
      if (call->ticks_ >= kTicksParked) call->may_park_ = false;
      if (call->may_park_ && HasStalledSibling(*call)) continue;
      call->Enter(Call::State::kQueued);
      resumed.push_back(&call->subject_);
    }
  }
  freed.clear();
  for (Subject* const subject : resumed) subject->Queue();
}

bool StallWatch::SetAside(Call& call, Leases& freed) {
  if (call.moved_ && call.held_.bytes() == 0) return true;
  if (!call.reserve_.is_awaited() && !call.held_.is_awaited()) return false;
  std::optional<Budget::Lease> lease;
  while (!(lease = allowance_.TryAcquire(call.bytes()))) {
    if (!CancelLongestStalled(call, freed)) return false;
  }
  freed.push_back(std::move(call.reserve_));
  freed.push_back(std::move(call.held_));
  call.reserve_ = *std::move(lease);
  call.moved_ = true;
  return true;
}

bool StallWatch::CancelLongestStalled(Call& newcomer, Leases& freed) {
  const auto overdue = std::ranges::find_if(stalled_, [&](Call* call) {
    const absl::Duration extra = absl::Seconds(1) * static_cast<double>(call->bytes()) / (4 << 20);
    return call->ticks_ >= kTicksToCancel + extra / kTick && call->peer() != newcomer.peer();
  });
  if (overdue == stalled_.end()) return false;
  const std::string peer = (*overdue)->peer();
  const Budget* const lane = &(*overdue)->lane_;
  LogWarning("cancelling calls of %s, which has stalled while others wait", peer);
  for (Call* const call : calls_) {
    if (call->state_ == Call::State::kWorking || &call->lane_ != lane || call->peer() != peer) {
      continue;
    }
    call->subject_.Cancel();
    if (call->state_ != Call::State::kAwaiting) continue;
    // A reply that lies in a blocked socket ends only with the connection, so this cannot wait.
    if (call->moved_) call->reserve_ = {};  // Nobody waits for the allowance.
    freed.push_back(std::move(call->reserve_));
    freed.push_back(std::move(call->held_));
    call->Enter(Call::State::kAwaiting);
  }
  return true;
}

}  // namespace rowbank::server
