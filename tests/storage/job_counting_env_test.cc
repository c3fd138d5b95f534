#include "storage/job_counting_env.h"

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"

namespace rowbank::storage {
namespace {

TEST(JobCountingEnv, CountsAJobUntilItReturnsOrIsCalledOff) {
  struct Steps {
    absl::Notification started, released, called_off;
  } steps;
  const auto block = [](void* argument) {
    static_cast<Steps*>(argument)->started.Notify();
    static_cast<Steps*>(argument)->released.WaitForNotification();
  };
  const auto call_off = [](void* argument) { static_cast<Steps*>(argument)->called_off.Notify(); };
  constexpr auto kPool = rocksdb::Env::BOTTOM;
  rocksdb::Env::Default()->SetBackgroundThreads(1, kPool);
  JobCountingEnv running(rocksdb::Env::Default());
  JobCountingEnv waiting(rocksdb::Env::Default());

  running.Schedule(block, &steps, kPool, &running, nullptr);
  steps.started.WaitForNotification();
  EXPECT_TRUE(running.has_jobs());
  EXPECT_FALSE(waiting.has_jobs());

  waiting.Schedule(block, &steps, kPool, &waiting, call_off);
  EXPECT_TRUE(waiting.has_jobs());
  EXPECT_EQ(waiting.UnSchedule(&waiting, kPool), 1);
  EXPECT_TRUE(steps.called_off.HasBeenNotified());
  EXPECT_FALSE(waiting.has_jobs());

  steps.released.Notify();
  for (int i = 0; i < 3000 && running.has_jobs(); ++i) absl::SleepFor(absl::Milliseconds(10));
  EXPECT_FALSE(running.has_jobs());
  rocksdb::Env::Default()->SetBackgroundThreads(0, kPool);
}

}  // namespace
}  // namespace rowbank::storage
