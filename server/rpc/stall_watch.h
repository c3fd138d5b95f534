// Keeps a slow or frozen client from holding up the others.
#pragma once

#include <cstddef>
#include <list>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "server/rpc/budget.h"

namespace rowbank::server {

// A call holds memory of its lane's budget while it waits for its client to send the request or to
// take a reply. If that lasts while other calls wait for the memory, the call is *stalled*:
//
//  - Its bytes move to an allowance for such calls, and its lane goes on.
//  - The later calls of its connection are parked, so that they do not stall in their turn.
//  - If the allowance is full, the connection that has been stalled longest has its waiting calls
//    cancelled, once it has had a fair time.
//
// So a slow client goes on at its own pace, and loses a call only when many are slow at once.
// Thread-safe. It must outlive its calls.
class StallWatch {
 public:
  static constexpr absl::Duration kTick = absl::Milliseconds(50);
  static constexpr int kTicksToStall = 3;
  // A stalled call may be cancelled after this, plus one second for each 4 MiB that it holds.
  static constexpr int kTicksToCancel = 20;
  // Parking ends after this, since a client may resume its stalled call only after a parked one.
  static constexpr int kTicksParked = 100;

  // What the watch needs of a call. The first two are called under its lock.
  class Subject {
   public:
    // Returns a name that differs for each connection.
    virtual std::string Peer() const = 0;
    virtual void Cancel() = 0;
    // Asks for the budget again, after Park.
    virtual void Queue() = 0;

   protected:
    ~Subject() = default;
  };

  // The watch's record of one call. Only the thread that is running the call may use it.
  class Call {
   public:
    // The leases are the call's own. From Await until Proceed they are the watch's to change.
    Call(StallWatch& watch, Subject& subject, const Budget& lane, Budget::Lease& reserve,
         Budget::Lease& held);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

    // Whether the call has to give back the lease that it was just granted, and wait for Queue,
    // which may come at once from another thread.
    bool Park();
    // These mark the beginning and the end of a wait for the client.
    void Await();
    void Proceed();

   private:
    friend class StallWatch;
    // kQueued <-> kParked, and then kQueued -> kAwaiting <-> kWorking.
    enum class State { kQueued, kParked, kAwaiting, kWorking };

    const std::string& peer();
    size_t bytes() const { return reserve_.bytes() + held_.bytes(); }
    void Enter(State state);

    StallWatch& watch_;
    Subject& subject_;
    const Budget& lane_;
    Budget::Lease& reserve_;
    Budget::Lease& held_;
    // The watch's lock guards these.
    std::list<Call*>::iterator place_;
    std::string peer_;
    State state_ = State::kQueued;
    int ticks_ = 0;       // In this state.
    bool moved_ = false;  // To the allowance.
    bool stalled_ = false;
    bool may_park_ = true;
  };

  explicit StallWatch(size_t allowance) : allowance_(allowance) {}

  // Call it every kTick, but not while the server is too busy to notice what its clients do.
  void Tick();

 private:
  // Leases are given back only once the lock is free, since that admits other calls.
  using Leases = std::vector<Budget::Lease>;

  bool HasStalledSibling(Call& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Whether the call's bytes are now all in the allowance.
  bool SetAside(Call& call, Leases& freed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool CancelLongestStalled(Call& newcomer, Leases& freed) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Budget allowance_;
  absl::Mutex mutex_;
  std::list<Call*> calls_ ABSL_GUARDED_BY(mutex_);
  std::vector<Call*> stalled_ ABSL_GUARDED_BY(mutex_);  // The longest stalled first.
};

}  // namespace rowbank::server
