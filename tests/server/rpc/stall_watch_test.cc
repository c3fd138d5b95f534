#include "server/rpc/stall_watch.h"

#include <deque>
#include <string>
#include <utility>

#include "gtest/gtest.h"

namespace rowbank::server {
namespace {

// A lane for two calls, and an allowance for two more.
class StallWatchTest : public testing::Test {
 protected:
  // A call whose client never sends its request.
  struct SilentCall final : StallWatch::Subject {
    SilentCall(StallWatch& watch, Budget& lane, std::string peer)
        : lane(lane), peer(std::move(peer)), watched(watch, *this, lane, reserve, held) {
      Queue();
    }
    std::string Peer() const override { return peer; }
    void Cancel() override { cancelled = true; }
    void Queue() override {
      lane.Acquire(10, [this](Budget::Lease lease) {
        if (cancelled || watched.Park()) return;
        reserve = std::move(lease);
        admitted = true;
        watched.Await();
      });
    }
    void End() {
      watched.Proceed();
      reserve = {};
    }

    Budget& lane;
    const std::string peer;
    bool admitted = false;
    bool cancelled = false;
    Budget::Lease reserve;
    Budget::Lease held;
    StallWatch::Call watched;
  };

  void TearDown() override {
    for (SilentCall& call : calls_) call.Cancel();
    for (SilentCall& call : calls_) call.End();
  }
  SilentCall& From(const std::string& peer) { return calls_.emplace_back(watch_, lane_, peer); }
  void Tick(int count) {
    while (count-- > 0) watch_.Tick();
  }

  static constexpr int kStall = StallWatch::kTicksToStall + 1;
  Budget lane_{20};
  StallWatch watch_{20};
  std::deque<SilentCall> calls_;
};

TEST_F(StallWatchTest, LetsOthersPassAStalledConnectionAndItsLaterCalls) {
  SilentCall& first = From("slow");
  SilentCall& second = From("slow");
  const SilentCall& third = From("slow");
  const SilentCall& other = From("other");
  Tick(kStall - 1);
  EXPECT_FALSE(other.admitted);
  Tick(1);
  EXPECT_TRUE(other.admitted);
  first.End();
  Tick(2 * StallWatch::kTicksToCancel);
  EXPECT_FALSE(third.admitted);
  second.End();
  Tick(1);
  EXPECT_TRUE(third.admitted);
  for (const SilentCall& call : calls_) EXPECT_FALSE(call.cancelled);
}

TEST_F(StallWatchTest, CancelsTheLongestStalledOnlyWhenTheAllowanceIsWanted) {
  const SilentCall& oldest = From("a");
  const SilentCall& next = From("b");
  const SilentCall& parked = From("a");
  From("c");
  From("d");
  Tick(2 * StallWatch::kTicksToCancel);
  EXPECT_FALSE(oldest.cancelled);
  SilentCall& other = From("other");
  Tick(1);
  EXPECT_TRUE(oldest.cancelled && parked.cancelled && next.cancelled);
  EXPECT_TRUE(other.admitted && !other.cancelled);
}

TEST_F(StallWatchTest, NeverCancelsACallForTheSakeOfItsOwnConnection) {
  for (int i = 0; i < 5; ++i) From("slow");
  Tick(StallWatch::kTicksParked + 3 * StallWatch::kTicksToCancel);
  EXPECT_TRUE(calls_[3].admitted);
  for (const SilentCall& call : calls_) EXPECT_FALSE(call.cancelled);
}

TEST_F(StallWatchTest, WaitsAFairTimeBeforeItCancels) {
  for (const char* peer : {"a", "b", "c", "d", "e"}) From(peer);
  Tick(StallWatch::kTicksToCancel);
  EXPECT_FALSE(calls_[0].cancelled || calls_[4].admitted);
  Tick(1);
  EXPECT_TRUE(calls_[0].cancelled && calls_[4].admitted);
}

}  // namespace
}  // namespace rowbank::server
